"""Recognises ConvNeXt V2's global response norm: scale * (x * G / (mean(G) + epsilon)) + bias + x."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.dims import Shape, pad
from ortnorm.fusion.common import (
    FLOATS,
    MAX_STEPS,
    RefusalError,
    View,
    either_order,
    operand,
    reduced_axes,
    scalar,
    unchanged_operand,
    use_count,
)
from ortnorm.fusion.norm.classify import runs
from ortnorm.fusion.norm.recognise import _read_statistic


class Response(NamedTuple):
    node: ir.Node
    x: ir.Value
    y: ir.Value
    channels: int
    channels_last: bool
    epsilon: float
    parameters: dict[str, ir.Value]


def recognise_response(view: View, root: ir.Node) -> Response | None:
    """`root` makes G, the L2 norm of each channel of each sample."""
    norms = root.outputs[0]
    readers = view.readers(norms) if use_count(norms) == 2 else []
    mean, ratio = (next((node for node in readers if view.op(node) == op), None) for op in ("ReduceMean", "Div"))
    if mean is None or ratio is None or operand(ratio) is not norms or not attribute(mean, "keepdims", 1):
        return None
    total = view.made_by(operand(ratio, 1), "Add")
    added = next((b for a, b in either_order(total) if a is mean.outputs[0]), None) if total else None
    epsilon = None if added is None else scalar(view, added)
    try:
        statistic = _read_statistic.read(view, norms)
        axes = reduced_axes(view, mean, statistic.shape, statistic.any_rank)
        deviation = statistic.deviation()
    except RefusalError:
        return None
    if epsilon is None or epsilon < 0 or statistic.power != 0.5 or statistic.any_rank:
        return None
    if deviation != {"epsilon": 0, "statistic": "square", "average": "sum"}:
        return None

    scaled, factors = _spread(view, ratio.outputs[0], "Mul")
    y, terms = _spread(view, scaled, "Add")
    x = next((value for value in factors if view.origin(value) is statistic.subject), None)
    frame = (x and view.shape(x)) or ()
    if x is None or x not in terms or len(frame) < 3 or axes not in ({1}, {len(frame) - 1}):
        return None
    (channel,), channels = axes, frame[min(axes)]
    wanted = runs.pooled_over(frame, set(range(1, len(frame))) - axes)
    is_whole = statistic.shape == tuple(size if axis in (0, channel) else 1 for axis, size in enumerate(frame))
    if not (isinstance(channels, int) and is_whole and statistic.groups == wanted and view.same_shape(x, y)):
        return None
    factors.remove(x)
    terms.remove(x)
    parameters = {slot: values[0] for slot, values in (("scale", factors), ("bias", terms)) if values}
    if len(factors) > 1 or len(terms) > 1 or not all(_is_vector(view, v, frame, channel) for v in parameters.values()):
        return None
    if view.dtype(x) not in FLOATS or not statistic.types <= {view.dtype(x)}:
        return None
    return Response(root, x, y, channels, channel != 1, epsilon, parameters)


def _spread(view: View, value: ir.Value, op: str) -> tuple[ir.Value, list[ir.Value]]:
    """Follows a product or sum of `value` and up to two others, however grouped. Gives its result and those."""
    others: list[ir.Value] = []
    for _ in range(MAX_STEPS):
        node = view.sole_reader(value)
        if node is not None and unchanged_operand(view, node) is value:  # addcmul's factor of 1
            value = node.outputs[0]
            continue
        if node is None or view.op(node) != op or len(others) >= 2:
            break
        other = next(b for a, b in either_order(node) if a is value)
        inner = view.made_by(other, op) if use_count(other) == 1 and not view.is_constant(other) else None
        others += [other] if inner is None or others else [operand(inner, 0), operand(inner, 1)]
        value = node.outputs[0]
    return value, others


def _is_vector(view: View, value: ir.Value, frame: Shape, channel: int) -> bool:
    shape = view.strict.shape(value)
    wanted = tuple(size if axis == channel else 1 for axis, size in enumerate(frame))
    return shape is not None and pad(shape, len(frame)) == wanted
