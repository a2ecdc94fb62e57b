"""Reads a node of the general norms."""

from __future__ import annotations

import dataclasses

import onnx_ir as ir

from ortnorm.lowering.common import FLOATS, Call, Typing, input_types, read_call, refuse
from ortnorm.lowering.ops.epilogue import check_steps
from ortnorm.lowering.ops.norm import data_rank, has_textbook_deviation

_BYTES = frozenset((ir.DataType.INT8, ir.DataType.UINT8))
_OPSET_WITH_QUANTIZATION = 10


def describe(node: ir.Node, op: str, opset: int, typing: Typing) -> Call:
    is_quantized = op == "QuantizedNorm"
    call = read_call(node, op, input_types(node, typing, FLOATS | _BYTES if is_quantized else FLOATS))
    call = dataclasses.replace(call, rank=data_rank(node, call, typing))
    check_steps(node, call)
    if is_quantized:
        _check_quantized(node, call, opset)
    if call.has("mean") != call.has("var"):
        refuse(node, "it has one of mean and var; both or neither are needed")
    if call.has("mean") and (call["sets"] != "batch" or not has_textbook_deviation(call)):
        refuse(node, "mean and var are given; that needs sets to be batch, and the default deviation")
    if call.has("input_slope") and call["input_activation"] != "none":
        refuse(node, "it has an input_slope and an input_activation; at most one is allowed")
    if call.wants("Sum") and (call.has("input_slope") or call["input_activation"] != "none"):
        refuse(node, "Sum is wanted; that needs X to have no activation")
    if call.rank is not None:
        _check_rank(node, call, call.rank)
    return call


def _check_quantized(node: ir.Node, call: Call, opset: int) -> None:
    if opset < _OPSET_WITH_QUANTIZATION:
        refuse(node, f"the model's opset is {opset}; 8-bit data needs {_OPSET_WITH_QUANTIZATION} or later")
    for name, dtype in zip(call.input_names, call.dtypes, strict=True):
        if dtype is not None and (dtype in _BYTES) != (name == "X" or name.endswith("zero_point")):
            refuse(node, f"input {name} has type {dtype.name.lower()}; only X and the zero points are 8-bit")


def _check_rank(node: ir.Node, call: Call, rank: int) -> None:
    least = 1 if call.get("sets") in ("layer", "batch") else 2
    if rank < least:
        refuse(node, f"X has rank {rank}; it must be at least {least}")
    if call.get("sets") != "layer":
        return
    if not -rank <= call["axis"] < rank:
        refuse(node, f"axis is {call['axis']}; it must lie in [{-rank}, {rank - 1}]")
    if call["axis"] % rank + call["axis_count"] > rank:
        refuse(node, f"axis_count is {call['axis_count']}; X of rank {rank} has fewer axes from {call['axis']} on")
