"""Replaces a Softmax along an inner axis, for which onnxruntime transposes the tensor there and back."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm._report import Fused
from ortnorm.dims import product
from ortnorm.fusion.common import MAX_KERNEL_RANK, MAX_STEPS, Replacement, Rewrite, is_used, operand, use_count

_OPSET_WITH_ONE_AXIS = 13  # Before it, Softmax runs over all the axes from `axis` on.
_MIN_INNER = 16  # Vectors run along the axes after its own.


def replace_softmax(rewrite: Rewrite, node: ir.Node, scope: str) -> None:
    view, x, y = rewrite.view, operand(node), node.outputs[0]
    shape, axis = view.strict.shape(x) or (), attribute(node, "axis", -1)
    if view.opset < _OPSET_WITH_ONE_AXIS or len(shape) > MAX_KERNEL_RANK or not -len(shape) <= axis < len(shape):
        return
    inner = product(shape[axis % len(shape) + 1 :])
    if (isinstance(inner, int) and inner < _MIN_INNER) or view.dtype(x) != ir.DataType.FLOAT or view.is_constant(x):
        return
    if use_count(y) > MAX_STEPS or any(view.op(reader) == "QuantizeLinear" for reader in view.readers(y)):
        return
    if is_used(y) and rewrite.editor.can_name(y):
        ours = rewrite.editor.replace(Replacement("Softmax", {"X": x}, {"Y": y}, {"axis": axis}), node, heir_of=node)
        rewrite.fused[ours] = Fused("Softmax", y.name or "", "Softmax", scope=scope)
