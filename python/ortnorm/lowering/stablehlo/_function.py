"""The body of a StableHLO function: its values, their sizes, and the lines that compute them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from ortnorm.lowering.stablehlo import _mlir

NEEDS_STATIC = "needs static sizes; give the shapes with --shape"


class UnsupportedError(Exception):
    """A node cannot be converted. The message says why."""


@dataclass(eq=False)
class Dynamic:
    """A size known only at run time. Two axes are known to be equal when they hold the same object."""

    source: tuple[Tensor, int] | None = None  # the first tensor and axis that had it
    value: Tensor | None = None  # as an int64 vector of length 1, once computed


Size = int | Dynamic


@dataclass(eq=False)
class Tensor:
    """A value in the function. A constant gets its name, and its line, when it is first used."""

    dtype: ir.DataType
    sizes: tuple[Size, ...] | None
    name: str | None = None
    constant: npt.NDArray[Any] | None = None

    @property
    def shape(self) -> tuple[Size, ...]:
        if self.sizes is None:
            raise UnsupportedError("needs the rank of its inputs; give the shapes with --shape")
        return self.sizes

    @property
    def type(self) -> str:
        return _mlir.tensor_type(self.dtype, self.sizes)


def is_static(sizes: Sequence[Size]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def static(size: Size) -> int:
    if not isinstance(size, int):
        raise UnsupportedError(NEEDS_STATIC)
    return size


def constant(value: Any, dtype: ir.DataType = ir.DataType.INT64) -> Tensor:
    with np.errstate(over="ignore"):
        array = np.asarray(value, dtype.numpy())
    return Tensor(dtype, array.shape, constant=array)


class Function:
    """Lines are only ever appended, and all are in one block, so a value can be used wherever it is known."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.arguments: list[Tensor] = []

    def argument(self, tensor: Tensor) -> Tensor:
        self.arguments.append(tensor)
        return self._define(tensor, f"%arg{len(self.arguments) - 1}")

    def use(self, tensor: Tensor) -> str:
        if tensor.name is None:
            assert tensor.constant is not None
            tensor.name = f"%{len(self.lines)}"
            self.lines.append(f"{tensor.name} = stablehlo.constant {_mlir.dense(tensor.constant, tensor.dtype)}")
        return tensor.name

    def emit(
        self, op: str, operands: Sequence[Tensor], dtype: ir.DataType, sizes: Sequence[Size], **attributes: object
    ) -> Tensor:
        """One operation in MLIR's generic form, which is the same in every StableHLO release."""
        result = Tensor(dtype, tuple(sizes))
        self.emit_many(op, operands, [result], attributes)
        return result

    def emit_many(
        self,
        op: str,
        operands: Sequence[Tensor],
        results: Sequence[Tensor],
        attributes: dict[str, object],
        region: str = "",
    ) -> None:
        names = ", ".join([self.use(operand) for operand in operands])
        stem = f"%{len(self.lines)}"
        for i, result in enumerate(results):
            self._define(result, stem if len(results) == 1 else f"{stem}_{i}".replace("%", "%r"))
        assigned = ", ".join(map(self.use, results)) + " = " if results else ""
        listed = ", ".join(f"{name} = {value}" for name, value in attributes.items())
        signature = " -> ".join(f"({', '.join(tensor.type for tensor in side)})" for side in (operands, results))
        self.lines.append(
            f'{assigned}"stablehlo.{op}"({names}){region}{f" {{{listed}}}" if listed else ""} : {signature}'
        )

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        """The sizes as an int64 tensor."""
        if is_static(sizes):
            return constant(sizes)
        parts = [self._size(size) for size in sizes]
        if len(parts) == 1:
            return parts[0]
        return self.emit("concatenate", parts, ir.DataType.INT64, [len(parts)], dimension="0 : i64")

    def _size(self, size: Size) -> Tensor:
        if isinstance(size, int):
            return constant([size])
        if size.value is None:
            if size.source is None:
                raise UnsupportedError(NEEDS_STATIC)
            tensor, axis = size.source
            narrow = self.emit("get_dimension_size", [tensor], ir.DataType.INT32, [], dimension=f"{axis} : i64")
            wide = self.emit("convert", [narrow], ir.DataType.INT64, [])
            size.value = self.emit("reshape", [wide], ir.DataType.INT64, [1])
        return size.value

    def _define(self, tensor: Tensor, name: str) -> Tensor:
        tensor.name = name
        for axis, size in enumerate(tensor.sizes or ()):
            if isinstance(size, Dynamic) and size.source is None and tensor.type != _mlir.TOKEN:
                size.source = (tensor, axis)
        return tensor
