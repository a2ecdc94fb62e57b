"""Spells decompositions as standard ONNX nodes of one opset, 7 or later."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortnorm._ops import DOMAIN
from ortnorm.lowering.common import Call, Window

_END = np.iinfo(np.int64).max
_PREDICATES = ("Less", "And", "Not", "IsNaN")


class OnnxWriter:
    """A `Writer` that collects unnamed nodes in `nodes`. It relies on no size, so one result serves every shape.

    It writes primitives alone. With `keep_ours`, a norm within a larger op stays one of our nodes. With
    `sees_the_model`, the inputs are the model's own values and not a function's, so their shapes and producers count.
    """

    def __init__(
        self,
        opset: int,
        inputs: Mapping[ir.Value, ir.DataType],
        *,
        sees_the_model: bool = False,
        keep_ours: bool = False,
    ) -> None:
        self.nodes: list[ir.Node] = []
        self.sees_the_model = sees_the_model
        self._opset = opset
        self._keep_ours = keep_ours
        self._inputs = inputs
        self._dtypes = dict(inputs)
        self._constants: dict[tuple[ir.DataType, tuple[int, ...], bytes], ir.Value] = {}

    def dtype(self, x: ir.Value) -> ir.DataType:
        return self._dtypes[x]

    def scalar(self, value: float, like: ir.Value) -> ir.Value:
        return self.constant(value, self.dtype(like))

    def constant(self, value: float | Sequence[int], dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        return self._stored(np.array(value, dtype.numpy()), dtype)

    def filled(self, value: float, sizes: Sequence[int], dtype: ir.DataType) -> ir.Value:
        return self._stored(np.full(sizes, value, dtype.numpy()), dtype)

    def _stored(self, array: np.ndarray[Any, Any], dtype: ir.DataType) -> ir.Value:
        key = (dtype, array.shape, array.tobytes())
        if key not in self._constants:
            stored = ir.DataType.DOUBLE if self._opset < 9 and dtype.is_integer() else dtype  # Constant-1: floats
            tensor = ir.tensor(array.astype(stored.numpy()))
            self._constants[key] = self.cast(self._node("Constant", [], stored, value=tensor), dtype)
        return self._constants[key]

    def cast(self, x: ir.Value, dtype: ir.DataType) -> ir.Value:
        return x if self.dtype(x) == dtype else self._node("Cast", [x], dtype, to=int(dtype))

    def cast_anyway(self, x: ir.Value) -> ir.Value:
        """A Cast to the type that x has."""
        return self._node("Cast", [x], to=int(self.dtype(x)))

    def op(self, name: str, *operands: ir.Value) -> ir.Value:
        if name == "Where":
            return self._node(name, operands, self.dtype(operands[1]))
        return self._node(name, operands, ir.DataType.BOOL if name in _PREDICATES else None)

    def at_least(self, x: ir.Value, floor: float) -> ir.Value:
        if self._opset >= 8:
            return self.op("Max", x, self.scalar(floor, x))
        below = self.op("Relu", self.op("Sub", self.scalar(floor, x), x))  # Max does not broadcast.
        return self.op("Add", x, below)

    def has_erf(self, dtype: ir.DataType) -> bool:
        return self._opset >= 9 and dtype == ir.DataType.FLOAT  # onnxruntime has no float64 Erf

    def concat(self, parts: Sequence[ir.Value], axis: int) -> ir.Value:
        return self._node("Concat", parts, axis=axis)

    def shape(self, x: ir.Value, start: int = 0, end: int | None = None) -> ir.Value:
        if self._opset >= 15:
            return self._node("Shape", [x], ir.DataType.INT64, start=start or None, end=end)
        return self._cut(self._node("Shape", [x], ir.DataType.INT64), start, end)

    def end(self, x: ir.Value, axes: Sequence[int], last: bool) -> ir.Value:
        start, end = (-1, _END) if last else (0, 1)
        return self._slice_data(x, [start] * len(axes), [end] * len(axes), axes) if axes else x

    def slice_axis(self, x: ir.Value, axis: int, start: int, end: int) -> ir.Value:
        return self._slice_data(x, [start], [end], [axis])

    def _slice_data(self, x: ir.Value, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int]) -> ir.Value:
        if self._opset != 10:
            return self._slice(x, starts, ends, axes)
        # Slice-10's shape inference leaves a sliced axis its name, and onnxruntime shares buffers by those names.
        # It infers nothing from bounds that are computed, so they are made to depend on x.
        size = self._node("Size", [x], ir.DataType.INT64)
        computed = self.op("Add", self.constant(starts), self.op("Sub", size, size))
        return self.op("Slice", x, computed, self.constant(ends), self.constant(axes))

    def fill_empty(self, x: ir.Value, rank: int, axes: Sequence[int]) -> ir.Value:
        pads = [0] * rank + [int(axis in axes) for axis in range(rank)]
        return self.end(self._pad(x, pads), axes, last=False)

    def mean(self, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        return self._along("ReduceMean", x, axes, input_since=18)

    def sum(self, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        return self._along("ReduceSum", x, axes, input_since=13)

    def largest(self, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        return self._along("ReduceMax", x, axes, input_since=18)

    def count(self, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        if not axes:
            return self.scalar(1, x)
        sizes = self._node("Gather", [self.shape(x), self.constant(axes)])
        return self.cast(self._node("ReduceProd", [sizes], keepdims=0), self.dtype(x))

    def halves(self, x: ir.Value, axis: int) -> tuple[ir.Value, ir.Value]:
        node = ir.node("Split", [x], {"axis": axis, "num_outputs": 2 if self._opset >= 18 else None}, num_outputs=2)
        self.nodes.append(node)
        self._dtypes.update(dict.fromkeys(node.outputs, self.dtype(x)))
        return node.outputs[0], node.outputs[1]

    def dequantize(self, x: ir.Value, scale: ir.Value, zero_point: ir.Value) -> ir.Value:
        return self._node("DequantizeLinear", [x, scale, zero_point], ir.DataType.FLOAT)

    def quantize(self, x: ir.Value, scale: ir.Value, zero_point: ir.Value) -> ir.Value:
        return self._node("QuantizeLinear", [x, scale, zero_point], self.dtype(zero_point))

    def unsqueeze(self, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        return self._along("Unsqueeze", x, axes, input_since=13)

    def squeeze(self, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        return self._along("Squeeze", x, axes, input_since=13)

    # Reshape reads 0 as "keep this size" and cannot solve -1 for an empty tensor. So these two reshape between
    # [..., 1, C, ...] and [..., G, C/G, ...], where every other size keeps its place.

    def split_axis(self, x: ir.Value, rank: int, axis: int, groups: int) -> ir.Value:
        size = self.op("Div", self.shape(x, axis, axis + 1), self.constant([groups]))
        return self._reshape_pair(self.unsqueeze(x, [axis]), rank, axis, groups, size)

    def merge_axes(self, x: ir.Value, rank: int, axis: int, like: ir.Value) -> ir.Value:
        merged = self._reshape_pair(x, rank, axis, 1, self.shape(like, axis, axis + 1))
        # Not Squeeze: onnxruntime would make one Reshape of the two, to a declared shape that may be stale.
        return self._node("Gather", [merged, self.constant(0)], axis=axis)

    def _reshape_pair(self, x: ir.Value, rank: int, axis: int, outer: int, inner: ir.Value) -> ir.Value:
        # Not Concat: onnxruntime would replace its one computed size by -1.
        fixed = self.constant([outer * (i == axis) for i in range(rank + 1)])
        computed = self.op("Mul", inner, self.constant([int(i == axis + 1) for i in range(rank + 1)]))
        return self.op("Reshape", x, self.op("Add", fixed, computed))

    def collapse(self, x: ir.Value, first: int, second: int | None) -> ir.Value:
        padded = (self.concat([run, self.constant([1])], 0) for run in self._runs(x, first, second))
        return self._reshape(x, self.concat([self.op("ReduceProd", run) for run in padded], 0))

    def restore(self, x: ir.Value, like: ir.Value, reduced: tuple[int, int | None] | None = None) -> ir.Value:
        if reduced is None:
            return self._reshape(x, self.shape(like))
        before, middle, after = self._runs(like, *reduced)
        return self._reshape(x, self.concat([before, self._fill(middle, self.constant(1)), after], 0))

    def native(self, call: Call, x: ir.Value, inputs: Mapping[str, ir.Value]) -> ir.Value | None:
        return None

    def native_activation(self, x: ir.Value, activation: str, alpha: float) -> ir.Value | None:
        if activation == "leaky_relu":
            return self._node("LeakyRelu", [x], alpha=alpha)
        if activation == "relu6":
            bounds = [self.scalar(bound, x) for bound in (0, 6) if self._opset >= 11]
            return self.op("Clip", x, *bounds) if bounds else self._node("Clip", [x], min=0.0, max=6.0)
        if activation == "hard_sigmoid":
            return self._node("HardSigmoid", [x], alpha=alpha)
        if activation == "hard_swish" and self._opset >= 14:
            return self.op("HardSwish", x)
        if activation == "hard_swish":
            return self.op("Mul", x, self._node("HardSigmoid", [x], alpha=1 / 6))
        return self.op(activation.title(), x) if activation in ("relu", "sigmoid") else None

    def native_softmax(self, x: ir.Value, axis: int, is_last: bool) -> ir.Value | None:
        """Before opset 13, Softmax takes all the axes from `axis` on."""
        return self._node("Softmax", [x], axis=axis) if self._opset >= 13 or is_last else None

    def own_node(self, call: Call, inputs: Sequence[ir.Value | None]) -> dict[str, ir.Value] | None:
        if not self._keep_ours:
            return None
        wanted = [name for name in call.output_names if call.wants(name)]
        slots = call.output_names[: call.output_names.index(wanted[-1]) + 1]
        dtype = next(filter(None, call.dtypes))
        outputs = [ir.Value(type=ir.TensorType(dtype)) if name in wanted else ir.Value(name="") for name in slots]
        last = max(index for index, value in enumerate(inputs) if value is not None)
        attributes = ir.convenience.convert_attributes(dict(call.settings))
        self.nodes.append(ir.Node(DOMAIN, call.op, inputs[: last + 1], attributes, outputs=outputs))
        if call.origin is not None:
            call.origin.note(self.nodes[-1].metadata_props)
        self._dtypes.update(dict.fromkeys(outputs, dtype))
        return dict(zip(slots, outputs, strict=True))

    def repeat(self, x: ir.Value, factors: Sequence[int]) -> ir.Value:
        scales = [1, 1, *factors]
        if self._opset < 9:
            return self._node("Upsample", [x], scales=[float(scale) for scale in scales])
        vector = self.constant(scales, ir.DataType.FLOAT)
        if self._opset < 11:
            return self.op("Upsample" if self._opset == 9 else "Resize", x, vector)
        region = self.constant([], ir.DataType.FLOAT)  # Required before opset 13.
        return self._node(
            "Resize", [x, region, vector], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )

    def pad(self, x: ir.Value, pads: Sequence[int], mode: str) -> ir.Value:
        starts, ends = pads[: len(pads) // 2], pads[len(pads) // 2 :]
        if mode != "wrap" or self._opset >= 19:
            return self._pad(x, [0, 0, *starts, 0, 0, *ends], mode)
        # Pad has no wrap before opset 19. An axis that is shorter than its padding goes round several times.
        for axis, (start, end) in enumerate(zip(starts, ends, strict=True), 2):
            pieces = [x]
            if start:
                tiled = self.concat([self._slice(x, [-start], [_END], [axis])] * start, axis)
                pieces.insert(0, self._slice(tiled, [-start], [_END], [axis]))
            if end:
                tiled = self.concat([self._slice(x, [0], [end], [axis])] * end, axis)
                pieces.append(self._slice(tiled, [0], [end], [axis]))
            x = self.concat(pieces, axis) if start or end else x
        return x

    def convolve(self, x: ir.Value, weights: ir.Value, bias: ir.Value | None, window: Window) -> ir.Value:
        lists = {"strides": window.strides, "dilations": window.dilations, "pads": window.pads}
        if window.transposed:
            lists["output_padding"] = window.output_padding
        operands = [x, weights] if bias is None else [x, weights, bias]
        attributes: dict[str, Any] = {name: list(values) for name, values in lists.items() if values}
        attributes["group"] = window.groups if window.groups > 1 else None
        return self._node("ConvTranspose" if window.transposed else "Conv", operands, **attributes)

    def transpose(self, x: ir.Value, order: Sequence[int]) -> ir.Value:
        return self._node("Transpose", [x], perm=list(order))

    def repeat_matrices(self, x: ir.Value, rank: int, count: int) -> ir.Value:
        """[..., H, R, C] is tiled to [..., H, count * R, C], which has the order of [..., H * count, R, C]."""
        tiles, factors = ([count if axis == rank - back else 1 for axis in range(rank)] for back in (2, 3))
        sizes = self.op("Mul", self.shape(x), self.constant(factors))
        return self.op("Reshape", self.op("Tile", x, self.constant(tiles)), sizes)

    def linear(
        self, x: ir.Value, rank: int | None, weights: ir.Value, bias: ir.Value | None, transposed: bool
    ) -> ir.Value:
        if transposed and rank == 2 and (bias is not None or self._opset >= 11):  # This spares a copy of the weights.
            return self._node("Gemm", [x, weights] if bias is None else [x, weights, bias], transB=1)
        y = self.matmul(x, self.transpose(weights, [1, 0]) if transposed else weights)
        return y if bias is None else self.op("Add", y, bias)

    def matmul(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.op("MatMul", a, b)

    def _pad(self, x: ir.Value, pads: list[int], mode: str | None = None) -> ir.Value:
        if self._opset < 11:
            return self._node("Pad", [x], pads=pads, mode=mode)
        return self._node("Pad", [x, self.constant(pads)], mode=mode)

    def _runs(self, x: ir.Value, first: int, second: int | None) -> tuple[ir.Value, ir.Value, ir.Value]:
        sizes = self.shape(x)
        rest = self._cut(sizes, first, None)
        after = self._cut(rest, 0, 0) if second is None else self._cut(rest, second, None)
        return self._cut(sizes, 0, first), self._cut(rest, 0, second), after

    def _reshape(self, x: ir.Value, shape: ir.Value) -> ir.Value:
        """Reshape in which 0 means 0."""
        if self._opset >= 14:
            return self._node("Reshape", [x, shape], allowzero=1)
        if self._opset >= 8:  # give an empty tensor the shape [0, ..., 0], so that every size kept is 0
            filled = self.cast(
                self.cast(self._node("Size", [x], ir.DataType.INT64), ir.DataType.BOOL), ir.DataType.INT64
            )
            x = self.op("Expand", self.op("Reshape", x, self.constant([-1])), self._fill(shape, filled))
        return self.op("Reshape", x, shape)

    def _fill(self, vector: ir.Value, value: ir.Value) -> ir.Value:
        return self.op("Add", self.op("Sub", vector, vector), value)

    def _cut(self, vector: ir.Value, start: int, end: int | None) -> ir.Value:
        if start == 0 and end is None:
            return vector
        return self._slice(vector, [start], [_END if end is None else end], [0])

    def _slice(self, x: ir.Value, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int]) -> ir.Value:
        if self._opset < 10:
            return self._node("Slice", [x], starts=list(starts), ends=list(ends), axes=list(axes))
        return self.op("Slice", x, self.constant(starts), self.constant(ends), self.constant(axes))

    def _along(self, op_type: str, x: ir.Value, axes: Sequence[int], input_since: int) -> ir.Value:
        if not axes:
            return x
        if self._opset < input_since:
            return self._node(op_type, [x], axes=list(axes))
        return self.op(op_type, x, self.constant(axes))

    def _node(
        self, op_type: str, inputs: Sequence[ir.Value], dtype: ir.DataType | None = None, **attributes: Any
    ) -> ir.Value:
        """The result has the first input's type unless `dtype` is given. Attributes that are None are left out."""
        node = ir.Node("", op_type, inputs, ir.convenience.convert_attributes(attributes))
        self.nodes.append(node)
        self._dtypes[node.outputs[0]] = dtype or self.dtype(inputs[0])
        return node.outputs[0]

    def fresh(self, results: Sequence[ir.Value | None]) -> list[ir.Value | None]:
        """The results as distinct values that this writer made, so that each can take an output's name."""
        distinct: list[ir.Value | None] = []
        for value in results:
            reused = value is not None and (value in self._inputs or value in distinct)
            distinct.append(self.op("Identity", value) if value is not None and reused else value)
        return distinct
