"""Dequantize or add, activate, normalize as the textbook op of the same sets does, then the epilogue or quantize."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import onnx_ir as ir

from ortnorm.lowering.common import Call, T, Writer
from ortnorm.lowering.ops.epilogue import activated, epilogue, prelu, widened
from ortnorm.lowering.ops.norm import has_textbook_deviation, joined_sum, norm, working_type

_OPS = {"layer": "LayerNorm", "group": "GroupNorm", "instance": "InstanceNorm", "batch": "BatchNorm"}
_PARAMETERS = ("scale", "bias", "mean", "var", "mod_scale", "mod_bias")


def general_norm(w: Writer[T], call: Call, inputs: Mapping[str, T]) -> dict[str, T]:
    if call.op == "QuantizedNorm":
        x = w.dequantize(inputs["X"], inputs["x_scale"], inputs["x_zero_point"])
        y = w.cast(_normalized(w, call, x, inputs), ir.DataType.FLOAT)
        return {"Y": w.quantize(y, inputs["y_scale"], inputs["y_zero_point"])}
    total = joined_sum(w, call, inputs)
    dtype, x = w.dtype(total), total
    if "input_slope" in inputs:
        x = widened(w, call, x)
        x = w.cast(prelu(w, call, x, w.cast(inputs["input_slope"], w.dtype(x))), dtype)
    elif call["input_activation"] != "none":
        x = w.cast(activated(w, call, widened(w, call, x), call["input_activation"], call["input_alpha"]), dtype)
    if call.op == "GlobalResponseNorm":
        return {"Y": w.cast(_responded(w, call, w.cast(x, working_type(call)), inputs), dtype)}
    y = epilogue(w, call, _normalized(w, call, widened(w, call, x), inputs), inputs)
    return {"Y": w.cast(y, dtype), "Sum": total}


def _normalized(w: Writer[T], call: Call, x: T, inputs: Mapping[str, T]) -> T:
    given = {name: inputs[name] for name in _PARAMETERS if name in inputs}
    op = _OPS[call["sets"]]
    is_rms = op == "LayerNorm" and call["statistic"] == "square"
    if is_rms and has_textbook_deviation(call.having(statistic="centered")):
        op = "RMSNorm"
        given = {name: w.cast(value, w.dtype(x)) if name == "scale" else value for name, value in given.items()}
    dtypes = (w.dtype(x), *(w.dtype(given[name]) if name in given else None for name in _PARAMETERS))
    inner = dataclasses.replace(call, op=op, dtypes=dtypes, wanted=(True,))
    groups = call["num_groups"] if op == "GroupNorm" else None
    return norm(w, inner.having(training_mode="mean" not in given, num_groups=groups), {"X": x, **given})["Y"]


def _responded(w: Writer[T], call: Call, x: T, inputs: Mapping[str, T]) -> T:
    last = call["channels_last"]
    view, rank = (w.collapse(x, 1, -1 if last else 1), 3) if call.rank is None else (x, call.rank)
    channel = rank - 1 if last else 1

    def parameter(name: str) -> T:
        return w.unsqueeze(w.cast(inputs[name], w.dtype(x)), range(1, rank - channel))

    squares = w.op("Mul", view, view)
    norms = w.op("Sqrt", w.sum(squares, [axis for axis in range(1, rank) if axis != channel]))
    response = w.op("Div", norms, w.op("Add", w.mean(norms, [channel]), w.scalar(call["epsilon"], x)))
    y = w.op("Mul", view, w.op("Mul", response, parameter("scale")) if "scale" in inputs else response)
    y = w.op("Add", w.op("Add", y, parameter("bias")) if "bias" in inputs else y, view)
    return w.restore(y, x) if call.rank is None else y
