"""Reads a node of the convolution family."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

import onnx_ir as ir

from ortnorm._ops import OPS
from ortnorm.lowering.common import Call, Typing, input_types, read_call, refuse

# Each list's default entry, and how many entries it has for each spatial axis.
_LISTS = {"pads": (0, 2), "strides": (1, 1), "dilations": (1, 1), "upsample": (1, 1), "output_padding": (0, 1)}
_LIKE_X = ("W", "B", "embedding", "residual", "skip", "skip_bias")


def describe(node: ir.Node, op: str, opset: int, typing: Typing) -> Call:
    call = read_call(node, op, input_types(node, typing))
    types = dict(zip(call.input_names, call.dtypes, strict=True))
    if types["X_0"] not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
        refuse(node, "X must be float32 or float16")
    for name, dtype in types.items():
        if dtype != types["X_0"] and (name.startswith("X_") or (name in _LIKE_X and dtype is not None)):
            refuse(node, f"input {name} must have the type of X")
    return with_rank(node, call, typing, ("W", "X_0"))


def with_rank(node: ir.Node, call: Call, typing: Typing, like_data: Collection[str]) -> Call:
    """Where the rank is known, every list gets its full length. The inputs `like_data` have that rank."""
    lists = {name: each for name, each in _LISTS.items() if name in OPS[call.op].attributes}
    inputs = zip(call.input_names, node.inputs, strict=True)
    ranks = [typing.rank(value) for name, value in inputs if name in like_data and value is not None]
    ranks += [2 + len(call[name]) // count for name, (_, count) in lists.items() if call[name]]
    rank = next((rank for rank in ranks if rank is not None), None)
    if rank is None:
        return call
    if not 3 <= rank <= 5:
        refuse(node, f"the data has rank {rank}; it must be 3 to 5")
    for name, (default, count) in lists.items():
        length = count * (rank - 2)
        if call[name] and len(call[name]) != length:
            refuse(node, f"{name} has {len(call[name])} entries; data of rank {rank} needs {length}")
        call = call.having(**{name: call[name] or (default,) * length})
    return dataclasses.replace(call, rank=rank)
