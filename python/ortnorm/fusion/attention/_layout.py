"""Follows the axes of attention's operands and result through the nodes that only rearrange them.

A layout lists those axes in their order in memory. So a Reshape leaves it as it is, whatever its target.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from ortnorm.dims import Shape, Size, product, quotient
from ortnorm.fusion.common import (
    CASTS,
    MAX_STEPS,
    RESHAPES,
    View,
    covers,
    either_order,
    operand,
    permutation,
    scalar,
    slice_of,
)


class Axis(NamedTuple):
    number: int | None
    """In the op's view of the tensor. None for one from which a single index is picked."""
    size: Size
    part: tuple[int, int] | None = None
    """The start and the end of what is read, if that is not all."""


Layout = tuple[Axis, ...]


class Place(NamedTuple):
    """A value that holds an operand or the result."""

    value: ir.Value
    layout: Layout
    passed: tuple[ir.Value, ...] = ()
    """The values from here to the product, without this one."""
    copies: int = 0
    """How many of the nodes on that way go over the data."""
    scale: float = 1.0
    repeats: int = 1

    def then(self, value: ir.Value, layout: Layout, copies: int) -> Place:
        passed = (*self.passed, self.value)
        return self._replace(value=value, layout=layout, passed=passed, copies=self.copies + copies)


def _grouped(layout: Layout, shape: Shape | None) -> list[Layout] | None:
    """The axes that make up each axis of `shape`. Those of size 1 go where one of its own is, or else to the next."""
    groups: list[Layout] = []
    rest = list(layout)
    for size in shape or ():
        group = [rest.pop(0)] if rest and rest[0].size == 1 == size else []
        while product(axis.size for axis in group) != size:
            if not rest:
                return None
            group.append(rest.pop(0))
        groups.append(tuple(group))
    if not groups or any(axis.size != 1 for axis in rest):
        return None
    return [*groups[:-1], (*groups[-1], *rest)]


def _joined(groups: Sequence[Layout]) -> Layout:
    return tuple(axis for group in groups for axis in group)


def as_stored(view: View, place: Place) -> Layout | None:
    """The layout with one axis for each of the value's own, if it has such a form."""
    shape = view.strict.shape(place.value) or ()
    long = iter(axis for axis in place.layout if axis.size != 1)
    short = iter(axis for axis in place.layout if axis.size == 1)
    layout = tuple(next(short if size == 1 else long, Axis(None, 1)) for size in shape)
    return layout if tuple(axis.size for axis in layout) == shape and not [*long, *short] else None


def reshape_target(shape: Shape, wanted: Shape) -> list[int] | None:
    """A constant with which a Reshape makes the one of the other. -1 would be ambiguous beside an empty axis."""
    copied = [axis < len(shape) and shape[axis] == size for axis, size in enumerate(wanted)]
    target = [size if isinstance(size, int) else 0 if same else -1 for size, same in zip(wanted, copied, strict=True)]
    return None if 0 in wanted or (-1 in target and target.count(-1) + target.count(0) > 1) else target


def sizes_of(layout: Layout) -> Shape:
    return tuple(axis.size for axis in layout)


def _before_transpose(view: View, node: ir.Node, layout: Layout) -> Layout | None:
    order, groups = permutation(view, node), _grouped(layout, view.strict.shape(node.outputs[0]))
    return None if order is None or groups is None else _joined([groups[order.index(i)] for i in range(len(order))])


