"""Decides whether a Pow is better off as ours."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ortnorm.fusion._constants import evaluate
from ortnorm.fusion._plan import MAX_KERNEL_RANK
from ortnorm.fusion._view import FLOATS, View, operand

_T = ir.DataType
_STOCK_TYPES = (_T.FLOAT16, _T.FLOAT, _T.DOUBLE, _T.INT32, _T.INT64)
_BASES = (*FLOATS, _T.INT32, _T.INT64)
_EXPONENTS = (*_BASES, _T.INT8, _T.INT16, _T.UINT8, _T.UINT16, _T.UINT32, _T.UINT64)


def should_replace(view: View, node: ir.Node) -> bool:
    base, exponent = view.dtype(operand(node, 0)), view.dtype(operand(node, 1))
    if base not in _BASES or exponent not in _EXPONENTS or len(view.shape(node.outputs[0]) or ()) > MAX_KERNEL_RANK:
        return False
    if base not in _STOCK_TYPES or exponent not in _STOCK_TYPES:
        return True
    return base == _T.INT64 and exponent not in FLOATS and not _is_exact_in_double(view, node)


def _is_exact_in_double(view: View, node: ir.Node) -> bool:
    """onnxruntime goes through double. Where that is harmless, staying lets it fold the constant."""
    base, exponent = (evaluate(view, operand(node, index)) for index in (0, 1))
    if base is None or exponent is None or not base.size or not exponent.size:
        return False
    return bool(np.log2(max(np.abs(base.astype(np.float64)).max(), 1)) * max(int(exponent.max()), 1) < 53)
