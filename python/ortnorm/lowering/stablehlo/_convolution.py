"""Convolutions, and the repeating and padding before them, in StableHLO."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ortnorm.lowering.common import Window
from ortnorm.lowering.stablehlo import _mlir
from ortnorm.lowering.stablehlo._function import Dynamic, Size, Tensor, UnsupportedError, static
from ortnorm.lowering.stablehlo._products import ProductWriter


class HloWriter(ProductWriter):
    """The whole `Writer`."""

    def repeat(self, x: Tensor, factors: Sequence[int]) -> Tensor:
        """A sum of copies that are spread out and shifted, since a reshape would need static sizes."""
        for axis, factor in enumerate(factors, 2):
            size = x.shape[axis]
            length = size * factor if isinstance(size, int) else Dynamic()
            if factor > 1:
                copies = [
                    self._spread(x, axis, shift, factor - 1 - shift, factor - 1, length) for shift in range(factor)
                ]
                x = functools.reduce(functools.partial(self.op, "Add"), copies)
        return x

    def _spread(self, x: Tensor, axis: int, low: int, high: int, interior: int, length: Size) -> Tensor:
        def on_axis(amount: int) -> str:
            return _mlir.integers(amount * (index == axis) for index in range(len(x.shape)))

        return self.emit(
            "pad",
            [x, self.scalar(0, x)],
            x.dtype,
            [*x.shape[:axis], length, *x.shape[axis + 1 :]],
            edge_padding_low=on_axis(low),
            edge_padding_high=on_axis(high),
            interior_padding=on_axis(interior),
        )

    def pad(self, x: Tensor, pads: Sequence[int], mode: str) -> Tensor:
        for axis, (start, end) in enumerate(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True), 2):
            if start or end:
                size = static(x.shape[axis])
                sources = np.pad(np.arange(size), (start, end), mode).tolist()  # type: ignore[call-overload]
                cuts = [self.slice(x, {axis: slice(i, i + 1)}) for i in sources[:start] + sources[start + size :]]
                x = self.concat([*cuts[:start], x, *cuts[start:]], axis)
        return x

    def convolve(self, x: Tensor, weights: Tensor, bias: Tensor | None, window: Window) -> Tensor:
        count = len(window.strides)
        kernel = [static(size) for size in weights.shape[2:]]
        channels, filters = weights.shape[:2] if window.transposed else weights.shape[1::-1]
        if len(x.shape) != len(weights.shape) or (
            isinstance(x.shape[1], int) and x.shape[1] != static(channels) * window.groups
        ):
            raise UnsupportedError("its data does not have the rank or the channels of its weights")
        strides, spacing = window.strides, [1] * count
        padding = [[window.pads[axis], window.pads[axis + count]] for axis in range(count)]
        if window.transposed:  # The mirrored kernel, over data that is spread out by the stride.
            strides, spacing = spacing, list(window.strides)
            for axis, (start, end) in enumerate(padding):
                padding[axis] = [kernel[axis] - 1 - start, kernel[axis] - 1 - end + window.output_padding[axis]]
            spatial = _mlir.integers(range(2, count + 2))
            weights = self.emit("reverse", [weights], weights.dtype, weights.shape, dimensions=spatial)

        sizes: list[Size] = [x.shape[0], filters]
        for axis, size in enumerate(x.shape[2:]):
            slack = sum(padding[axis]) - (kernel[axis] - 1) * window.dilations[axis]
            if isinstance(size, int):
                sizes.append(((size - 1) * spacing[axis] + slack) // strides[axis] + 1)
            else:
                sizes.append(size if (slack, strides[axis], spacing[axis]) == (0, 1, 1) else Dynamic())
        if any(isinstance(size, int) and size < 1 for size in sizes[2:]):
            raise UnsupportedError("its padded data is smaller than its kernel")
        axes = ", ".join(map(str, range(count)))
        roles = "i, o" if window.transposed else "o, i"
        y = self.emit(
            "convolution",
            [x, weights],
            x.dtype,
            sizes,
            window_strides=_mlir.integers(strides),
            padding=f"dense<{padding}> : tensor<{count}x2xi64>",
            lhs_dilation=_mlir.integers(spacing),
            rhs_dilation=_mlir.integers(window.dilations),
            dimension_numbers=f"#stablehlo.conv<[b, f, {axes}]x[{roles}, {axes}]->[b, f, {axes}]>",
            feature_group_count=f"{window.groups} : i64",
            batch_group_count="1 : i64",
        )
        return y if bias is None else self.op("Add", y, self.broadcast(bias, sizes, [1]))
