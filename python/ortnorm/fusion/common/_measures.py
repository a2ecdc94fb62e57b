"""Nodes that read only the shape or type of a value that a fusion absorbs. They would have it computed twice."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.dims import Size, quotient
from ortnorm.fusion.common._rewrite import Rewrite
from ortnorm.fusion.common._view import View


class _Term(NamedTuple):
    """A size as a multiple of an axis of a source, or of 1."""

    factor: int
    source: ir.Value | None = None
    axis: int = 0


def _term(view: View, size: Size, sources: Sequence[ir.Value]) -> _Term | None:
    if isinstance(size, int):
        return _Term(size)
    for source in sources:
        for axis, own in enumerate(view.strict.shape(source) or ()):
            if not isinstance(own, int) and isinstance(factor := quotient(size, own), int):
                return _Term(factor, source, axis)
    return None


def _answer(view: View, node: ir.Node, value: ir.Value, sources: Sequence[ir.Value]) -> ir.Value | list[_Term] | None:
    """What `node` can read instead, or the sizes that it gives."""
    if node.op_type == "CastLike":
        return next((source for source in sources if view.dtype(source) == view.dtype(value)), None)
    if (twin := next((source for source in sources if view.same_shape(source, value)), None)) is not None:
        return twin
    if node.op_type != "Shape" or (shape := view.strict.shape(value)) is None:
        return None
    sizes = shape[attribute(node, "start", 0) : attribute(node, "end")]
    terms = [term for size in sizes if (term := _term(view, size, sources)) is not None]
    return terms if len(terms) == len(sizes) else None


def is_measurable(view: View, value: ir.Value, sources: Sequence[ir.Value]) -> bool:
    """Whether all that such nodes ask of `value` follows from `sources`."""
    return all(_answer(view, use.node, value, sources) is not None for use in value.uses() if view.is_passive(*use))


def remeasure(rewrite: Rewrite, values: Iterable[ir.Value], sources: Sequence[ir.Value]) -> None:
    """Has those nodes ask `sources`, which must come before them, wherever they can."""
    view, editor = rewrite.view, rewrite.editor
    for value in values:
        for node, index in value.uses():
            if node in editor.removed or not view.is_passive(node, index):
                continue
            answer = _answer(view, node, value, sources)
            if isinstance(answer, ir.Value):
                editor.replace_input(node, index, answer)
            elif answer is not None and all(term.source is None for term in answer):
                editor.fold(node, np.array([term.factor for term in answer], np.int64))
            elif answer is not None:
                editor.substitute(node.outputs[0], _assemble(rewrite, node, answer))


def _assemble(rewrite: Rewrite, node: ir.Node, terms: list[_Term]) -> ir.Value:
    """Gathers from the sources' shapes, joined, with a 1 after them."""
    editor, graph = rewrite.editor, node.graph
    assert graph is not None

    def vector(entries: list[int]) -> ir.Value:
        return editor.constant(np.array(entries, np.int64), f"{node.outputs[0].name}_sizes", graph)

    starts: dict[ir.Value | None, int] = {}
    parts, length = [], 0
    for source in dict.fromkeys(term.source for term in terms):
        rank = 1 if source is None else len(rewrite.view.strict.shape(source) or ())
        parts.append(vector([1]) if source is None else editor.derive("Shape", [source], node, (rank,)))
        starts[source], length = length, length + rank
    sizes = parts[0]
    if len(parts) > 1:
        sizes = editor.derive("Concat", parts, node, (length,), axis=ir.AttrInt64("axis", 0))
    sizes = editor.derive("Gather", [sizes, vector([starts[t.source] + t.axis for t in terms])], node, (len(terms),))
    if any(term.factor != 1 for term in terms):
        sizes = editor.derive("Mul", [sizes, vector([term.factor for term in terms])], node, sizes)
    return sizes
