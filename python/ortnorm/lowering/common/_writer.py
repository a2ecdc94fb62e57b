"""What a decomposition may ask of a target language."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

import onnx_ir as ir

from ortnorm.lowering.common._call import Call

T = TypeVar("T")


class Window(NamedTuple):
    """The attributes of ONNX's Conv or ConvTranspose. The lists are empty where the rank is unknown."""

    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int


class Writer(Protocol[T]):
    """Appends operations on tensors of type T. Axes count from zero unless a method says otherwise."""

    def dtype(self, x: T) -> ir.DataType: ...

    def scalar(self, value: float, like: T) -> T:
        """A constant of rank 0 with the element type of `like`."""

    def cast(self, x: T, dtype: ir.DataType) -> T: ...

    def op(self, name: str, *operands: T) -> T:
        """ONNX's elementwise operator of that name, with its broadcasting."""

    def at_least(self, x: T, floor: float) -> T:
        """The larger of the two."""

    def has_erf(self, dtype: ir.DataType) -> bool:
        """Whether `op("Erf", x)` may be used."""

    def concat(self, parts: Sequence[T], axis: int) -> T:
        """`axis` may be negative."""

    def shape(self, x: T, start: int, end: int | None) -> T:
        """As Shape-15."""

    def end(self, x: T, axes: Sequence[int], last: bool) -> T:
        """The first or last element along `axes`, in an order of the writer's choice. Keeps the axes."""

    def fill_empty(self, x: T, rank: int, axes: Sequence[int]) -> T:
        """A result of `end` with size 1 on `axes`, even where there was no element to take."""

    def mean(self, x: T, axes: Sequence[int]) -> T:
        """Keeps the axes, with size 1."""

    def sum(self, x: T, axes: Sequence[int]) -> T:
        """Keeps the axes, with size 1."""

    def largest(self, x: T, axes: Sequence[int]) -> T:
        """Keeps the axes, with size 1."""

    def count(self, x: T, axes: Sequence[int]) -> T:
        """The number of elements along `axes`, as a scalar of x's type."""

    def halves(self, x: T, axis: int) -> tuple[T, T]:
        """`axis` may be negative."""

    def dequantize(self, x: T, scale: T, zero_point: T) -> T: ...

    def quantize(self, x: T, scale: T, zero_point: T) -> T: ...

    def unsqueeze(self, x: T, axes: Sequence[int]) -> T: ...

    def squeeze(self, x: T, axes: Sequence[int]) -> T: ...

    def split_axis(self, x: T, rank: int, axis: int, groups: int) -> T:
        """[..., C, ...] as [..., groups, C / groups, ...]."""

    def merge_axes(self, x: T, rank: int, axis: int, like: T) -> T:
        """Undoes `split_axis(like, rank, axis, ...)`."""

    def collapse(self, x: T, first: int, second: int | None) -> T:
        """A tensor of unknown rank as rank 3.

        Its shape is cut at `first`, and what follows at `second`, as Python slices it; each run becomes one axis.
        """

    def restore(self, x: T, like: T, reduced: tuple[int, int | None] | None = None) -> T:
        """Undoes `collapse(like, ...)`. Given its cuts as `reduced`, the middle run's sizes become 1."""

    def native(self, call: Call, x: T, inputs: Mapping[str, T]) -> T | None:
        """N * scale + bias of the sum `x` by the target's own norm, or None where it has no sound one."""

    def native_activation(self, x: T, activation: str, alpha: float) -> T | None:
        """By the target's own op, which a runtime can merge into a convolution, or None where it has none."""

    def native_softmax(self, x: T, axis: int, is_last: bool) -> T | None:
        """By the target's own op, or None where it has none for that one axis."""

    def own_node(self, call: Call, inputs: Sequence[T | None]) -> dict[str, T] | None:
        """The wanted outputs of a node of ours within a larger one, or None if it is to be decomposed."""

    def repeat(self, x: T, factors: Sequence[int]) -> T:
        """Each element so many times along each spatial axis."""

    def pad(self, x: T, pads: Sequence[int], mode: str) -> T:
        """As Pad on the spatial axes, in mode reflect, edge or wrap."""

    def convolve(self, x: T, weights: T, bias: T | None, window: Window) -> T: ...

    def transpose(self, x: T, order: Sequence[int]) -> T: ...

    def slice_axis(self, x: T, axis: int, start: int, end: int) -> T: ...

    def repeat_matrices(self, x: T, rank: int, count: int) -> T:
        """Each index of axis -3 so many times in a row."""

    def linear(self, x: T, rank: int | None, weights: T, bias: T | None, transposed: bool) -> T:
        """x W + bias, for W of shape [K, N], or [N, K] if `transposed`."""

    def matmul(self, a: T, b: T) -> T:
        """As MatMul, for operands of one rank, which is at least 2."""