def _before_slice(view: View, place: Place) -> Layout | None:
    found, node = slice_of(view, place.value), place.value.producer()
    if found is None or node is None or any(axis.part for axis in place.layout):
        return None
    axis, start, end = found
    shape = view.strict.shape(operand(node)) or ()
    groups, whole = _grouped(place.layout, (*shape[:axis], end - start, *shape[axis + 1 :])), shape[axis]
    if groups is None or not isinstance(whole, int):
        return None
    ones = tuple(each for each in groups[axis] if each.size == 1)
    outer, *inner = [each for each in groups[axis] if each.size != 1] or [Axis(None, 1)]
    step = product(each.size for each in inner)
    if not isinstance(step, int) or whole % step or start % step:
        return None
    groups[axis] = (*ones, Axis(outer.number, whole // step, (start // step, end // step)), *inner)
    return _joined(groups)


def _before_expand(view: View, node: ir.Node, layout: Layout, heads: int) -> tuple[Layout, int] | None:
    """Grouped-query attention repeats each head along a new axis, and then merges the two."""
    narrow, wide = view.strict.shape(operand(node)) or (), view.strict.shape(node.outputs[0]) or ()
    widened = [axis for axis, sizes in enumerate(zip(narrow, wide, strict=False)) if sizes[0] != sizes[1]]
    if not wide or len(narrow) != len(wide) or len(widened) > 1:
        return None
    if not widened:
        return layout, 1
    repeats, index = wide[widened[0]], next((i for i, axis in enumerate(layout) if axis.number == heads), None)
    if index is None or not isinstance(repeats, int) or repeats < 2 or layout[index].part:
        return None
    if narrow[widened[0]] != 1 or (fewer := quotient(layout[index].size, repeats)) is None:
        return None
    before, after = (*layout[:index], Axis(heads, fewer)), layout[index + 1 :]
    is_that_axis = product(sizes_of(before)) == product(wide[: widened[0]])
    return ((*before, *after), repeats) if is_that_axis else None


def scaled_operand(view: View, node: ir.Node) -> tuple[ir.Value, float] | None:
    """For a node that multiplies or divides by a number, or adds 0, and keeps the rank."""
    for value, other in either_order(node) if view.op(node) in ("Mul", "Div", "Add") else ():
        number = scalar(view, other)
        if number is None or not math.isfinite(number) or len(view.shape(other) or ()) > len(view.shape(value) or ()):
            continue
        if (node.op_type == "Add") == (number == 0):
            return value, {"Add": 1.0, "Mul": number, "Div": 1 / (number or 1)}[node.op_type]
    return None


def _earlier(view: View, place: Place, heads: int | None, scales: bool) -> Place | None:
    node = place.value.producer()
    op = view.op(node)
    if node is None or not op:
        return None
    if op in RESHAPES or (op in CASTS and covers(view.dtype(place.value), view.dtype(operand(node)))):
        return place.then(operand(node), place.layout, 0)
    if scales and (scaled := scaled_operand(view, node)) is not None:
        return place.then(scaled[0], place.layout, 1)._replace(scale=place.scale * scaled[1])
    if op == "Expand" and heads is not None and place.repeats == 1:
        found = _before_expand(view, node, place.layout, heads)
        return found and place.then(operand(node), found[0], 1)._replace(repeats=found[1])
    layout = _before_transpose(view, node, place.layout) if op == "Transpose" else _before_slice(view, place)
    return None if layout is None else place.then(operand(node), layout, 1)


def places_before(view: View, place: Place, *, heads: int | None, scales: bool) -> Iterator[Place]:
    """`heads` is the number of the axis that may be repeated. With `scales`, factors are passed too."""
    yield place
    while len(place.passed) < MAX_STEPS and (earlier := _earlier(view, place, heads, scales)) is not None:
        yield (place := earlier)


def places_after(view: View, place: Place) -> Iterator[Place]:
    yield place
    while len(place.passed) < MAX_STEPS and (node := view.sole_reader(place.value)) is not None:
        if view.op(node) in (*RESHAPES, "Identity") and operand(node) is place.value:
            place = place.then(node.outputs[0], place.layout, 0)
        elif view.op(node) == "Transpose":
            order, groups = permutation(view, node), _grouped(place.layout, view.strict.shape(place.value))
            if order is None or groups is None:
                return
            place = place.then(node.outputs[0], _joined([groups[axis] for axis in order]), 1)
        else:
            return
        yield place
