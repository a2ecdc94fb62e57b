"""Softmax along one axis, in any opset."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import onnx_ir as ir

from ortnorm.lowering.common import Call, T, Typing, Writer, input_types, read_call, refuse


def describe(node: ir.Node, op: str, opset: int, typing: Typing) -> Call:
    """Where the rank is known, the axis counts from the front."""
    call = read_call(node, op, input_types(node, typing, (ir.DataType.FLOAT, ir.DataType.FLOAT16)))
    rank = None if node.inputs[0] is None else typing.rank(node.inputs[0])
    if rank is None:
        return call
    if not -rank <= call["axis"] < rank:
        refuse(node, f"axis is {call['axis']}; data of rank {rank} has no such axis")
    return dataclasses.replace(call.having(axis=call["axis"] % rank), rank=rank)


def softmax(w: Writer[T], call: Call, inputs: Mapping[str, T]) -> dict[str, T]:
    return {"Y": softmax_along(w, inputs["X"], call["axis"], is_last=call["axis"] + 1 == call.rank)}


def softmax_along(w: Writer[T], x: T, axis: int, *, is_last: bool) -> T:
    if (native := w.native_softmax(x, axis, is_last)) is not None:
        return native
    wide, axes = w.cast(x, ir.DataType.FLOAT), [axis]
    powers = w.op("Exp", w.op("Sub", wide, w.largest(wide, axes)))
    return w.cast(w.op("Div", powers, w.sum(powers, axes)), w.dtype(x))
