"""Replaces the mean over each plane of our convolution's result, as squeeze-and-excitation takes it.

onnxruntime's ReduceMean is a few times slower, and its GlobalAveragePool first reorders the tensor.
"""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm._report import Fused
from ortnorm.fusion.common import RefusalError, Replacement, Rewrite, is_used, operand, reduced_axes

POOLS = ("GlobalAveragePool", "ReduceMean")


def replace_pool(rewrite: Rewrite, node: ir.Node, scope: str) -> None:
    view, editor, x, y = rewrite.view, rewrite.editor, operand(node), node.outputs[0]
    shape = view.strict.shape(x)
    if not rewrite.is_convolved(x) or shape is None or not is_used(y) or not editor.can_name(y):
        return
    try:
        axes = reduced_axes(view, node, shape, any_rank=False)
    except RefusalError:
        return
    # The result of a convolution has no empty plane, on whose mean runtimes differ.
    if axes == {*range(2, len(shape))} and attribute(node, "keepdims", 1):
        count = len(editor.removed)
        ours = editor.replace(Replacement("GlobalAveragePool", {"X": x}, {"Y": y}, {}), node, heir_of=node)
        rewrite.fused[ours] = Fused(ours.op_type, y.name or "", node.op_type, (), len(editor.removed) - count, scope)
