"""Shape with `start` and `end`, in any opset."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from ortnorm.lowering.common import Call, T, Typing, Writer, read_call


def describe(node: ir.Node, op: str, opset: int, typing: Typing) -> Call:
    return read_call(node, op, (ir.DataType.UNDEFINED,))  # One body serves every type.


def shape(w: Writer[T], call: Call, inputs: Mapping[str, T]) -> dict[str, T]:
    return {"shape": w.shape(inputs["data"], call["start"], call["end"])}
