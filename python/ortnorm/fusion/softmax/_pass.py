"""Replaces a Softmax along an inner axis, for which onnxruntime transposes the tensor there and back."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm._report import Fused
from ortnorm.dims import product
from ortnorm.fusion.common import (
    MAX_KERNEL_RANK,
    MAX_STEPS,
    Replacement,
    Rewrite,
    View,
    is_used,
    operand,
    permutation,
    use_count,
)

_OPSET_WITH_ONE_AXIS = 13  # Before it, Softmax runs over all the axes from `axis` on.
_MIN_INNER = 16  # Vectors run along the axes after its own.


def replace_softmax(rewrite: Rewrite, node: ir.Node, scope: str) -> None:
    view, editor, x, y = rewrite.view, rewrite.editor, operand(node), node.outputs[0]
    rank = len(view.strict.shape(x) or ())
    axis = attribute(node, "axis", -1 if view.opset >= _OPSET_WITH_ONE_AXIS else 1)
    if not -rank <= axis < rank <= MAX_KERNEL_RANK or view.dtype(x) != ir.DataType.FLOAT or view.is_constant(x):
        return
    order = in_order = tuple(range(rank))
    if axis % rank == rank - 1 and (found := _between_transposes(view, node)) is not None:
        x, order, axis, y = found
    elif view.opset < _OPSET_WITH_ONE_AXIS:
        return
    inner = product((view.strict.shape(y) or ())[axis % rank + 1 :])
    if (isinstance(inner, int) and inner < _MIN_INNER) or not is_used(y) or not editor.can_name(y):
        return
    if use_count(y) > MAX_STEPS or any(view.op(reader) == "QuantizeLinear" for reader in view.readers(y)):
        return
    place, count = y.producer() or node, len(editor.removed)
    if order != in_order:
        x = editor.derive("Transpose", [x], place, y, perm=ir.AttrInt64s("perm", order))
    ours = editor.replace(Replacement("Softmax", {"X": x}, {"Y": y}, {"axis": axis}), place, heir_of=node)
    rewrite.fused[ours] = Fused("Softmax", y.name or "", "Softmax", (), len(editor.removed) - count, scope)


def _between_transposes(view: View, node: ir.Node) -> tuple[ir.Value, tuple[int, ...], int, ir.Value] | None:
    """Exporters move an inner axis to the end and back. Gives their input, what the two Transposes do together, and
    that axis in their result."""
    first, second = view.made_by(operand(node), "Transpose"), view.sole_reader(node.outputs[0])
    if first is None or second is None or view.op(second) != "Transpose" or view.sole_reader(operand(node)) is None:
        return None
    there, back = permutation(view, first), permutation(view, second)
    if there is None or back is None:
        return None
    return operand(first), tuple(there[axis] for axis in back), back.index(len(back) - 1), second.outputs[0]
