"""Which part of a tensor a Slice, a Split or a Gather gives."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.dims import Size
from ortnorm.fusion.common._view import View, operand


def slice_of(view: View, value: ir.Value) -> tuple[int, int, int] | None:
    """The axis, the start and the end, if `value` is one run along one static axis of its producer's input."""
    node = view.made_by(value, "Slice", "Split", "Gather")
    shape = () if node is None else view.strict.shape(operand(node)) or ()
    if node is None or (found := _bounds(view, node, value)) is None:
        return None
    axis, start, end = found
    if not -len(shape) <= axis < len(shape) or not isinstance(size := shape[axis], int):
        return None
    run = range(size)[start:end]
    return (axis % len(shape), run.start, run.stop) if run else None


def _number(entries: tuple[Size | None, ...] | None) -> int | None:
    return entries[0] if entries is not None and len(entries) == 1 and isinstance(entries[0], int) else None


def _bounds(view: View, node: ir.Node, value: ir.Value) -> tuple[int, int, int | None] | None:
    """As Python slices."""
    axis = attribute(node, "axis", 0)
    if node.op_type == "Gather":
        index = _number(view.strict[operand(node, 1)].entries)
        return None if index is None else (axis, index, index + 1 or None)
    if node.op_type == "Split":
        shapes = [view.strict.shape(part) or () for part in node.outputs[: (value.index() or 0) + 1]]
        sizes = [size for s in shapes if -len(s) <= axis < len(s) and isinstance(size := s[axis], int)]
        return (axis, sum(sizes[:-1]), sum(sizes)) if len(sizes) == len(shapes) else None
    given = [None if each is None else view.strict[each].entries or (None,) for each in node.inputs[1:]]
    starts, ends, axes, steps = [*(given or (attribute(node, n) for n in ("starts", "ends", "axes"))), None, None][:4]
    start, end, sliced = _number(starts), _number(ends), _number(axes or (0,))
    if start is None or end is None or sliced is None or _number(steps or (1,)) != 1:
        return None
    return sliced, start, end
