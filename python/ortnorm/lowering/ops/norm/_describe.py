"""Reads a norm node."""

from __future__ import annotations

import dataclasses

import onnx_ir as ir

from ortnorm._graph import is_standard
from ortnorm.lowering.common import Call, Typing, input_types, read_call, refuse


def describe(node: ir.Node, op: str, opset: int, typing: Typing) -> Call:
    """Adds the settings `scale_per_group`, which GroupNormalization-18 has, and `axis_count`, as in GeneralNorm."""
    if is_standard(node, "BatchNormalization") and opset < 14:
        spatial = node.attributes.get_int("spatial", 1)
        if not spatial or len(node.outputs) > 1:
            refuse(node, "spatial=0, and training before opset 14, are not supported")
    call = read_call(node, op, input_types(node, typing))
    call = dataclasses.replace(call, rank=data_rank(node, call, typing))
    _check(node, call)
    per_group = is_standard(node, "GroupNormalization") and opset < 21
    return call.having(scale_per_group=per_group, axis_count=call.get("single_axis", 0))


def data_rank(node: ir.Node, call: Call, typing: Typing) -> int | None:
    inputs = dict(zip(call.input_names, node.inputs, strict=True))
    ranks = [typing.rank(value) for name in ("X", "skip", "skip_bias") if (value := inputs.get(name)) is not None]
    return None if None in ranks else max(rank or 0 for rank in ranks)


def _check(node: ir.Node, call: Call) -> None:
    if not call.get("training_mode") and (call.wants("running_mean") or call.wants("running_var")):
        refuse(node, "training_mode is 0, but the outputs for statistics need it to be 1")
    if call.rank is None:
        return
    least = 1 if call.op in ("LayerNorm", "RMSNorm", "BatchNorm") else 2
    if call.rank < least:
        refuse(node, f"X has rank {call.rank}; it must be at least {least}")
    if not -call.rank <= call.get("axis", 0) < call.rank:
        refuse(node, f"axis is {call['axis']}; it must lie in [{-call.rank}, {call.rank - 1}]")
