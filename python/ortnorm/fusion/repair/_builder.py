"""Puts new nodes in the place of old ones. No facts are kept: the model is analysed again afterwards."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortnorm._graph import Names, attribute, is_standard, raise_ir_version
from ortnorm.fusion.common import MAX_STEPS, View, is_used, operand

FIRST, LAST = (0, 3, 1, 2), (0, 2, 3, 1)
"""The permutations that put the channels there."""


class Builder:
    def __init__(self, model: ir.Model, view: View) -> None:
        self.view = view
        self._model = model

    @functools.cached_property
    def _unique(self) -> Callable[[str], str]:
        return Names(self._model.graph).unique

    def node(
        self, before: ir.Node, op: str, inputs: Sequence[ir.Value | None], outputs: int = 1, /, **attributes: Any
    ) -> Sequence[ir.Value]:
        """`op` may have a domain."""
        domain, _, op_type = op.rpartition(".")
        stem = f"{before.outputs[0].name}_{op_type.lower()}"
        values = [ir.Value(name=self._unique(stem)) for _ in range(outputs)]
        node = ir.node(op_type, inputs, attributes, domain=domain, outputs=values, name=self._unique(f"{stem}_node"))
        assert before.graph is not None
        before.graph.insert_before(before, node)
        return values

    def integers(self, before: ir.Node, values: int | Sequence[int]) -> ir.Value:
        return self.node(before, "Constant", [], value=ir.tensor(np.array(values, np.int64)))[0]

    def transposed(self, before: ir.Node, value: ir.Value, perm: Sequence[int]) -> ir.Value:
        """Undoes the Transpose that made `value` where it can."""
        source = self._before_idle_casts(value).producer()
        if source is not None and is_transpose(source, LAST if perm == FIRST else FIRST):
            return operand(source)
        return self.node(before, "Transpose", [value], perm=list(perm))[0]

    def replace(self, node: ir.Node, results: Iterable[ir.Value]) -> None:
        for old, new in zip(node.outputs, results, strict=False):
            new.name, new.type, new.shape, new.doc_string = old.name, old.type, old.shape, old.doc_string
            self.view.copy_facts(old, new)
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.release(node)
        raise_ir_version(self._model, 4)

    def release(self, node: ir.Node | None) -> None:
        """Removes `node` if nothing uses it, and likewise the Transposes and Casts before it."""
        pending = [node]
        for each in pending:
            if each is not None and each.graph is not None and not any(map(is_used, each.outputs)):
                sources = [value.producer() for value in each.inputs if value is not None]
                pending += [source for source in sources if source and is_standard(source, "Transpose", "Cast")]
                each.graph.remove(each, safe=True)

    def _before_idle_casts(self, value: ir.Value) -> ir.Value:
        for _ in range(MAX_STEPS):
            cast = value.producer()
            if cast is None or not is_standard(cast, "Cast") or cast in self.view.strict.malformed:
                break
            if self.view.dtype(value) is None or self.view.dtype(operand(cast)) != self.view.dtype(value):
                break
            value = operand(cast)
        return value


def is_transpose(node: ir.Node, perm: Sequence[int]) -> bool:
    given = attribute(node, "perm") if is_standard(node, "Transpose") and len(node.inputs) == 1 else None
    return isinstance(given, list | tuple) and tuple(given) == perm
