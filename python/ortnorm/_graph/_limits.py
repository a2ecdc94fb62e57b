"""The limits of the analysis and the rewriter, and the checks that refuse a model past them before any work."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._errors import ModelError
from ortnorm._graph._walk import called_function, subgraphs

MAX_RANK = 64
MAX_NESTING = 32
"""Levels of subgraphs and function calls, together."""
MAX_EXPANDED_NODES = 500_000
"""Nodes that the calls of local functions stand for."""
MAX_CONSTANT_ELEMENTS = 1 << 20
"""A larger constant is never read: it counts as an unknown tensor."""


def check_limits(model: ir.Model) -> int:
    """Raises ModelError past a limit. Returns the node count, with every function call expanded."""
    for value in model.graph.inputs:
        if value.shape is not None and len(value.shape) > MAX_RANK:
            raise ModelError(f"input {value.name!r} has rank {len(value.shape)}; the limit is {MAX_RANK}")

    measured: dict[ir.Function, tuple[int, int] | None] = {}
    own = 0

    def measure_call(function: ir.Function, level: int) -> tuple[int, int]:
        if function not in measured:
            measured[function] = None
            measured[function] = measure(function.graph, level)
        result = measured[function]
        if result is None:
            raise ModelError(f"function {function.name!r} calls itself; ONNX functions cannot be recursive")
        return result

    def measure(graph: ir.Graph, level: int) -> tuple[int, int]:
        """The expanded node count of `graph`, and how many levels lie below it."""
        nonlocal own
        count, height = len(graph), 0
        own += count
        for node in graph if level <= MAX_NESTING else ():
            if not (node.attributes.data or model.functions):
                continue
            inner = [measure(body, level + 1) for _, body in subgraphs(node)]
            if (function := called_function(model, node)) is not None:
                inner.append(measure_call(function, level + 1))
            for inner_count, inner_height in inner:
                count, height = count + inner_count, max(height, inner_height + 1)
        if level + height > MAX_NESTING:
            raise ModelError(f"subgraphs and function calls nest deeper than the limit of {MAX_NESTING} levels")
        return count, height

    total, _ = measure(model.graph, 0)
    if total - own > MAX_EXPANDED_NODES:
        raise ModelError(f"function calls expand to {total - own} more nodes; the limit is {MAX_EXPANDED_NODES}")
    return total
