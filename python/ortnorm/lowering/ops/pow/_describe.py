"""Reads a Pow node."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ortnorm._graph import read_tensor
from ortnorm.lowering.common import FLOATS, Call, Typing, input_types, read_call, refuse

_BASES = FLOATS | {ir.DataType.INT32, ir.DataType.INT64}
_EXPONENTS = FLOATS | {dtype for dtype in ir.DataType if dtype.is_integer()}
_SMALL_CONSTANT = 4096  # Elements. A larger exponent may be a weight, which is not worth reading.


def describe(node: ir.Node, op: str, opset: int, typing: Typing) -> Call:
    """Adds `exponent_bits`: if it is not None, the exponent is constant, whole and in [0, 2 ** exponent_bits)."""
    call = read_call(node, op, input_types(node, typing, _EXPONENTS))
    if (base := call.dtypes[0]) and base not in _BASES:
        refuse(node, f"input X has type {base.name.lower()}, which the operator does not take")
    return call.having(exponent_bits=_exponent_bits(node.inputs[1]))


def _exponent_bits(exponent: ir.Value | None) -> int | None:
    if exponent is None or exponent.is_graph_input():
        return None
    producer = exponent.producer()
    if producer is not None and any(attribute.is_ref() for attribute in producer.attributes.values()):
        return None
    tensor = ir.convenience.get_const_tensor(exponent)
    array = None if tensor is None else read_tensor(tensor, _SMALL_CONSTANT)
    if array is None or not array.size:
        return None
    values = array.astype(np.float64)
    if not np.all((values >= 0) & (values < 2**32) & (values == np.trunc(values))):
        return None
    return max(int(values.max()).bit_length(), 1)
