"""Finds the nodes whose results decide between exact ties of neighbouring pixels.

A flat region of the input, such as a border of zeros, stays exactly flat through direct sums. Winograd's algorithm
rounds each pixel of a tile differently, which changes the place of a maximum there.
"""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import sources, walk
from ortnorm.fusion.common import View, is_used

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def before_ties(view: View, model: ir.Model) -> set[ir.Node]:
    nodes = [node for node, _ in walk(model.graph)]
    # Nothing is known of a function's values, and functions may call each other.
    inner = [node for function in model.functions.values() for node in function.all_nodes()]
    compares = any(node.op_type in _COMPARISONS for node in inner)
    calls_count = any(node.op_type == "MaxPool" and (compares or len(node.outputs) > 1) for node in inner)
    deciding = (
        node
        for node in nodes
        if _locates_maxima(view, node) or (calls_count and node.op_identifier() in model.functions)
    )
    return sources(model.graph, (value for node in deciding for value in node.outputs))


def _locates_maxima(view: View, node: ir.Node) -> bool:
    """A MaxPool that gives indices, or `max_pool(x) == x`."""
    if view.op(node) == "MaxPool":
        return any(map(is_used, node.outputs[1:]))
    if view.op(node) not in _COMPARISONS:
        return False
    operands = [view.origin(value) for value in node.inputs if value is not None]
    pools = (view.made_by(value, "MaxPool") for value in operands)
    return any(pool is not None for pool in pools) and not any(map(view.is_constant, operands))
