"""Names of values, nodes and dimensions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import onnx_ir as ir

from ortnorm._graph._walk import Scope, nested

# What converters write for "any size". Two of these are not the same size.
_PLACEHOLDERS = frozenset(("", "?", "*", "-1", "none", "null", "unk", "unknown", "dynamic"))


def dimension_names(value: ir.Value) -> list[str | None]:
    """The dim_param of each declared axis."""
    names = [None if isinstance(dim, int) else dim.value for dim in value.shape or ()]
    return [name if isinstance(name, str) and name.lower() not in _PLACEHOLDERS else None for name in names]


class Names:
    """Hands out names that nothing in a scope or its subgraphs has."""

    def __init__(self, scope: Scope) -> None:
        self._taken: set[str | None] = set()
        self._counts: Counter[str] = Counter()
        for graph in nested(scope):
            self._taken.update(value.name for value in graph.inputs)
            if isinstance(graph, ir.Graph):
                self._taken.update(graph.initializers)
            for node in graph:
                self._taken.update((node.name, *(value.name for value in node.outputs)))

    def unique(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def give(self, nodes: Sequence[ir.Node], prefix: str) -> None:
        """Names the nodes, and those of their outputs that have no name. A skipped output has the empty one."""
        for node in nodes:
            node.name = self.unique(prefix + node.op_type)
            for index, value in enumerate(node.outputs):
                if value.name is None:
                    value.name = self.unique(f"{node.name}_{index}") if index else node.name
