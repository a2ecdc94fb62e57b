"""The table of op families."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ortnorm._ops import DOMAIN
from ortnorm.lowering.common import Call, T, Typing, Writer, refuse
from ortnorm.lowering.ops import (
    attention,
    block,
    epilogue,
    general_norm,
    matmul,
    norm,
    norm_conv,
    pool,
    pow,
    shape,
    softmax,
)

_ALL = (
    norm.FAMILY,
    general_norm.FAMILY,
    epilogue.FAMILY,
    norm_conv.FAMILY,
    block.FAMILY,
    matmul.FAMILY,
    attention.FAMILY,
    pool.FAMILY,
    pow.FAMILY,
    shape.FAMILY,
    softmax.FAMILY,
)
_FAMILIES = {op: family for family in _ALL for op in family.ops}

STANDARD = {standard: op for family in _ALL for standard, op in family.standard.items()}
"""The standard ops that can be described as one of ours."""


def describe(node: ir.Node, opset: int, typing: Typing) -> Call:
    """Validates one of our nodes, or one of `STANDARD` in the given default-domain opset."""
    op = node.op_type if node.domain == DOMAIN else STANDARD[node.op_type]
    if op not in _FAMILIES:
        refuse(node, f"no such operator; this version of ortnorm has {', '.join(_FAMILIES)}")
    return _FAMILIES[op].describe(node, op, opset, typing)


def decompose(w: Writer[T], call: Call, inputs: Sequence[T | None]) -> list[T | None]:
    """One result per output slot of the call; None where it is not wanted."""
    given = {name: value for name, value in zip(call.input_names, inputs, strict=True) if value is not None}
    results = _FAMILIES[call.op].decompose(w, call, given)
    return [results[name] if call.wants(name) else None for name in call.output_names]
