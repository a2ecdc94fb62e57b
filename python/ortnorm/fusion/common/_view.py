"""Reading a model: who makes and who uses a value, and what is proved of it."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from ortnorm._graph import attribute, dimension_names, is_passive, qualified_name, standard_opset
from ortnorm.dims import Analysis, Product, Shape, Size

FLOATS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)
CASTS = ("Cast", "CastLike", "Identity")
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")

MAX_STEPS = 24
"""How far any search goes from where it starts. This is what keeps the time linear in the node count."""

MAX_KERNEL_RANK = 32
"""The kernels keep shapes in arrays of this length."""

ANY_RANK: Shape = tuple(Product(1, (-index,)) for index in range(1, 9))
"""Stands in for the last axes of a tensor of unknown rank. Compare with `is`."""


class RefusalError(Exception):
    """Something cannot be proved. The message is the reason that the report gives."""


def covers(wide: ir.DataType | None, narrow: ir.DataType | None) -> bool:
    """Whether both are float types and `wide` holds every value of `narrow`."""
    if wide is None or narrow is None or wide not in FLOATS or narrow not in FLOATS:
        return False
    return wide == narrow or wide.bitwidth > narrow.bitwidth


def broadcasts_to(shape: Shape | None, target: Shape | None) -> bool:
    """Whether `shape` is proved to broadcast to `target` without enlarging it."""
    if shape is None or target is None or len(shape) > len(target):
        return False
    return all(size in (1, wanted) for size, wanted in zip(reversed(shape), reversed(target), strict=False))


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    value = optional_operand(node, index)
    if value is None:
        raise RefusalError(f"input {index} of {node.op_type} is missing")
    return value


def optional_operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def either_order(node: ir.Node) -> Iterator[tuple[ir.Value, ir.Value]]:
    """The two operands of a node, and swapped too if it commutes."""
    if len(node.inputs) == 2:
        a, b = operand(node, 0), operand(node, 1)
        yield a, b
        if node.op_type in ("Add", "Mul", "Max", "Sum"):
            yield b, a


def use_count(value: ir.Value) -> int:
    # uses() copies the list, which for a constant that every layer shares would make the time quadratic.
    uses = getattr(value, "_uses", None)
    return len(value.uses() if uses is None else uses)


def is_used(value: ir.Value) -> bool:
    return value.is_graph_output() or use_count(value) > 0


class View:
    """Two sets of facts. `named` believes that input axes of one name are equal; `strict` believes no name.

    Nothing checks names at run time, so whatever fixes the shape of a result is proved from `strict`.
    """

    def __init__(self, model: ir.Model) -> None:
        self.opset = standard_opset(model)
        self.fills: dict[ir.Value, float | None] = {}
        """Remembers the number that each constant is filled with."""
        self.hand_made: dict[tuple[ir.Value, bool], bool] = {}
        """Remembers that of a convolution's weights, as they are read plain or transposed."""
        seen: set[str] = set()
        shared: set[str] = set()
        doubtful: set[str] = set()
        for value in model.graph.inputs:
            names = list(filter(None, dimension_names(value)))
            # One name twice in one input mostly means "any size".
            doubtful.update(name for name in names if names.count(name) > 1)
            shared |= seen.intersection(names)
            seen.update(names)
        self.strict = Analysis(model)
        self.named = Analysis(model, shared - doubtful) if shared - doubtful else self.strict

    def op(self, node: ir.Node | None) -> str:
        """The op, with its domain if that is not the standard one. Empty for a malformed node."""
        return "" if node is None or node in self.strict.malformed else qualified_name(node)

    def made_by(self, value: ir.Value, *ops: str) -> ir.Node | None:
        node = value.producer()
        return node if self.op(node) in ops else None

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        return self.strict[value].dtype

    def shape(self, value: ir.Value) -> Shape | None:
        return self.named.shape(value)

    def is_constant(self, value: ir.Value) -> bool:
        return self.strict[value].constant

    def same_shape(self, a: ir.Value, b: ir.Value) -> bool:
        shape = self.strict.shape(a)
        return a is b or (shape is not None and shape == self.strict.shape(b))

    def entries(self, value: ir.Value) -> tuple[Size | None, ...] | None:
        entries = self.named[value].entries
        return entries and tuple(None if entry is None else self.named.symbols.resolve(entry) for entry in entries)

    def copy_facts(self, source: ir.Value, target: ir.Value) -> None:
        for facts in (self.strict, self.named):
            facts[target] = facts[source]

    def assume_type(self, value: ir.Value, dtype: ir.DataType | None) -> None:
        """For a value whose reader would fail on any other type."""
        if self.dtype(value) is None:
            self.set_type(value, dtype)

    def set_type(self, value: ir.Value, dtype: ir.DataType | None) -> None:
        for facts in (self.strict, self.named):
            facts[value] = facts[value]._replace(dtype=dtype)

    def is_passive(self, node: ir.Node, index: int) -> bool:
        """For a standard node that is well formed."""
        return is_passive(node, index) and self.op(node) == node.op_type

    def readers(self, value: ir.Value) -> list[ir.Node]:
        """The nodes that read the contents of `value`, once for each use."""
        return [use.node for use in value.uses() if not self.is_passive(*use)]

    def sole_reader(self, value: ir.Value) -> ir.Node | None:
        """The node that uses `value`, if that is the only use of its contents and in the same graph."""
        producer = value.producer()
        if producer is None or value.is_graph_output() or use_count(value) > MAX_STEPS:
            return None
        readers = self.readers(value)
        return readers[0] if len(readers) == 1 and readers[0].graph is producer.graph else None

    def upstream(self, value: ir.Value, *, reshapes: bool = True, rounding: bool = False) -> list[ir.Value]:
        """`value`, then the values before it that hold the same numbers in the same order.

        With `rounding`, also those that a cast to a narrower float has rounded.
        """
        values = [value]
        while len(values) < MAX_STEPS and (node := self.made_by(value, *CASTS, *RESHAPES)) is not None:
            source = operand(node)
            if node.op_type in RESHAPES:
                passes = reshapes and self.shape(source) is not None and self.shape(value) is not None
            elif rounding:
                passes = self.dtype(source) in FLOATS and self.dtype(value) in FLOATS
            else:
                source = self._before_round_trip(value, source)
                passes = covers(self.dtype(value), self.dtype(source))
            if not passes:
                break
            values.append(value := source)
        return values

    def _before_round_trip(self, value: ir.Value, source: ir.Value) -> ir.Value:
        """What was widened to make `source`, if `value` narrows it again without loss. Otherwise `source`.

        onnxruntime removes such a pair of casts, and forgets a subgraph that reads its result.
        """
        earlier = source
        for _ in range(MAX_STEPS):
            node = self.made_by(earlier, *CASTS)
            if covers(self.dtype(value), self.dtype(earlier)):
                return earlier
            if node is None or not covers(self.dtype(earlier), self.dtype(operand(node))):
                break
            earlier = operand(node)
        return source

    def origin(self, value: ir.Value) -> ir.Value:
        return self.upstream(value)[-1]

    def frame(self, value: ir.Value) -> Shape:
        shape = self.shape(value)
        return ANY_RANK if shape is None else shape


def permutation(view: View, transpose: ir.Node) -> tuple[int, ...] | None:
    shape = view.shape(transpose.outputs[0])
    if shape is None or view.shape(operand(transpose)) is None:
        return None
    return tuple(attribute(transpose, "perm", reversed(range(len(shape)))))
