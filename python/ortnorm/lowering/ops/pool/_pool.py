"""The mean of each plane."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import onnx_ir as ir

from ortnorm.lowering.common import Call, T, Typing, Writer, input_types, read_call, refuse


def describe(node: ir.Node, op: str, opset: int, typing: Typing) -> Call:
    call = read_call(node, op, input_types(node, typing, (ir.DataType.FLOAT, ir.DataType.FLOAT16)))
    rank = None if node.inputs[0] is None else typing.rank(node.inputs[0])
    if rank is not None and rank < 3:
        refuse(node, f"X has rank {rank}; it must be at least 3")
    return dataclasses.replace(call, rank=rank)


def pool(w: Writer[T], call: Call, inputs: Mapping[str, T]) -> dict[str, T]:
    x = w.cast(inputs["X"], ir.DataType.FLOAT)
    if call.rank is None:
        means = w.restore(w.mean(w.collapse(x, 2, None), [1]), x, (2, None))
    else:
        means = w.mean(x, range(2, call.rank))
    return {"Y": w.cast(means, w.dtype(inputs["X"]))}
