"""Reads the axes of a reduction."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.dims import Shape
from ortnorm.fusion.common._view import RefusalError, View, optional_operand


def reduced_axes(view: View, node: ir.Node, shape: Shape, any_rank: bool) -> set[int]:
    rank = len(shape)
    axes = range(2, rank) if node.op_type == "GlobalAveragePool" else attribute(node, "axes", ())
    if (given := optional_operand(node, 1)) is not None and (axes := view.entries(given)) is None:
        raise RefusalError("the axes of the statistics are not constant")
    if not axes and (node.op_type == "GlobalAveragePool" or attribute(node, "noop_with_empty_axes", 0)):
        raise RefusalError("the statistics are over no axis")
    axes = axes or range(rank)
    if not all(isinstance(axis, int) and -rank <= axis < rank for axis in axes):
        raise RefusalError("the axes of the statistics are not constant, or out of range")
    if any_rank and (max(axes) >= 0 or not attribute(node, "keepdims", 1)):
        raise RefusalError("the rank of the data is unknown, and the axes of the statistics depend on it")
    return {axis % rank for axis in axes}
