"""Chooses where an attention node reads its operands and writes its result."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import onnx_ir as ir

from ortnorm.dims import Shape, Size, product
from ortnorm.fusion.attention._layout import (
    Axis,
    Place,
    as_stored,
    places_after,
    places_before,
    reshape_target,
    sizes_of,
)
from ortnorm.fusion.attention._scores import Mask, Scores
from ortnorm.fusion.common import MAX_KERNEL_RANK, RESHAPES, RefusalError, View, is_measurable, operand

_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
# The factors are applied together, to q. Within these bounds that overflows and underflows no sooner than is usual.
_SCALES = (2.0**-24, 2.0**12)


class Plan(NamedTuple):
    q: Place
    k: Place
    v: Place
    y: Place
    masks: dict[str, Mask]
    """By slot."""
    scale: float


class _Role(NamedTuple):
    """A value as a product sees it: the number of each of its axes, in the op's view."""

    value: ir.Value
    numbers: tuple[int, ...]


def _roles(scores: Scores) -> list[_Role]:
    """Of q, k, v and y."""
    first, second = scores.first, scores.second
    batch, queries, keys = first.result[:-2], first.result[-2], first.result[-1]
    (depth,) = {*first.operands[0]} - {*first.result}
    sides = (0, 1) if queries in first.operands[0] else (1, 0)
    found = [
        (operand(first.node, side), first.operands[side], batch + rows + depth)
        for side, rows in zip(sides, (queries, keys), strict=True)
    ]
    side = second.node.inputs.index(scores.values[-1])
    weights, values = second.operands[side], second.operands[1 - side]
    batch, queries, keys = weights[:-2], weights[-2], weights[-1]
    if scores.is_transposed:
        queries, keys = keys, queries
    width = "".join({*values} - {*weights})
    found += [
        (operand(second.node, 1 - side), values, batch + keys + width),
        (second.node.outputs[0], second.result, batch + queries + width),
    ]
    if any(sorted(letters) != sorted(order) for _, letters, order in found):
        raise RefusalError("its products do not pair queries with keys, and sum over those")
    return [_Role(value, tuple(map(order.index, letters))) for value, letters, order in found]


def _start(view: View, role: _Role, frame: Shape | None) -> Place | None:
    """With a `frame`, the value's batch axes are seen as those."""
    shape = view.strict.shape(role.value)
    if shape is None or len(shape) != len(role.numbers):
        return None
    if frame is None:
        return Place(role.value, tuple(map(Axis, role.numbers, shape)))
    count = len(shape) - 2
    if role.numbers[:count] != tuple(range(count)):
        return None
    numbers = (*range(len(frame)), *(number - count + len(frame) for number in role.numbers[count:]))
    return Place(role.value, tuple(map(Axis, numbers, (*frame, *shape[count:]))))


def _best(view: View, places: Iterable[Place], is_result: bool) -> Place | None:
    """The one that saves most copies. Of those, the nearest that needs no Reshape of ours."""

    def merit(place: Place) -> tuple[int, bool] | None:
        shape, sizes = view.strict.shape(place.value), sizes_of(place.layout)
        if shape is None or view.dtype(place.value) not in _FLOATS or max(len(shape), len(sizes)) > MAX_KERNEL_RANK:
            return None
        if is_result and not all(is_measurable(view, value, [place.value]) for value in place.passed):
            return None
        stored = as_stored(view, place)
        if stored is not None and not (is_result and len(stored) != len(sizes)):
            return place.copies, True
        target = reshape_target(sizes, shape) if is_result else reshape_target(shape, sizes)
        return None if target is None else (place.copies, False)

    merits = [(found, place) for place in places if (found := merit(place)) is not None]
    return max(merits, key=lambda entry: entry[0])[1] if merits else None


