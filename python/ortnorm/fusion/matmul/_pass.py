"""Replaces a product with constant weights, with its siblings, the norm before them and the epilogue after."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from ortnorm._graph import origin_in
from ortnorm._report import Fused, Skipped
from ortnorm.dims import product
from ortnorm.fusion.common import RefusalError, Replacement, Rewrite, remeasure
from ortnorm.fusion.matmul._plan import Plan, make_plan
from ortnorm.fusion.matmul._policy import check_worthwhile
from ortnorm.fusion.matmul._read import has_weights, read_linear

_QUANTIZED = ("MatMulInteger", "QLinearMatMul", "com.microsoft.MatMulNBits", "com.microsoft.DynamicQuantizeMatMul")
MATMULS = frozenset(("MatMul", "Gemm", *_QUANTIZED))


def fuse_matmul(rewrite: Rewrite, node: ir.Node, scope: str) -> None:
    """For a node that is one of `MATMULS`."""
    view = rewrite.view
    if node.op_type != "QLinearMatMul" and not has_weights(view, node):
        return
    try:
        plan = make_plan(rewrite, read_linear(view, node))
        check_worthwhile(view, plan, rewrite.is_fast(node))
    except RefusalError as refusal:
        rewrite.skipped_matmuls[node] = Skipped(node.op_type, node.outputs[0].name or "", str(refusal), scope)
        return
    count = len(rewrite.editor.removed)
    ours = _emit(rewrite, plan)
    _record(rewrite, plan, ours, len(rewrite.editor.removed) - count, scope)


def _as_vector(rewrite: Rewrite, value: ir.Value, before: ir.Node) -> ir.Value:
    shape = rewrite.view.strict.shape(value) or ()
    if len(shape) <= 1:
        return value
    assert before.graph is not None
    flat = rewrite.editor.constant(np.array([-1], np.int64), f"{value.name}_shape", before.graph)
    return rewrite.editor.derive("Reshape", [value, flat], before, (product(shape),))


def _emit(rewrite: Rewrite, plan: Plan) -> ir.Node:
    view, editor, first = rewrite.view, rewrite.editor, plan.products[0]
    inputs, outputs = {"X": plan.x}, {}
    for suffix, member in zip(("", "2", "3"), plan.members, strict=False):
        editor.hoist([member.linear.weights, *member.inputs.values()], plan.place)
        inputs[f"W{suffix}"] = member.linear.weights
        for slot, value in member.inputs.items():
            inputs[slot + suffix] = value if slot == "residual" else _as_vector(rewrite, value, plan.place)
        if member is not first.partner:
            outputs[f"Y{suffix}"] = member.y
    for value in (plan.x, *first.inputs.values()):
        view.assume_type(value, view.dtype(first.linear.weights))
    attributes: dict[str, Any] = {**first.attributes, **({"transposed": 1} if first.linear.transposed else {})}
    op, absorbed = "MatMul", [value for member in plan.members for value in member.passed[::-1]]
    absorbed = [*([first.partner.y] if first.partner else []), *absorbed]
    if (norm := plan.norm) is not None:
        op = f"{norm.node.op_type}MatMul"
        inputs |= {**norm.slots.inputs, "X": norm.slots.data[0]}
        outputs |= {"Sum": norm.slots.outputs["Sum"]} if "Sum" in norm.slots.outputs else {}
        outputs |= {"Normalized": plan.x} if norm.is_read_elsewhere else {}
        attributes |= {name: value for name, value in norm.node.attributes.items() if name == "epsilon"}
        absorbed += [] if norm.is_read_elsewhere else [*plan.between[::-1], plan.x]
    if plan.planes is not None:
        absorbed += [inputs["X"]] if norm else [*plan.between[::-1], plan.x]
        inputs["X"], attributes["x_channels_first"] = plan.planes, 1
    # The sizes of what is absorbed may lead to the residual, so their readers are redirected first.
    remeasure(rewrite, absorbed, plan.sources)
    node = editor.replace(Replacement(op, inputs, outputs, attributes), plan.place, heir_of=first.linear.node)
    if norm is not None and (origin := origin_in(norm.node.metadata_props)) is not None:
        origin.note(node.metadata_props)
    return node


def _record(rewrite: Rewrite, plan: Plan, node: ir.Node, replaced: int, scope: str) -> None:
    first = plan.products[0]
    source, absorbed = first.linear.node.op_type, (*("siblings",) * (len(plan.products) > 1), *first.absorbed)
    if plan.norm is not None:
        entry = rewrite.fused.pop(plan.norm.node, Fused(plan.norm.node.op_type, "", plan.norm.node.op_type))
        source, replaced, absorbed = entry.source, replaced + entry.replaced - 1, (*entry.absorbed, "matmul", *absorbed)
    absorbed = (*("transpose",) * (plan.planes is not None), *absorbed)
    for member in plan.members:
        rewrite.skipped_matmuls.pop(member.linear.node, None)
    rewrite.fused[node] = Fused(node.op_type, node.outputs[0].name or "", source, absorbed, replaced, scope)
