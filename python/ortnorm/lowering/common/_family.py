"""What lowering needs to know of a family of ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import onnx_ir as ir

from ortnorm.lowering.common._call import Call, Typing
from ortnorm.lowering.common._writer import T, Writer


class Decomposition(Protocol):
    def __call__(self, w: Writer[T], call: Call, inputs: Mapping[str, T]) -> dict[str, T]:
        """The outputs by name, from the inputs that are present, by name."""


class Family(NamedTuple):
    ops: tuple[str, ...]
    describe: Callable[[ir.Node, str, int, Typing], Call]
    """Validates a node, given the op of ours that it is or stands for, and the standard opset."""
    decompose: Decomposition
    standard: Mapping[str, str]
    """The standard ops whose slots and attributes are a prefix of one of `ops`."""
