"""Add, normalize, multiply, activate, gate, scale, add. The steps are in float16 only if every input is."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from ortnorm._ops import OPS
from ortnorm.lowering.common import Call, T, Writer, activate_natively
from ortnorm.lowering.ops.norm import joined_sum, norm


def matmul(w: Writer[T], call: Call, inputs: Mapping[str, T]) -> dict[str, T]:
    work = ir.DataType.FLOAT if ir.DataType.FLOAT in call.dtypes else ir.DataType.FLOAT16
    axes = range(call.rank or 0)  # The rank is known wherever channels come first.
    if call["x_channels_first"]:
        inputs = {**inputs, "X": w.transpose(inputs["X"], [0, *axes[2:], 1])}
    results = {} if call.op == "MatMul" else _normalized(w, call, inputs, work)
    x = results["Normalized"] if results else w.cast(inputs["X"], work)

    def projected(index: str) -> T:
        weights, bias = w.cast(inputs[f"W{index}"], work), inputs.get(f"B{index}")
        return w.linear(x, call.rank, weights, None if bias is None else w.cast(bias, work), bool(call["transposed"]))

    y, factor = projected(""), None
    if call["gate"] == "sibling":
        factor = projected("2")
    elif call["gate"] != "none":
        halves = w.halves(y, -1 if call.rank is None else call.rank - 1)
        y, factor = halves if call["gate"] == "first_half" else halves[::-1]
    y = activate_natively(w, y, call["activation"], call["alpha"])
    for operand in (factor, inputs.get("output_scale")):
        if operand is not None:
            y = w.op("Mul", y, w.cast(operand, work))
    if call["y_channels_first"]:
        y = w.transpose(y, [0, axes[-1], *axes[1:-1]])
    if "residual" in inputs:
        y = w.op("Add", y, w.cast(inputs["residual"], work))
    results |= {"Y": y} | {f"Y{index}": projected(index) for index in "23" if call.wants(f"Y{index}")}
    return {name: w.cast(value, w.dtype(inputs["X"])) for name, value in results.items() if call.wants(name)}


def _normalized(w: Writer[T], call: Call, inputs: Mapping[str, T], work: ir.DataType) -> dict[str, T]:
    """Normalized, of type `work`, and Sum, by the norm op that this one holds."""
    results: dict[str, T] = {}
    given = {name: w.cast(inputs[name], work) for name in ("scale", "bias") if name in inputs}
    if w.dtype(inputs["X"]) == work:
        given |= {name: inputs[name] for name in ("X", "skip", "skip_bias") if name in inputs}
    else:  # Sum is rounded to X's type, but Normalized is not.
        results["Sum"] = joined_sum(w, call, inputs)
        given["X"] = w.cast(results["Sum"], work)
    op = call.op.removesuffix("MatMul")
    listed = [given.get(name) for name in OPS[op].inputs]
    inner = Call(
        op,
        tuple(None if value is None else work for value in listed),
        tuple(name == "Y" or (name == "Sum" and call.wants(name) and not results) for name in OPS[op].outputs),
        tuple({**OPS[op].attributes, "epsilon": call["epsilon"]}.items()),
        call.rank,
        call.origin,
    )
    described = inner.having(axis_count=0, has_full_parameters=call["has_full_parameters"])
    outputs = w.own_node(inner, listed) or norm(w, described, given)
    return {**outputs, **results, "Normalized": outputs["Y"]}
