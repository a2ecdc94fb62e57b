"""Recognises the first step of an epilogue: PReLU, Snake, or one half of a tensor gating the other."""

from __future__ import annotations

from typing import Any, NamedTuple

import onnx_ir as ir

from ortnorm.dims import pad
from ortnorm.fusion.common import MAX_STEPS, View, either_order, find_activation, operand, scalar, slice_of, use_count


class Opening(NamedTuple):
    name: str
    output: ir.Value
    readers: set[ir.Node]
    """Those of its nodes that read the data."""
    inputs: dict[str, ir.Value]
    attributes: dict[str, Any]
    divisor: ir.Value | None = None
    """What Snake divides by, in the place of an amplitude."""


def fits(view: View, other: ir.Value, v: ir.Value) -> bool:
    """Whether `other` broadcasts to `v`, if the sizes that are not known turn out as they look.

    The kernels are right either way, but slow where they must widen the data.
    """
    own, shape = view.shape(other), view.shape(v)
    if own is None or shape is None or len(own) > len(shape):
        return False
    return all(size == 1 or wanted != 1 for size, wanted in zip(pad(own, len(shape)), shape, strict=True))


def only_reader(view: View, value: ir.Value, *ops: str) -> ir.Node | None:
    """Not even the shape of `value` may be read, as it will be gone."""
    node = view.sole_reader(value) if use_count(value) == 1 else None
    return node if view.op(node) in ops else None


def other_operand(node: ir.Node, value: ir.Value) -> ir.Value | None:
    return next((b for a, b in either_order(node) if a is value and b is not value), None)


def find_opening(view: View, v: ir.Value, node: ir.Node) -> Opening | None:
    """The one that begins where `node` reads `v`."""
    op = view.op(node)
    if op == "PRelu" and operand(node) is v and operand(node, 1) is not v and fits(view, operand(node, 1), v):
        return Opening("prelu", node.outputs[0], {node}, {"slope": operand(node, 1)}, {})
    if op == "Mul":
        return _snake(view, v, node)
    return _gate(view, v, node) if op in ("Split", "Slice") and operand(node) is v else None


def _snake(view: View, v: ir.Value, node: ir.Node) -> Opening | None:
    """v + amplitude * sin(frequency * v)^2"""
    frequency, sine = other_operand(node, v), only_reader(view, node.outputs[0], "Sin")
    square = None if sine is None else _square_of(view, sine.outputs[0])
    weighed = None if square is None else only_reader(view, square, "Mul", "Div")
    if frequency is None or square is None or weighed is None:
        return None
    factor, total = other_operand(weighed, square), only_reader(view, weighed.outputs[0], "Add")
    if factor is None or total is None or other_operand(total, weighed.outputs[0]) is not v:
        return None
    if v in (frequency, factor) or not (fits(view, frequency, v) and fits(view, factor, v)):
        return None
    if weighed.op_type == "Div":
        return Opening("snake", total.outputs[0], {node, total}, {"frequency": frequency}, {}, factor)
    return Opening("snake", total.outputs[0], {node, total}, {"frequency": frequency, "amplitude": factor}, {})


def _square_of(view: View, value: ir.Value) -> ir.Value | None:
    if (power := only_reader(view, value, "Pow")) is not None:
        exponent = operand(power, 1)
        return power.outputs[0] if scalar(view, exponent) == 2 and fits(view, exponent, value) else None
    readers = view.readers(value) if use_count(value) == 2 and not value.is_graph_output() else []
    is_square = len(readers) == 2 and readers[0] is readers[1] and view.op(readers[0]) == "Mul"
    return readers[0].outputs[0] if is_square and readers[0].graph is value.graph else None


def _gate(view: View, v: ir.Value, node: ir.Node) -> Opening | None:
    found = _halves(view, v, node)
    if found is None:
        return None
    axis, halves = found
    for gate_first in (0, 1):
        value, gate = halves[gate_first], halves[1 - gate_first]
        name, opened = "identity", gate
        if (sigmoid := only_reader(view, gate, "Sigmoid")) is not None:
            name, opened = "sigmoid", sigmoid.outputs[0]
        elif (activation := find_activation(view, gate)) is not None and activation.alpha is None:
            name, opened = activation.name, activation.output
        product = only_reader(view, value, "Mul")
        if product is not None and product is only_reader(view, opened, "Mul"):
            readers = {producer for half in halves if (producer := half.producer())}
            attributes = {"gate": name, "gate_axis": axis, "gate_first": gate_first}
            return Opening("glu", product.outputs[0], readers, {}, attributes)
    return None


def _halves(view: View, v: ir.Value, node: ir.Node) -> tuple[int, list[ir.Value]] | None:
    """From one Split, or two Slices. The axis must be static."""
    shape = view.strict.shape(v) or ()
    if node.op_type == "Split":
        halves = list(node.outputs)
    else:
        slices = [each for each in view.readers(v)[:MAX_STEPS] if view.op(each) == "Slice" and operand(each) is v]
        halves = [each.outputs[0] for each in slices if each.graph is node.graph]
    for axis, size in enumerate(shape if len(halves) == 2 else ()):
        if not isinstance(size, int) or size % 2 or size == 0:
            continue
        if any(view.strict.shape(half) != (*shape[:axis], size // 2, *shape[axis + 1 :]) for half in halves):
            continue
        parts = {slice_of(view, half): half for half in halves}
        first, second = (axis, 0, size // 2), (axis, size // 2, size)
        if parts.keys() == {first, second}:
            return axis, [parts[first], parts[second]]
    return None
