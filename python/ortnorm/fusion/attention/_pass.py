"""Replaces two products and the Softmax between them, with the nodes that part and join the heads."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from ortnorm._report import Fused, Skipped
from ortnorm.fusion.attention._layout import Layout, Place, as_stored, reshape_target, sizes_of
from ortnorm.fusion.attention._plan import Plan, make_plan
from ortnorm.fusion.attention._scores import Scores, read_scores
from ortnorm.fusion.common import RefusalError, Replacement, Rewrite, is_quantized, is_used, remeasure


def fuse_attention(rewrite: Rewrite, softmax: ir.Node, scope: str) -> None:
    """Does nothing for a Softmax that is no part of an attention."""
    view = rewrite.view
    try:
        if (scores := read_scores(view, softmax)) is None:
            return
        if any(is_quantized(view, product.node, True) for product in (scores.first, scores.second)):
            raise RefusalError("it lies in a quantized region")
        plan = make_plan(view, scores)
        if not is_used(plan.y.value) or not plan.y.value.name:
            raise RefusalError("nothing reads its result")
        if not rewrite.editor.can_name(*(place.value for place in plan[:4]), *(m.value for m in plan.masks.values())):
            raise RefusalError("a Slice of opset 10 cuts one of its dynamic sizes, which onnxruntime infers wrongly")
    except RefusalError as refusal:
        rewrite.skipped_matmuls[softmax] = Skipped("Softmax", softmax.outputs[0].name or "", str(refusal), scope)
        return
    count, name = len(rewrite.editor.removed), plan.y.value.name
    node = _emit(rewrite, scores, plan, softmax)
    present = {
        "scale": plan.scale != 1,
        **dict.fromkeys(plan.masks, True),
        "nan_to_zero": scores.nan_to_zero,
        "heads": any(place.copies for place in plan[:4]),
    }
    absorbed = tuple(step for step, is_present in present.items() if is_present)
    rewrite.fused[node] = Fused("Attention", name, "Softmax", absorbed, len(rewrite.editor.removed) - count, scope)


def _reshaped(rewrite: Rewrite, value: ir.Value, target: list[int] | None, like: Any, before: ir.Node) -> ir.Value:
    assert target is not None
    assert before.graph is not None
    shape = rewrite.editor.constant(np.array(target, np.int64), f"{value.name}_shape", before.graph)
    return rewrite.editor.derive("Reshape", [value, shape], before, like)


def _operand(rewrite: Rewrite, name: str, place: Place, before: ir.Node) -> tuple[ir.Value, dict[str, Any]]:
    """The input, and the attributes that give the op's view of it."""
    value, layout = place.value, as_stored(rewrite.view, place)
    if layout is None:
        layout, sizes = place.layout, sizes_of(place.layout)
        value = _reshaped(rewrite, value, reshape_target(rewrite.view.strict.shape(value) or (), sizes), sizes, before)
        rewrite.view.strict[value] = rewrite.view.strict[value]._replace(shape=sizes)
    numbers = [axis.number for axis in layout]
    axes = [numbers.index(number) for number in range(len(numbers) - numbers.count(None))]
    attributes: dict[str, Any] = {f"{name}_slice": [i, *axis.part] for i, axis in enumerate(layout) if axis.part}
    if axes != list(range(len(layout))):
        attributes[f"{name}_axes"] = axes
    if place.repeats != 1:
        attributes[f"{name}_repeats"] = place.repeats
    return value, attributes


def _result(rewrite: Rewrite, place: Place, model: ir.Value, before: ir.Node) -> tuple[ir.Value, Layout]:
    """The value that the op's output takes the place of. It has the type of `model`."""
    view, editor, y = rewrite.view, rewrite.editor, place.value
    layout = as_stored(view, place)
    is_stored = layout is not None and len(layout) == len(place.layout)
    layout = layout if layout is not None and is_stored else place.layout
    if is_stored and view.dtype(y) == view.dtype(model):
        return y, layout
    last = own = editor.derive("Identity", [model], before, sizes_of(layout))
    view.strict[own] = view.strict[own]._replace(shape=sizes_of(layout))
    if not is_stored:
        last = _reshaped(rewrite, own, reshape_target(sizes_of(layout), view.strict.shape(y) or ()), y, before)
    if view.dtype(y) != view.dtype(model):
        last = editor.derive("Cast", [last], before, y, to=ir.AttrInt64("to", view.dtype(y) or 0))
    editor.succeed(y, last)
    return own, layout


def _emit(rewrite: Rewrite, scores: Scores, plan: Plan, softmax: ir.Node) -> ir.Node:
    view, editor, before = rewrite.view, rewrite.editor, scores.second.node
    inputs = {slot: mask.value for slot, mask in plan.masks.items()}
    attributes: dict[str, Any] = {"scale": plan.scale, "nan_to_zero": int(scores.nan_to_zero)}
    if (condition := plan.masks.get("condition")) is not None and condition.fill is not None:
        inputs["fill"], attributes["fill_where"] = condition.fill, int(condition.fill_where)
    for name, place in zip("qkv", plan[:3], strict=True):
        inputs[name.upper()], viewing = _operand(rewrite, name, place, before)
        attributes |= viewing
    for slot, mask in plan.masks.items():
        view.assume_type(inputs["fill" if slot == "condition" else slot], view.dtype(mask.scores))
    if any(view.dtype(value) == ir.DataType.FLOAT for value in (*inputs.values(), plan.y.value)):
        for slot, value in inputs.items():
            inputs[slot] = editor.widened(value, before) if view.dtype(value) == ir.DataType.FLOAT16 else value

    y, layout = _result(rewrite, plan.y, inputs["Q"], before)
    if (order := [axis.number for axis in layout]) != list(range(len(order))):
        attributes["y_axes"] = order
    attributes = {name: value for name, value in attributes.items() if value != int(name == "scale")}
    first = y.producer() if y is not plan.y.value else None
    node = editor.replace(Replacement("Attention", inputs, {"Y": y}, attributes), first or before, heir_of=softmax)
    editor.release([plan.y.value])
    remeasure(rewrite, plan.y.passed[::-1], node.outputs)
    remeasure(rewrite, scores.values[::-1], [plan.q.value, plan.k.value])
    for place in plan[:3]:
        remeasure(rewrite, place.passed, [place.value])
    return node
