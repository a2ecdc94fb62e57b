"""Arrange q, k and v, multiply, scale, mask, take the softmax, multiply. The arithmetic is float32."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from ortnorm.lowering.common import Call, T, Writer
from ortnorm.lowering.ops.softmax import softmax_along


def attention(w: Writer[T], call: Call, inputs: Mapping[str, T]) -> dict[str, T]:
    assert call.rank is not None

    def wide(name: str) -> T:
        return w.cast(inputs[name], ir.DataType.FLOAT)

    q, k, v = (w.cast(_operand(w, call, name, inputs[name.upper()]), ir.DataType.FLOAT) for name in "qkv")
    scores = w.matmul(q, k)
    if call["scale"] != 1:
        scores = w.op("Mul", scores, w.scalar(call["scale"], scores))
    if "bias" in inputs:
        scores = w.op("Add", scores, wide("bias"))
    if "condition" in inputs:
        fill = w.squeeze(wide("fill"), call["fill_dropped"])
        scores = w.op("Where", inputs["condition"], *((fill, scores) if call["fill_where"] else (scores, fill)))
    if "mask" in inputs:
        scores = w.op("Add", scores, wide("mask"))
    weights = softmax_along(w, scores, call.rank - 1, is_last=True)
    if call["nan_to_zero"]:
        weights = w.op("Where", w.op("IsNaN", weights), w.scalar(0, weights), weights)
    return {"Y": w.cast(_ordered(w, w.matmul(weights, v), call["y_axes"]), w.dtype(inputs["Q"]))}


def _operand(w: Writer[T], call: Call, name: str, x: T) -> T:
    """q, k transposed, or v."""
    if cut := call[f"{name}_slice"]:
        x = w.slice_axis(x, *cut)
    axes = list(call[f"{name}_axes"])
    if name == "k":
        axes[-2:] = axes[-1], axes[-2]
    x = _ordered(w, w.squeeze(x, call[f"{name}_dropped"]), [sorted(axes).index(axis) for axis in axes])
    repeats = call.get(f"{name}_repeats", 1)
    return x if repeats == 1 else w.repeat_matrices(x, len(axes), repeats)


def _ordered(w: Writer[T], x: T, order: Sequence[int]) -> T:
    return x if list(order) == sorted(order) else w.transpose(x, order)