def _places(view: View, roles: list[_Role], frame: Shape | None) -> list[Place] | None:
    found = []
    for name, role in zip("qkvy", roles, strict=True):
        if (start := _start(view, role, frame)) is None:
            return None
        heads = len(start.layout) - 3 if name in "kv" and len(start.layout) > 2 else None
        way = places_after(view, start) if name == "y" else places_before(view, start, heads=heads, scales=name in "qk")
        if (best := _best(view, way, name == "y")) is None:
            return None
        found.append(best)
    return found


def _batch(view: View, value: ir.Value) -> Shape:
    return (view.strict.shape(value) or ())[:-2]


def _suits(view: View, mask: Mask, frame: Shape) -> bool:
    """Whether it meets the same scores when those have `frame` as their batch."""
    own, met = _batch(view, mask.value)[::-1], _batch(view, mask.scores)[::-1]
    alike = next((i for i, sizes in enumerate(zip(met, frame[::-1], strict=False)) if sizes[0] != sizes[1]), len(met))
    return len(own) <= len(frame) and all(size == 1 for size in own[alike:])


def _frames(view: View, scores: Scores, roles: list[_Role]) -> list[Shape | None]:
    """The ways to see the batch. Models merge it with the heads, and part the two again for a mask."""
    batch = _batch(view, scores.values[0])
    reshaped = [_batch(view, value) for value in scores.values if view.made_by(value, *RESHAPES)]
    frames = list(reshaped)
    for value in view.upstream(roles[0].value)[1:]:
        frames.append(_batch(view, value))
    is_alike = all(_batch(view, value) == batch for value in (scores.values[-1], *(role.value for role in roles)))
    finer = [
        frame
        for frame in dict.fromkeys([batch, *frames] if is_alike else ())
        if product(frame) == product(batch) and all(_suits(view, mask, frame) for mask in scores.masks)
    ]
    return [*finer] if reshaped else [None, *finer]


def _mask_slots(view: View, scores: Scores) -> dict[str, Mask]:
    slots: dict[str, Mask] = {}
    free = ["bias", "condition", "mask"]
    for mask in scores.masks:
        shape, met = view.strict.shape(mask.value), view.strict.shape(mask.scores) or ()
        if shape is None or len(shape) > len(met) or (met[-1] == 1 and shape[-1:] not in ((), (1,))):
            raise RefusalError("its mask is not known to fit its scores")
        while free and (free[0] == "condition") != (mask.fill is not None):
            free.pop(0)
        if not free:
            raise RefusalError("it has more masks than one added, one chosen by and another added")
        slots[free.pop(0)] = mask
    return slots


def _keeps_rank(view: View, scores: Scores) -> bool:
    sizes: set[Size] = {len(view.strict.shape(value) or ()) for value in (scores.values[0], scores.values[-1])}
    return sizes == {len(scores.first.result), len(scores.second.result)} and len(sizes) == 1


def make_plan(view: View, scores: Scores) -> Plan:
    """Changes nothing. Raises RefusalError."""
    roles, masks = _roles(scores), _mask_slots(view, scores)
    if any(view.dtype(value) not in _FLOATS for value in scores.values if not view.made_by(value, "IsNaN")):
        raise RefusalError("it is not known to be in float32 or float16")
    if 0 in (view.strict.shape(roles[0].value) or ()):
        raise RefusalError("its queries are empty")
    frames = _frames(view, scores, roles) if _keeps_rank(view, scores) else []
    choices = [found for frame in frames if (found := _places(view, roles, frame)) is not None]
    if not choices:
        raise RefusalError("its batch and heads are reshaped in a way that is not proved")
    q, k, v, y = max(choices, key=lambda places: sum(place.copies for place in places))
    scale = scores.scale * q.scale * k.scale
    if not all(
        math.isfinite(factor) and _SCALES[0] <= abs(factor) <= _SCALES[1] for factor in (scale, q.scale, k.scale)
    ):
        raise RefusalError("its scale is extreme")
    if not all(is_measurable(view, value, [q.value, k.value]) for value in scores.values):
        raise RefusalError("something else reads the shape of its scores")
    return Plan(q, k, v, y, masks, scale)
