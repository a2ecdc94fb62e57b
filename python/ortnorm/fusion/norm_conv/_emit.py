"""Carries out a plan: folds constants into the weights, adds the node, and writes its entry in the report."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np
import onnx_ir as ir

from ortnorm._graph import attribute, origin_in
from ortnorm._ops import OPS
from ortnorm._report import Fused
from ortnorm.fusion.common import RefusalError, Replacement, Rewrite, View, evaluate, operand
from ortnorm.fusion.norm_conv._after import Vector
from ortnorm.fusion.norm_conv._plan import Plan, make_plan
from ortnorm.fusion.norm_conv._read import Convolution, read_weights


def emit(rewrite: Rewrite, conv: Convolution, taken: Container[ir.Node], scope: str) -> None:
    """Raises RefusalError before any change."""
    view, editor = rewrite.view, rewrite.editor
    plan = make_plan(rewrite, conv, taken)
    weights = _folded_weights(view, plan)
    bias = _folded_bias(view, plan)
    before, after = plan.before, plan.after
    place = after.y.producer() if before.total is None else before.norm
    assert place is not None
    assert place.graph is not None

    inputs = {"W": conv.weights, **after.addends, **(before.slots.inputs if before.slots else {})}
    if before.gain is not None:
        inputs["mod_scale"] = before.gain
    if weights is not None:
        inputs["W"] = editor.constant(weights, f"{after.y.name}_weights", place.graph)
    if bias is not None:
        inputs["B"] = editor.constant(bias, f"{after.y.name}_bias", place.graph)
    elif conv.bias is not None:
        inputs["B"] = conv.bias
    for value in before.data:
        view.assume_type(value, conv.dtype)
    _redirect_passive_readers(view, plan)
    for value in inputs.values():
        editor.hoist([value], place)

    outputs = {"Y": after.y} if before.total is None else {"Y": after.y, "Sum": before.total}
    op = _op(plan)
    count = len(editor.removed)
    node = editor.replace(Replacement(op, inputs, outputs, _attributes(plan, op), before.data), place, conv.node)
    if (later := after.activation) is not None and later.input not in after.passed:
        value = later.input
        while value is not node.outputs[0] and (rearranging := value.producer()) is not None:
            editor.rename(value := operand(rearranging), later.name)
        editor.substitute(later.output, later.input)
    if before.norm is not None and (origin := origin_in(before.norm.metadata_props)) is not None:
        origin.note(node.metadata_props)
    _record(rewrite, plan, node, len(editor.removed) - count, scope)


def _op(plan: Plan) -> str:
    norm = plan.before.norm
    if norm is None:
        return "Conv" if plan.before.gain is None else "ScaledConv"
    if norm.op_type in ("LayerNorm", "RMSNorm", "GeneralNorm"):
        return "ChannelNormConv"
    # The norm pass has no op for joined instances, and writes a group for each channel.
    if norm.op_type == "ConcatGroupNorm" and attribute(norm, "num_groups") == plan.conv.channels:
        return "InstanceNormConv"
    return f"{norm.op_type.removeprefix('Concat')}Conv"


def _attributes(plan: Plan, op: str) -> dict[str, Any]:
    """Those that differ from their defaults."""
    conv, before, after = plan.conv, plan.before, plan.after
    attributes: dict[str, Any] = {}
    if before.norm is not None:
        attributes |= {name: attr for name, attr in before.norm.attributes.items() if name in OPS[op].attributes}
    if before.norm is not None and before.norm.op_type == "RMSNorm":
        attributes["statistic"] = "square"
    if before.activation is not None:
        attributes |= before.activation.attributes()
    if after.activation is not None:
        attributes |= after.activation.attributes("output_")
    lists = (
        ("pads", before.pads, 0),
        ("strides", conv.strides, 1),
        ("dilations", conv.dilations, 1),
        ("upsample", before.upsample or (), 1),
        ("output_padding", conv.output_padding, 0),
    )
    for name, values, default in lists:
        if any(value != default for value in values):
            attributes[name] = list(values)
    if before.pad_mode != "constant":
        attributes["pad_mode"] = before.pad_mode
    if conv.groups > 1:
        attributes["group"] = conv.groups
    if conv.transposed:
        attributes["transposed"] = 1
    return attributes


def _folded_weights(view: View, plan: Plan) -> Vector | None:
    conv, scale = plan.conv, plan.after.scale
    if scale is None:
        return None
    weights = read_weights(view, conv)
    if weights is None:
        raise RefusalError("its weights cannot be read, to fold the factors after it into them")
    along_filters = (-1, *(1,) * (conv.rank - 1 - conv.transposed))
    with np.errstate(all="ignore"):
        return _narrowed(weights * scale.astype(np.float32).reshape(along_filters), conv)


def _folded_bias(view: View, plan: Plan) -> Vector | None:
    conv, scale, shift = plan.conv, plan.after.scale, plan.after.shift
    if shift is None and (scale is None or conv.bias is None):
        return None
    stored = None if conv.bias is None else evaluate(view, conv.bias)
    bias = np.zeros(conv.filters) if stored is None else stored.astype(np.float64)
    with np.errstate(all="ignore"):
        return _narrowed(bias * (1 if scale is None else scale) + (0 if shift is None else shift), conv)


def _narrowed(array: Vector, conv: Convolution) -> Vector:
    narrow = array.astype(conv.dtype.numpy(), copy=False)
    if not np.isfinite(narrow).all():
        raise RefusalError("folding the constants after it gives weights that are not finite")
    return narrow


def _redirect_passive_readers(view: View, plan: Plan) -> None:
    """Nodes that read only the shape or type of an absorbed value would keep it, and so have it computed twice."""
    for value, stand_in in (*plan.before.stand_ins.items(), *((v, plan.conv.weights) for v in plan.after.passed)):
        for node, index in value.uses():
            if view.is_passive(node, index):
                node.replace_input_with(index, stand_in)


def _record(rewrite: Rewrite, plan: Plan, node: ir.Node, replaced: int, scope: str) -> None:
    norm, source = plan.before.norm, plan.conv.node.op_type
    absorbed = (*plan.before.absorbed, *plan.after.absorbed)
    if norm is not None:
        entry = rewrite.fused.pop(norm, Fused(norm.op_type, "", norm.op_type))
        source, replaced = entry.source, replaced + entry.replaced - 1
        absorbed = (*entry.absorbed, *plan.before.absorbed, "conv", *plan.after.absorbed)
    for value in (*plan.after.passed, plan.after.y):
        if (folded := value.producer()) is not None:
            rewrite.skipped.pop(folded, None)
    rewrite.fused[node] = Fused(node.op_type, node.outputs[0].name or "", source, absorbed, replaced, scope)
