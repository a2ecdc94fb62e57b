"""The public view of the analysis: tensors by name, sizes as numbers and labels."""

from __future__ import annotations

import os
from collections.abc import Iterator

import onnx
import onnx_ir as ir

from ortnorm import _files
from ortnorm._errors import ModelError
from ortnorm._graph import dimension_names, subgraphs
from ortnorm.dims._analysis import Analysis
from ortnorm.dims._sizes import Product, Shape, Size


def analyze(model: ir.Model | onnx.ModelProto | bytes | str | os.PathLike[str]) -> Dimensions:
    """Proves which sizes in `model` are equal. The model is not changed, and large weights are not read."""
    if isinstance(model, ir.Model):
        return Dimensions(model)
    return Dimensions(_files.load(model).model)


def _values(graph: ir.Graph) -> Iterator[ir.Value]:
    """Every tensor, those of outer graphs first."""
    yield from graph.inputs
    yield from graph.initializers.values()
    for node in graph:
        yield from node.outputs
    for node in graph:
        for _, body in subgraphs(node):
            yield from _values(body)


class Dimensions:
    """What is proved of a model's sizes. An answer of False means "not proved", never "proved different"."""

    def __init__(self, model: ir.Model) -> None:
        graph = model.graph
        analysis = Analysis(model, {name for value in graph.inputs for name in dimension_names(value) if name})
        named: list[tuple[str, Size]] = []
        for value in (*graph.inputs, *graph.outputs):
            names = dimension_names(value)
            if analysis[value].shape is None and names:
                analysis[value] = analysis[value]._replace(shape=tuple(analysis.symbols.fresh() for _ in names))
            if len(shape := analysis[value].shape or ()) == len(names):
                named += [(name, size) for name, size in zip(names, shape, strict=True) if name]
        first: dict[str, Size] = {}
        for name, size in named:
            if isinstance(size, Product):
                analysis.symbols.equate(first.setdefault(name, size), size)

        self._labels: dict[Size, str] = {}
        for name, size in first.items():
            self._labels.setdefault(analysis.symbols.resolve(size), name)
        self._shapes: dict[str, Shape | None] = {}
        for value in _values(graph):
            if value.name and value.name not in self._shapes:
                self._shapes[value.name] = analysis.shape(value)
                for axis, size in enumerate(self._shapes[value.name] or ()):
                    self._labels.setdefault(size, f"{value.name}[{axis}]")

    def shape(self, name: str) -> tuple[int | str, ...] | None:
        """A tensor's shape, or None if its rank is unknown.

        Equal dynamic sizes share a label: a dim_param, or else the first axis of that size, as `tensor[axis]`.
        """
        shape = self._shape(name)
        return None if shape is None else tuple(s if isinstance(s, int) else self._labels[s] for s in shape)

    def same_dim(self, a: str, axis_a: int, b: str, axis_b: int) -> bool:
        """Whether an axis of tensor `a` and one of tensor `b` always have the same size."""
        size = self._size(a, axis_a)
        return size == self._size(b, axis_b) and (size is not None or (a, axis_a) == (b, axis_b))

    def same_shape(self, a: str, b: str) -> bool:
        """Whether two tensors always have the same shape."""
        shape = self._shape(a)
        return shape == self._shape(b) and (shape is not None or a == b)

    def classes(self) -> dict[str, list[tuple[str, int]]]:
        """The label of each dynamic size, with every (tensor, axis) that has it."""
        result: dict[str, list[tuple[str, int]]] = {}
        for name, shape in self._shapes.items():
            for axis, size in enumerate(shape or ()):
                if not isinstance(size, int):
                    result.setdefault(self._labels[size], []).append((name, axis))
        return result

    def _shape(self, name: str) -> Shape | None:
        if name not in self._shapes:
            raise ModelError(f"the model has no tensor named {name!r}")
        return self._shapes[name]

    def _size(self, name: str, axis: int) -> Size | None:
        shape = self._shape(name)
        if shape is not None and not -len(shape) <= axis < len(shape):
            raise ModelError(f"tensor {name!r} has no axis {axis}: its rank is {len(shape)}")
        return None if shape is None else shape[axis]
