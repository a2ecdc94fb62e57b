"""Reads a node of the matrix product family."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import onnx_ir as ir

from ortnorm._graph import tensor_dims
from ortnorm.lowering.common import Call, Typing, input_types, read_call, refuse
from ortnorm.lowering.ops.norm import data_rank

_LIKE_X = ("skip", "skip_bias", "residual")
_RANKS = {"W": 2, "W2": 2, "W3": 2, "B": 1, "B2": 1, "B3": 1, "scale": 1, "bias": 1}


def describe(node: ir.Node, op: str, opset: int, typing: Typing) -> Call:
    """The rank is Sum's. A norm adds the setting `has_full_parameters`: whether a standard norm node can do."""
    call = read_call(node, op, input_types(node, typing, (ir.DataType.FLOAT, ir.DataType.FLOAT16)))
    call = dataclasses.replace(call, rank=data_rank(node, call, typing))
    inputs = {name: value for name, value in zip(call.input_names, node.inputs, strict=True) if value is not None}
    _check_slots(node, call)
    for name, dtype in zip(call.input_names, call.dtypes, strict=True):
        if name in _LIKE_X and dtype not in (None, call.dtypes[0]):
            refuse(node, f"input {name} must have the type of X")
    _check_ranks(node, call, inputs, typing)
    if op == "MatMul":
        return call
    # Older runtimes refuse a standard norm over one element. Without a scale, one is made with X's last size.
    is_full = _depth(call, inputs["W"]) > 1 and ("scale" in inputs or not inputs.keys() & {"skip", "skip_bias"})
    return call.having(has_full_parameters=is_full)


def _check_slots(node: ir.Node, call: Call) -> None:
    for index in "23":
        if call.has(f"B{index}") and not call.has(f"W{index}"):
            refuse(node, f"it has B{index} but no W{index}")
        if call.wants(f"Y{index}") and not call.has(f"W{index}"):
            refuse(node, f"Y{index} is wanted; that needs W{index}")
    if call["gate"] == "sibling" and not call.has("W2"):
        refuse(node, "gate is sibling; that needs W2")
    if call["gate"] == "sibling" and call.wants("Y2"):
        refuse(node, "gate is sibling; there is then no Y2")
    if call["x_channels_first"] and (call.has("skip") or call.has("skip_bias")):
        refuse(node, "x_channels_first is 1; there is then no skip or skip_bias")
    if call["x_channels_first"] and (call.wants("Sum") or call.wants("Normalized")):
        refuse(node, "x_channels_first is 1; there is then no Sum or Normalized")


def _check_ranks(node: ir.Node, call: Call, inputs: Mapping[str, ir.Value], typing: Typing) -> None:
    moves_channels = call["x_channels_first"] or call["y_channels_first"]
    if call.rank is None and moves_channels:
        refuse(node, "channels come first, but the rank of X is unknown; give it a value_info")
    least = 3 if moves_channels else 1
    if call.rank is not None and call.rank < least:
        refuse(node, f"X has rank {call.rank}; it must be at least {least}")
    most = {"output_scale": 1, "residual": call.rank}
    for name, value in inputs.items():
        if (rank := typing.rank(value)) is None:
            continue
        if rank != _RANKS.get(name, rank):
            refuse(node, f"{name} has rank {rank}; it must be {_RANKS[name]}")
        if (limit := most.get(name)) is not None and rank > limit:
            refuse(node, f"{name} has rank {rank}; it must be at most {limit}")


def _depth(call: Call, weights: ir.Value) -> int:
    """K, or 0 if it is not static."""
    stored = None if weights.is_graph_input() else weights.const_value
    sizes = tuple(weights.shape or ()) if stored is None else tensor_dims(stored)
    depth = sizes[call["transposed"]] if len(sizes) == 2 else None
    return depth if isinstance(depth, int) else 0
