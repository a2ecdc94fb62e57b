"""Tensors that are joined along the channel axis."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.fusion.common._view import View, operand

MAX_PARTS = 128  # DenseNet-264 joins 65 tensors. Without a bound, a dense block takes quadratic time.


def joins_channels(view: View, node: ir.Node | None, rank: int) -> bool:
    return node is not None and view.op(node) == "Concat" and rank > 1 and attribute(node, "axis") in (1, 1 - rank)


def _parts(view: View, concat: ir.Node, rank: int) -> list[ir.Value]:
    """The tensors that a Concat joins, looking through the Concats among them."""
    parts: list[ir.Value] = []
    pending = [concat.outputs[0]]
    for _ in range(2 * MAX_PARTS):
        if not pending:
            break
        value = pending.pop()
        node = value.producer()
        is_nested = node is not None and node.graph is concat.graph and joins_channels(view, node, rank)
        if node is concat or (node and is_nested and len(parts) + len(pending) + len(node.inputs) <= MAX_PARTS):
            pending += (operand(node, index) for index in reversed(range(len(node.inputs))))
        else:
            parts.append(value)
    return parts + pending[::-1]


def channel_parts(view: View, node: ir.Node, rank: int) -> list[ir.Value] | None:
    """The parts of a channel Concat, if one of our nodes can read them in its place."""
    if not joins_channels(view, node, rank) or not 1 < len(node.inputs) <= MAX_PARTS:
        return None
    parts = _parts(view, node, rank)
    for value in parts:
        shape = view.shape(value) or ()
        # onnxruntime lets a part without channels have any shape, so their number must be known.
        if len(shape) != rank or not isinstance(shape[1], int) or 0 in shape:
            return None
        if view.dtype(value) != view.dtype(node.outputs[0]):
            return None
    return parts
