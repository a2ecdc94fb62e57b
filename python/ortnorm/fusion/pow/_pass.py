"""Replaces the Pow nodes that are better off as ours."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ortnorm._report import Fused
from ortnorm.dims import product
from ortnorm.fusion.common import (
    FLOATS,
    MAX_KERNEL_RANK,
    Replacement,
    Rewrite,
    View,
    evaluate,
    is_used,
    operand,
    scalar,
)
from ortnorm.fusion.norm import REDUCTIONS, looks_like_norm

_T = ir.DataType
_STOCK_TYPES = (_T.FLOAT16, _T.FLOAT, _T.DOUBLE, _T.INT32, _T.INT64)
_BASES = (*FLOATS, _T.INT32, _T.INT64)
_EXPONENTS = (*_BASES, _T.INT8, _T.INT16, _T.UINT8, _T.UINT16, _T.UINT32, _T.UINT64)

# Our kernel has vector code for these, and on the CPU for any power of a float32. onnxruntime calls pow for each
# element.
_FAST_EXPONENTS = (4, 0.5, -0.5, -1, -2)
_PRODUCTS = (2, 3)  # For these it multiplies, but on the CPU one element at a time.
_GELU_STEPS = 6  # Nodes from the cube to its Tanh.
_MIN_ELEMENTS = 256  # A round figure: on fewer, either kernel takes microseconds.


def replace_pow(rewrite: Rewrite, node: ir.Node, scope: str) -> None:
    result = node.outputs[0]
    if is_used(result) and rewrite.editor.can_name(result) and _should_replace(rewrite, node):
        new = Replacement("Pow", {"X": operand(node, 0), "Y": operand(node, 1)}, {"Z": result})
        ours = rewrite.editor.replace(new, node, heir_of=node)
        rewrite.fused[ours] = Fused("Pow", result.name or "", "Pow", scope=scope)


def _should_replace(rewrite: Rewrite, node: ir.Node) -> bool:
    view = rewrite.view
    base, exponent = view.dtype(operand(node, 0)), view.dtype(operand(node, 1))
    if base not in _BASES or exponent not in _EXPONENTS or len(view.shape(node.outputs[0]) or ()) > MAX_KERNEL_RANK:
        return False
    if base not in _STOCK_TYPES or exponent not in _STOCK_TYPES:
        return True
    if base in (_T.FLOAT, _T.DOUBLE):
        return _is_slow(view, node, rewrite.for_gpu)
    return base == _T.INT64 and exponent not in FLOATS and not _is_exact_in_double(view, node)


def _is_slow(view: View, node: ir.Node, for_gpu: bool) -> bool:
    result, shape = node.outputs[0], view.shape(node.outputs[0])
    count = None if shape is None else product(shape)
    if view.is_constant(result) or (isinstance(count, int) and count < _MIN_ELEMENTS):
        return False
    exponent = scalar(view, operand(node, 1))
    takes_any = not for_gpu and view.dtype(result) == _T.FLOAT
    if not takes_any and exponent not in (_FAST_EXPONENTS if for_gpu else _FAST_EXPONENTS + _PRODUCTS):
        return False
    if exponent == 3 and _reaches_tanh(view, result):  # onnxruntime fuses that form of GELU.
        return False
    # A look-alike of a norm stays exactly as it was.
    return not looks_like_norm(view, node) and not any(view.op(reader) in REDUCTIONS for reader in view.readers(result))


def _reaches_tanh(view: View, value: ir.Value) -> bool:
    for _ in range(_GELU_STEPS):
        reader = view.sole_reader(value)
        if reader is None or view.op(reader) not in ("Mul", "Add", "Cast"):
            return view.op(reader) == "Tanh"
        value = reader.outputs[0]
    return False


def _is_exact_in_double(view: View, node: ir.Node) -> bool:
    """onnxruntime goes through double. Where that is harmless, staying lets it fold the constant."""
    base, exponent = (evaluate(view, operand(node, index)) for index in (0, 1))
    if base is None or exponent is None or not base.size or not exponent.size:
        return False
    return bool(np.log2(max(np.abs(base.astype(np.float64)).max(), 1)) * max(int(exponent.max()), 1) < 53)
