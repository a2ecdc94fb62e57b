"""Matrix products, and the arranging of their operands, in StableHLO."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ortnorm.lowering.stablehlo import _mlir
from ortnorm.lowering.stablehlo._function import Size, Tensor, UnsupportedError, is_static, static
from ortnorm.lowering.stablehlo._writer import TensorWriter


class ProductWriter(TensorWriter):
    """All of a `Writer` but convolutions."""

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return self.emit("transpose", [x], x.dtype, [x.shape[i] for i in order], permutation=_mlir.integers(order))

    def slice_axis(self, x: Tensor, axis: int, start: int, end: int) -> Tensor:
        if isinstance(size := x.shape[axis], int) and end > size:
            raise UnsupportedError(f"a slice ends at {end}, but its axis has size {size}")
        return self.slice(x, {axis: slice(start, end)})

    def repeat_matrices(self, x: Tensor, rank: int, count: int) -> Tensor:
        axis = rank - 3
        matrices = static(x.shape[axis])
        if not is_static(x.shape):
            return self.take(x, axis, [index // count for index in range(matrices * count)])
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        copies = self.broadcast(x, [*before, matrices, count, *after], [*range(axis + 1), rank - 1, rank])
        return self.reshape(copies, [*before, matrices * count, *after])

    def linear(self, x: Tensor, rank: int | None, weights: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
        columns = weights.shape[0 if transposed else 1]
        # IREE would merge several axes of rows by a dynamic reshape, but it leaves a batch as it is.
        batch = () if is_static(x.shape) else x.shape[:-2]
        weights = self.broadcast(weights, [*batch, *weights.shape])
        y = self._dot(x, weights, len(batch), len(batch) + transposed, [*x.shape[:-1], columns])
        return self.cast(y if bias is None else self.op("Add", y, self.cast(bias, y.dtype)), x.dtype)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        batch = self.broadcast_sizes(a.shape[:-2], b.shape[:-2])
        a, b = (self.broadcast(x, [*batch, *x.shape[-2:]]) for x in (a, b))
        return self.cast(self._dot(a, b, len(batch), len(batch), [*batch, a.shape[-2], b.shape[-1]]), a.dtype)

    def _dot(self, a: Tensor, b: Tensor, batch_rank: int, summed: int, sizes: Sequence[Size]) -> Tensor:
        """Sums over a's last axis and b's axis `summed`, in float32: a compiler would add float16 as it is."""
        depths = (a.shape[-1], b.shape[summed])
        if is_static(depths) and depths[0] != depths[1]:
            raise UnsupportedError(f"the summed axes of a product have sizes {depths[0]} and {depths[1]}")
        batch = list(range(batch_rank))
        numbers = (
            f"#stablehlo.dot<lhs_batching_dimensions = {batch}, rhs_batching_dimensions = {batch}, "
            f"lhs_contracting_dimensions = [{len(a.shape) - 1}], rhs_contracting_dimensions = [{summed}]>"
        )
        operands = [self.cast(x, ir.DataType.FLOAT) for x in (a, b)]
        return self.emit("dot_general", operands, ir.DataType.FLOAT, sizes, dot_dimension_numbers=numbers)
