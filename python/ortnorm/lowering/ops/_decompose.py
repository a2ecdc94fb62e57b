"""The one decomposition of each operator, for any writer."""

from __future__ import annotations

from collections.abc import Sequence

from ortnorm.lowering.common import Call, T, Writer
from ortnorm.lowering.ops.norm import norm
from ortnorm.lowering.ops.pow import power


def decompose(w: Writer[T], call: Call, inputs: Sequence[T | None]) -> list[T | None]:
    """One result per output slot of the call; None where it is not wanted."""
    given = {name: value for name, value in zip(call.input_names, inputs, strict=True) if value is not None}
    if call.op == "Shape":
        return [w.shape(given["data"], call.start, call.end)]
    if call.op == "Pow":
        return [power(w, given["X"], given["Y"], call.exponent_bits)]
    results = norm(w, call, given)
    return [results[name] if call.wants(name) else None for name in call.output_names]
