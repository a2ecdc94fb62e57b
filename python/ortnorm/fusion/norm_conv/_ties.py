"""Finds the nodes whose results decide between exact ties of neighbouring pixels.

A flat region of the input, such as a border of zeros, stays exactly flat through direct sums. Winograd's algorithm
rounds each pixel of a tile differently, which changes the place of a maximum there.
"""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import subgraphs, walk
from ortnorm.fusion.common import View, is_used

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def before_ties(view: View, graph: ir.Graph) -> set[ir.Node]:
    pending = [node for node, _ in walk(graph) if _locates_maxima(view, node)]
    found = set(pending)
    while pending:
        node = pending.pop()
        values = [value for index, value in enumerate(node.inputs) if value and not view.is_passive(node, index)]
        values += (value for _, body in subgraphs(node) for value in body.outputs)
        new = {producer for value in values if (producer := value.producer()) is not None} - found
        found |= new
        pending += new
    return found


def _locates_maxima(view: View, node: ir.Node) -> bool:
    """A MaxPool that gives indices, or `max_pool(x) == x`."""
    if view.op(node) == "MaxPool":
        return any(map(is_used, node.outputs[1:]))
    if view.op(node) not in _COMPARISONS:
        return False
    operands = [view.origin(value) for value in node.inputs if value is not None]
    pools = (view.made_by(value, "MaxPool") for value in operands)
    return any(pool is not None for pool in pools) and not any(map(view.is_constant, operands))
