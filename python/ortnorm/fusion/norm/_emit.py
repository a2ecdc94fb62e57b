"""Carries out a plan: shapes the parameters and adds the node."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ortnorm._graph import MAX_CONSTANT_ELEMENTS, Origin
from ortnorm.dims import Shape, pad
from ortnorm.fusion.common import Editor, Replacement, View, evaluate, generalized
from ortnorm.fusion.norm.absorb import Plan
from ortnorm.fusion.norm.classify import Parameter


def emit(view: View, editor: Editor, plan: Plan) -> tuple[ir.Node, tuple[str, ...]]:
    """Returns the new node and the names of what it absorbed."""
    core = plan.core
    for step in plan.steps:
        for use in step.input.uses():
            if view.is_passive(*use):
                use.node.replace_input_with(use.idx, plan.sources.stand_in(view, step.input, use.idx))
    # Whoever reads a further output may come before the end of the chain.
    before = core.node if core.outputs else plan.y.producer()
    assert before is not None
    parameters = core.inputs | plan.slots
    for parameter in parameters.values():
        editor.hoist([parameter.value], before)

    x = plan.x
    view.assume_type(x, view.dtype(core.y))
    for reshape in plan.reshapes:
        x = editor.derive(reshape.op_type, [x, *reshape.inputs[1:]], before, reshape.outputs[0], **reshape.attributes)
    inputs = {"X": x}
    for slot, parameter in parameters.items():
        is_vector = slot in ("mean", "var") or (plan.form.channel is not None and slot in ("scale", "bias"))
        if parameter.groups is not None:
            parameter = replace(parameter, value=_per_channel(view, editor, parameter, core.x, before))
        inputs[slot] = shaped(view, editor, parameter, before, broadcasts=not is_vector)
        if slot.startswith("skip"):
            view.assume_type(inputs[slot], view.dtype(x))
    if plan.form.op == "BatchNorm" and not plan.is_general:
        _fill_required(editor, plan, inputs, before)

    attributes = core.attributes | plan.form.attributes
    for step in plan.steps:
        if step.activation is not None:
            attributes |= step.activation.attributes()
    new = Replacement(plan.form.op, inputs, {"Y": plan.y, **core.outputs}, attributes)
    if plan.is_general:
        new = replace(new, op="GeneralNorm", attributes=generalized(new.op, attributes))
    node = editor.replace(new, before, heir_of=core.node)
    if core.spelling is not None:
        is_widened = view.dtype(x) == ir.DataType.FLOAT16 and not core.types <= {view.dtype(x), None}
        Origin(core.spelling, is_widened).note(node.metadata_props)
    return node, _absorbed(view, plan, new)


def _absorbed(view: View, plan: Plan, new: Replacement) -> tuple[str, ...]:
    present = {
        "skip": "skip" in new.inputs,
        "skip_bias": "skip_bias" in new.inputs,
        "cast": view.dtype(plan.x) != view.dtype(plan.core.x) or view.dtype(plan.y) != view.dtype(plan.core.y),
        "transpose": any(step.perm for step in plan.steps),
        **dict.fromkeys(plan.slots, True),
        str(new.attributes.get("activation")): "activation" in new.attributes,
    }
    return tuple(name for name, is_present in present.items() if is_present)


def _per_channel(view: View, editor: Editor, parameter: Parameter, x: ir.Value, before: ir.Node) -> ir.Value:
    """Repeats each group's element for each of its channels in `x`."""
    value, groups, graph = parameter.value, parameter.groups, before.graph
    assert graph is not None
    assert groups is not None
    symbols = view.named.symbols
    channels = (view.shape(x) or (1, symbols.fresh()))[1]
    if isinstance(channels, int) and channels <= MAX_CONSTANT_ELEMENTS and (array := evaluate(view, value)) is not None:
        return editor.constant(array.repeat(channels // groups), f"{value.name}_per_channel", graph)

    def vector(*entries: int) -> ir.Value:
        return editor.constant(np.array(entries, np.int64), f"{value.name}_sizes", graph)

    if isinstance(channels, int):
        count = vector(channels)
    else:
        count = editor.derive("Shape", [x], before, (1,), start=ir.AttrInt64("start", 1), end=ir.AttrInt64("end", 2))
    width = editor.derive("Div", [count, vector(groups)], before, (1,))
    column = editor.derive("Reshape", [value, vector(groups, 1)], before, (groups, 1))
    table = editor.derive("Expand", [column, width], before, (groups, symbols.fresh()))
    return editor.derive("Reshape", [table, count], before, (channels,))


def shaped(view: View, editor: Editor, parameter: Parameter, before: ir.Node, broadcasts: bool) -> ir.Value:
    """The parameter in the shape that its slot needs, with no new node where that can be avoided."""
    value, dims, graph = parameter.value, parameter.dims, before.graph
    assert graph is not None
    if dims is None:
        return value

    def suits(shape: Shape | None) -> bool:
        return shape is not None and (pad(shape, len(dims)) if broadcasts else shape) == dims

    for source in reversed(view.upstream(value)):
        if view.dtype(source) == view.dtype(value) and suits(view.shape(source)):
            return source
    target = [size if isinstance(size, int) else -1 for size in dims]
    if view.strict.stored_tensor(value) is not None and (array := evaluate(view, value)) is not None:
        return editor.constant(array.reshape(target), f"{value.name}_reshaped", graph)
    if target.count(-1) > 1:  # A skip of [N, C], whose two sizes are dynamic.
        target[0] = 0
    shape = editor.constant(np.array(target, np.int64), f"{value.name}_shape", graph)
    return editor.derive("Reshape", [value, shape], before, dims)


def _fill_required(editor: Editor, plan: Plan, inputs: dict[str, ir.Value], before: ir.Node) -> None:
    """BatchNorm has no optional parameters, and a spelled-out one may lack some."""
    for slot, fill in (("scale", 1), ("bias", 0), ("mean", 0), ("var", 1)):
        if slot not in inputs:
            assert plan.frame is not None
            assert plan.form.channel is not None
            assert before.graph is not None
            channels = plan.frame[plan.form.channel]
            assert isinstance(channels, int)
            array = np.full(channels, fill, np.float32)
            inputs[slot] = editor.constant(array, f"{plan.y.name}_{slot}", before.graph)
