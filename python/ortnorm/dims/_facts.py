"""What is known of one tensor, and the view of a node that the rules work on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy.typing as npt
import onnx_ir as ir

from ortnorm._graph import MAX_RANK, read_tensor, tensor_dims
from ortnorm.dims._sizes import Shape, Size, Symbols

Entries = tuple[Size | None, ...]


class Fact(NamedTuple):
    """None stands for unknown."""

    shape: Shape | None = None
    entries: Entries | None = None
    """The contents of a short integer or boolean tensor, such as a shape."""
    dtype: ir.DataType | None = None
    constant: bool = False
    """Whether it is computed from constants alone, so that a runtime can fold it."""


UNKNOWN = Fact()
PROVED_RANK = "ortnorm.proved_rank"
"""Where a pass leaves a value's rank in its `meta`, to spare later passes an analysis of their own."""
_COUNTABLE = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)


class NotKnownError(Exception):
    """A rule needs something that is not known."""


def tensor_fact(tensor: ir.TensorProtocol) -> Fact:
    shape, dtype = tensor_dims(tensor), tensor.dtype
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        return Fact(dtype=dtype)
    entries = None
    is_short = dtype in _COUNTABLE and len(shape) <= 1 and sum(shape) <= 2 * MAX_RANK
    if is_short and (array := read_tensor(tensor)) is not None:
        entries = tuple(map(int, array.ravel().tolist()))
    return Fact(shape, entries, dtype, constant=True)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise NotKnownError
    return axis % rank


@dataclass
class Call:
    """A node's inputs and attributes. The accessors raise NotKnownError, so that rules read as the easy case."""

    op: str
    inputs: Sequence[Fact | None]
    attributes: Mapping[str, ir.Attr]
    output_count: int
    symbols: Symbols
    always_runs: bool
    trusts_names: bool
    """Whether the inputs are taken to be as their author meant them, and not whatever onnxruntime lets through."""
    stored: Callable[[int], npt.NDArray[Any] | None]
    """Gives an input's contents, if it is a short tensor that the model stores."""

    def attr(self, name: str, default: Any = None) -> Any:
        return self.attributes[name].value if name in self.attributes else default

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def fact(self, index: int) -> Fact:
        return (self.inputs[index] if index < len(self.inputs) else None) or UNKNOWN

    def shape(self, index: int = 0) -> Shape:
        shape = self.fact(index).shape
        if shape is None:
            raise NotKnownError
        return self.symbols.resolve_all(shape)

    def entries(self, index: int) -> Entries:
        """The entries of a short vector, of which only the length need be known."""
        entries = self.fact(index).entries
        if entries is not None:
            return tuple(None if entry is None else self.symbols.resolve(entry) for entry in entries)
        shape = self.shape(index)
        length = shape[0] if shape else 1
        if len(shape) > 1 or not isinstance(length, int) or length > 2 * MAX_RANK:
            raise NotKnownError
        return (None,) * length

    def ints(self, name: str, index: int) -> list[int] | None:
        """A list that is an attribute in older opsets and an input in newer ones. None if absent."""
        if name in self.attributes:
            return list(self.attr(name))
        if not self.has(index):
            return None
        entries = self.entries(index)
        known = [entry for entry in entries if isinstance(entry, int)]
        if len(known) != len(entries):
            raise NotKnownError
        return known

    def floats(self, index: int) -> list[float] | None:
        """The numbers in a stored input. None if it is absent or unknown."""
        array = self.stored(index)
        return None if array is None else [float(number) for number in array.flat]

    def require_equal(self, a: Size, b: Size) -> None:
        """The node fails unless a = b. That tells of the whole graph only if the node is sure to run."""
        if self.always_runs:
            self.symbols.equate(a, b)

    def unknown(self, rank: int) -> Shape:
        return tuple(self.symbols.fresh() for _ in range(rank))

    def broadcast(self, shapes: Iterable[Shape]) -> Shape:
        result: Shape = ()
        for shape in shapes:
            rank = max(len(result), len(shape))
            pairs = zip(pad(result, rank), pad(shape, rank), strict=True)
            result = tuple(self.symbols.broadcast(a, b) for a, b in pairs)
        return result


def pad(shape: Shape, rank: int) -> Shape:
    """`shape` with leading ones up to `rank`, as broadcasting sees it."""
    return (1,) * (rank - len(shape)) + shape


Rule = Callable[[Call], Fact | list[Fact]]
RULES: dict[str, Rule] = {}


def rule(ops: str) -> Callable[[Rule], Rule]:
    """Registers the shape rule of the ops named in `ops`. Outside the standard domain a name is `domain.Op`."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops.split(), function))
        return function

    return register


def contrib(ops: str) -> str:
    """The names of onnxruntime's own ops, for `rule`."""
    return "".join(f" com.microsoft.{op}" for op in ops.split())
