"""Reads the Pad and the nearest Resize before a convolution."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.dims import ratio
from ortnorm.fusion.common import View, evaluate, fill, operand, optional_operand
from ortnorm.fusion.norm_conv._read import Ints

_ROUNDING = ("round_prefer_floor", "round_prefer_ceil")
# Output q * f + r, with 0 <= r < f, must read input q. Each transformation maps it to q + offset:
_REPEATING = {
    "asymmetric": ("floor",),  # offset = r / f, in [0, 1)
    "tf_half_pixel_for_nn": ("floor",),  # (r + 1/2) / f, in (0, 1)
    "half_pixel": _ROUNDING,  # (r + 1/2) / f - 1/2, in (-1/2, 1/2)
    "half_pixel_symmetric": _ROUNDING,
    "pytorch_half_pixel": _ROUNDING,
}
_MAX_FACTOR = 64  # onnxruntime maps indices in float32. Up to this, an offset is 1/128 or more from the wrong element.


class Padding(NamedTuple):
    mode: str
    pads: Ints
    """For the spatial axes alone."""


def read_pad(view: View, node: ir.Node, rank: int) -> Padding | None:
    """None unless it adds zeros, or copies of the data, by fixed amounts on spatial axes."""
    mode = attribute(node, "mode", "constant")
    if view.opset < 11:
        amounts, value = attribute(node, "pads"), attribute(node, "value", 0.0)
    else:
        given = optional_operand(node, 2)
        amounts, value = _integers(view, operand(node, 1)), 0.0 if given is None else fill(view, given)
    listed = optional_operand(node, 3)
    axes = _axes(range(rank) if listed is None else _integers(view, listed), rank)
    if amounts is None or axes is None or len(amounts) != 2 * len(axes) or min(amounts, default=0) < 0:
        return None
    if mode not in ("constant", "reflect", "edge", "wrap") or (mode == "constant" and value != 0):
        return None
    starts, ends = [0] * rank, [0] * rank
    for index, axis in enumerate(axes):
        starts[axis], ends[axis] = amounts[index], amounts[index + len(axes)]
    if any(starts[:2] + ends[:2]):
        return None
    if mode in ("reflect", "wrap"):  # Runtimes disagree on what lies further out than one copy of the data.
        for size, start, end in zip(view.strict.shape(operand(node)) or (), starts, ends, strict=False):
            if isinstance(size, int) and max(start, end) > size - (mode == "reflect"):
                return None
    return Padding(mode, (*starts[2:], *ends[2:]))


def read_upsample(view: View, node: ir.Node, rank: int) -> Ints | None:
    """How often a Resize or Upsample repeats each element along each spatial axis, if that is all it does."""
    if attribute(node, "mode", "nearest") != "nearest" or attribute(node, "antialias", 0):
        return None
    axes = _axes(attribute(node, "axes") or range(rank), rank)
    given = None if axes is None else _factors(view, node, axes)
    if axes is None or given is None or len(given) != len(axes):
        return None
    factors = [1] * rank
    for axis, factor in zip(axes, given, strict=True):
        if not (isinstance(factor, int | float) and 1 <= factor <= _MAX_FACTOR and factor == int(factor)):
            return None
        factors[axis] = int(factor)
    return tuple(factors[2:]) if factors[:2] == [1, 1] and _repeats(view, node, max(factors)) else None


def _repeats(view: View, node: ir.Node, largest: int) -> bool:
    if view.opset < 11:
        return True
    transformation = attribute(node, "coordinate_transformation_mode", "half_pixel")
    rounding = attribute(node, "nearest_mode", "round_prefer_floor")
    if (transformation, rounding) == ("asymmetric", "round_prefer_floor"):
        return largest <= 2  # The offset is then 0 or 1/2.
    return rounding in _REPEATING.get(transformation, ())


def _factors(view: View, node: ir.Node, axes: list[int]) -> list[object] | None:
    if "scales" in node.attributes:
        return list(attribute(node, "scales"))
    scales, sizes = optional_operand(node, 1 if view.opset < 11 else 2), optional_operand(node, 3)
    if sizes is None or view.shape(sizes) == (0,):
        array = None if scales is None else evaluate(view, scales)
        return None if array is None else [float(scale) for scale in array.flat]
    shape, entries = view.strict.shape(operand(node)), view.strict[sizes].entries
    if shape is None or entries is None or len(entries) != len(axes):
        return None
    if attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    resolve = view.strict.symbols.resolve
    return [entry and ratio(resolve(entry), shape[axis]) for entry, axis in zip(entries, axes, strict=True)]


def _integers(view: View, value: ir.Value) -> list[int] | None:
    array = evaluate(view, value)
    return None if array is None else [int(entry) for entry in array.flat]


def _axes(axes: range | list[int] | None, rank: int) -> list[int] | None:
    if axes is None or not all(-rank <= axis < rank for axis in axes):
        return None
    wrapped = [axis % rank for axis in axes]
    return wrapped if len(set(wrapped)) == len(wrapped) else None
