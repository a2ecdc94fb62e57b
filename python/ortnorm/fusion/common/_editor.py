"""Changing a model. Nodes stay in a valid order throughout, and only what a change leaves unused is removed."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from ortnorm._graph import Names, dimension_names, nested, raise_ir_version, subgraphs
from ortnorm._ops import DOMAIN, OPS, VERSION
from ortnorm.dims import PROVED_RANK, Fact, Shape, Size, tensor_fact
from ortnorm.fusion.common._constants import Array
from ortnorm.fusion.common._view import View, is_used, operand, optional_operand

_MAX_HOISTED = 64  # Nodes. Room for the projection of a time embedding; it keeps each search constant in time.
# The only lists in our nodes. onnx-ir is slow to find their type by itself.
_INTEGER_LISTS: dict[type, ir.AttributeType] = {list: ir.AttributeType.INTS, tuple: ir.AttributeType.INTS}


@dataclass
class Replacement:
    """One of our nodes, slot by slot. Its outputs are the values that it takes the place of."""

    op: str
    inputs: dict[str, ir.Value]
    outputs: dict[str, ir.Value]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    more: Sequence[ir.Value] = ()


class Editor:
    def __init__(self, model: ir.Model, view: View) -> None:
        self.removed: set[ir.Node] = set()
        self._unused_weights: set[ir.Value] = set()
        self._model = model
        self._view = view
        self._serial = itertools.count()
        # Sort keys. Between any two there is room for more, so inserting never renumbers.
        self._order: dict[ir.Node, tuple[int, ...]] = {}
        self._unique = Names(model.graph).unique
        for graph in nested(model.graph):
            for index, node in enumerate(graph):
                self._order[node] = (index,)
        self._labels: dict[Size, str] = {}
        for value in model.graph.inputs:
            for size, name in zip(view.strict.shape(value) or (), dimension_names(value), strict=False):
                if name and not isinstance(size, int) and name not in self._labels.values():
                    self._labels.setdefault(size, name)
        self._unnameable = _unnameable_sizes(view, model.graph)

    def can_name(self, *values: ir.Value) -> bool:
        """Whether one of our nodes may read or make these values."""
        return all(self._unnameable.isdisjoint(self._view.strict.shape(value) or ()) for value in values)

    def constant(self, array: Array, name: str, graph: ir.Graph) -> ir.Value:
        name = self._unique(name)
        tensor = ir.Tensor(array, name=name)
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(array.shape), const_value=tensor)
        graph.register_initializer(value)
        self._view.strict[value] = self._view.named[value] = tensor_fact(tensor)
        return value

    def derive(
        self,
        op: str,
        inputs: Sequence[ir.Value | None],
        before: ir.Node,
        shape: Shape | ir.Value,
        **attributes: ir.Attr,
    ) -> ir.Value:
        """Adds a standard node whose output has `shape`, or the shape of that value."""
        source = inputs[0]
        assert source is not None
        value = ir.Value(name=self._unique(f"{source.name}_{op.lower()}"))
        self._insert(
            ir.Node("", op, inputs, attributes, outputs=[value], name=self._unique(f"{value.name}_node")), before
        )
        for facts in (self._view.strict, self._view.named):
            dims = facts[shape].shape if isinstance(shape, ir.Value) else shape
            if not isinstance(shape, ir.Value) and facts is not self._view.named:
                dims = tuple(size if isinstance(size, int) else facts.symbols.fresh() for size in shape)
            dtype = ir.DataType.INT64 if op == "Shape" else facts[source].dtype
            facts[value] = Fact(dims, None, dtype, facts[source].constant)
        return value

    def widened(self, value: ir.Value, before: ir.Node) -> ir.Value:
        """Adds a Cast to float32."""
        wide = self.derive("Cast", [value], before, value, to=ir.AttrInt64("to", ir.DataType.FLOAT))
        self._view.set_type(wide, ir.DataType.FLOAT)
        self._describe(wide)
        return wide

    def widen_output(self, value: ir.Value, prefix: str) -> ir.Value:
        """Makes `value` float32. A Cast back, whose name starts with `prefix`, takes its name and its uses."""
        node, narrow = value.producer(), ir.Value()
        assert node is not None
        assert node.graph is not None
        self.succeed(value, narrow)
        to = ir.AttrInt64("to", self._view.dtype(value) or 0)
        cast = ir.Node("", "Cast", [value], [to], outputs=[narrow], name=self._unique(f"{prefix}{value.name}_narrow"))
        value.name, value.type = self._unique(f"{value.name}_wide"), ir.TensorType(ir.DataType.FLOAT)
        self._view.set_type(value, ir.DataType.FLOAT)
        node.graph.insert_after(node, cast)
        self._order[cast] = (*self._order[node], 0)
        return narrow

    def earliest(self, nodes: Iterable[ir.Node]) -> ir.Node:
        return min(nodes, key=self._order.__getitem__)

    def hoistable(self, values: Iterable[ir.Value], before: ir.Node) -> list[ir.Node] | None:
        """The few nodes to move so that `values` are ready at `before`. None if they depend on it, or are many."""
        found: set[ir.Node] = set()
        pending: list[ir.Value | None] = list(values)
        while pending:
            value = pending.pop()
            node = None if value is None else value.producer()
            if node is None or node in found or node.graph is not before.graph:
                continue
            if self._order[node] >= self._order[before]:
                if node is before or len(found) == _MAX_HOISTED or subgraphs(node):
                    return None
                found.add(node)
                pending += node.inputs
        return sorted(found, key=self._order.__getitem__)

    def hoist(self, values: Iterable[ir.Value], before: ir.Node) -> None:
        nodes = self.hoistable(values, before)
        assert nodes is not None
        for node in nodes:
            self._insert(node, before)

    def replace(self, new: Replacement, before: ir.Node, heir_of: ir.Node) -> ir.Node:
        """Adds one of our nodes. It takes the name and metadata of `heir_of`, which it makes unused."""
        op = OPS[new.op]
        inputs = [new.inputs.get(slot) for slot in op.fixed_inputs] + list(new.more)
        while inputs[-1] is None:
            inputs.pop()
        olds = [new.outputs.get(slot) for slot in op.outputs]
        while olds[-1] is None:
            olds.pop()
        node = self._succeed(DOMAIN, new.op, inputs, olds, new.attributes, before, heir_of)
        for value in (*inputs, *node.outputs):
            if value is not None and value.name:
                self._describe(value)
        self._model.opset_imports.setdefault(DOMAIN, VERSION)
        return node

    def succeed(self, old: ir.Value, new: ir.Value) -> None:
        """`new` takes the name, the description and the uses of `old`."""
        new.name, new.type, new.shape, new.doc_string = old.name, old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        self._view.copy_facts(old, new)
        old.replace_all_uses_with(new, replace_graph_outputs=True)

    def substitute(self, old: ir.Value, new: ir.Value) -> None:
        """As `succeed`, for a value that is then of no use."""
        self.succeed(old, new)
        self.release([old])

    def bypass(self, copy: ir.Value, source: ir.Value) -> None:
        """Whatever reads `copy` reads `source`, which has the same contents and keeps its name."""
        copy.replace_all_uses_with(source)
        self._describe(source)
        self.release([copy])

    def rename(self, value: ir.Value, suffix: str) -> None:
        """For a value whose contents have changed."""
        value.name = self._unique(f"{value.name}_{suffix}")

    def replace_input(self, node: ir.Node, index: int, value: ir.Value) -> None:
        old = node.inputs[index]
        node.replace_input_with(index, value)
        self.release([old])

    def drop_last_output(self, node: ir.Node) -> None:
        """For an optional output that nothing uses."""
        node.resize_outputs(max(index for index, value in enumerate(node.outputs[:-1]) if value.name) + 1)

    def fold(self, node: ir.Node, array: Array) -> None:
        self._succeed("", "Constant", [], [node.outputs[0]], {"value": ir.tensor(array)}, node, node)

    def finish(self) -> None:
        """Takes out the unused nodes, all at once since each call to do so walks the graph's outputs."""
        by_graph: dict[ir.Graph, list[ir.Node]] = {}
        for node in self.removed:
            assert node.graph is not None
            by_graph.setdefault(node.graph, []).append(node)
        for graph, nodes in by_graph.items():
            graph.remove(nodes)
        if self.removed:
            raise_ir_version(self._model, 4)  # IR 3 would have to list the new weights among the inputs.
        for value in self._unused_weights:
            if value.graph is not None and value.name and not is_used(value) and not value.is_graph_input():
                del value.graph.initializers[value.name]

    def _succeed(
        self,
        domain: str,
        op: str,
        inputs: Sequence[ir.Value | None],
        olds: Sequence[ir.Value | None],
        attributes: Mapping[str, Any],
        before: ir.Node,
        heir_of: ir.Node,
    ) -> ir.Node:
        outputs = [ir.Value(name="" if old is None else old.name) for old in olds]
        node = ir.Node(
            domain,
            op,
            inputs,
            [
                ir.convenience.convert_attribute(name, value, _INTEGER_LISTS.get(type(value)))
                for name, value in attributes.items()
            ],
            outputs=outputs,
            name=heir_of.name or self._unique(op),
            doc_string=heir_of.doc_string,
            metadata_props=dict(heir_of.metadata_props),
        )
        self._insert(node, before)
        for old, value in zip(olds, outputs, strict=True):
            if old is not None:
                self.succeed(old, value)
        self.release(olds)
        if heir_of not in self.removed:
            node.name = self._unique(op)
        return node

    def release(self, values: Iterable[ir.Value | None]) -> None:
        """Removes whatever only served `values`."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value is None or is_used(value):
                continue
            node = value.producer()
            if node is None:
                self._unused_weights.update([value] if value.is_initializer() else ())
            elif node not in self.removed and not any(map(is_used, node.outputs)) and not subgraphs(node):
                self.removed.add(node)
                pending += node.inputs
                node.resize_inputs(0)

    def _insert(self, node: ir.Node, before: ir.Node) -> None:
        assert before.graph is not None
        before.graph.insert_before(before, node)
        *outer, last = self._order[before]
        self._order[node] = (*outer, last - 1, next(self._serial))

    def _describe(self, value: ir.Value) -> None:
        """Writes the proved type and shape: onnxruntime infers little through a custom op, and lowering needs them."""
        dtype, shape = self._view.dtype(value), self._view.strict.shape(value)
        if dtype is not None and value.type is None:
            value.type = ir.TensorType(dtype)
        if value.is_initializer():
            return
        if shape is not None:
            value.meta[PROVED_RANK] = len(shape)
        if value.is_graph_input() or value.is_graph_output():
            return
        # onnxruntime shares buffers between tensors whose sizes have equal names, so each name must be true.
        dims = [
            size if isinstance(size, int) else self._labels.get(size) or self._label(size, f"{value.name}_dim{axis}")
            for axis, size in enumerate(shape or ())
        ]
        value.shape = None if shape is None else ir.Shape(dims)

    def _label(self, size: Size, name: str) -> str:
        # Characters that onnx_ir and onnxruntime's tools would parse as arithmetic are left out.
        self._labels[size] = self._unique("".join(c if c.isascii() and c.isalnum() else "_" for c in name))
        return self._labels[size]


def _unnameable_sizes(view: View, graph: ir.Graph) -> set[Size]:
    """The dynamic sizes that a Slice of opset 10 cuts.

    Its shape inference leaves a sliced axis its name, and onnxruntime shares buffers by those names. Our nodes name
    every size of their results, so one that has such a size could break a model in which it had no name.
    """
    sizes: set[Size] = set()
    for node in graph.all_nodes() if view.opset == 10 else ():
        if view.op(node) == "Slice":
            shape, given = view.strict.shape(operand(node)) or (), optional_operand(node, 3)
            axes = None if given is None else view.entries(given)
            is_known = axes is not None and all(isinstance(axis, int) for axis in axes)
            for axis, size in enumerate(shape):
                if not isinstance(size, int) and (not is_known or {axis, axis - len(shape)}.intersection(axes or ())):
                    sizes.add(size)
    return sizes
