"""Reads an Attention node."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import onnx_ir as ir

from ortnorm.lowering.common import Call, Typing, input_types, read_call, refuse

_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BOOL)
_OPSET_WITH_WHERE = 9


def describe(node: ir.Node, op: str, opset: int, typing: Typing) -> Call:
    """The rank is that of q, k and v, and every list of axes is written out.

    Adds the settings `q_dropped`, `k_dropped`, `v_dropped` and `fill_dropped`: the axes of size 1 that an input loses.
    """
    call = read_call(node, op, input_types(node, typing, _TYPES))
    _check_types(node, call, opset)
    inputs = zip(call.input_names, node.inputs, strict=True)
    ranks = {name: typing.rank(value) for name, value in inputs if value is not None}
    rank = _common_rank(node, call, ranks)
    for name in "qkv":
        call = _with_axes(node, call, name, ranks[name.upper()], rank)
    order = call["y_axes"] or tuple(range(rank))
    if sorted(order) != list(range(rank)):
        refuse(node, f"y_axes is {list(order)}, which does not order {rank} axes")
    for name in ("bias", "condition", "mask"):
        if (ranks.get(name) or 0) > rank:
            refuse(node, f"{name} has rank {ranks[name]}; it must be at most {rank}")
    surplus = tuple(range((ranks.get("fill") or 0) - rank))
    return dataclasses.replace(call.having(y_axes=order, fill_dropped=surplus), rank=rank)


def _check_types(node: ir.Node, call: Call, opset: int) -> None:
    if call.dtypes[0] == ir.DataType.BOOL:
        refuse(node, "Q must be float32 or float16")
    for name, dtype in zip(call.input_names, call.dtypes, strict=True):
        if name == "condition" and dtype not in (None, ir.DataType.BOOL):
            refuse(node, "input condition must be bool")
        if name != "condition" and dtype not in (None, call.dtypes[0]):
            refuse(node, f"input {name} must have the type of Q")
    if call.has("condition") != call.has("fill"):
        refuse(node, "it has one of condition and fill; both or neither are needed")
    if opset < _OPSET_WITH_WHERE and (call.has("condition") or call["nan_to_zero"]):
        refuse(node, f"the model's opset is {opset}; a condition or nan_to_zero needs {_OPSET_WITH_WHERE} or later")


def _common_rank(node: ir.Node, call: Call, ranks: Mapping[str, int | None]) -> int:
    found = {len(call[f"{name}_axes"] or ()) or ranks[name.upper()] for name in "qkv"}
    known = sorted(rank for rank in found if rank is not None)
    if len(known) > 1:
        refuse(node, f"q, k and v have the ranks {known}; they must have one")
    if not known and not call["y_axes"]:
        refuse(node, "the ranks of Q, K and V are unknown; give one of them a value_info")
    rank = known[0] if known else len(call["y_axes"])
    if rank < 2:
        refuse(node, f"q, k and v have rank {rank}; it must be at least 2")
    return rank


def _with_axes(node: ir.Node, call: Call, name: str, given_rank: int | None, rank: int) -> Call:
    axes, cut = call[f"{name}_axes"], call[f"{name}_slice"]
    if given_rank is None and axes:
        refuse(node, f"{name}_axes is given, but the rank of {name.upper()} is unknown; give it a value_info")
    every = range(rank if given_rank is None else given_rank)
    axes = axes or tuple(every)
    if len(set(axes) & set(every)) != len(axes):
        refuse(node, f"{name}_axes is {list(axes)}; they must be distinct axes of an input of rank {len(every)}")
    if cut and cut[0] not in every:
        refuse(node, f"{name}_slice is along axis {cut[0]}; an input of rank {len(every)} has no such axis")
    if call.get(f"{name}_repeats", 1) > 1 and rank < 3:
        refuse(node, f"{name}_repeats is {call[f'{name}_repeats']}; that needs a rank of at least 3")
    return call.having(**{f"{name}_axes": axes, f"{name}_dropped": tuple(a for a in every if a not in axes)})
