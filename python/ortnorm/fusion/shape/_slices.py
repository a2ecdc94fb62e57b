"""Removes a Slice that takes all of what our convolutions joined, as each module of a GhostNet ends with.

onnxruntime would copy the tensor: it removes only a Slice whose end is past any size.
"""

from __future__ import annotations

import onnx_ir as ir

from ortnorm.fusion.common import MAX_PARTS, Rewrite, operand, unchanged_operand


def drop_whole_slice(rewrite: Rewrite, node: ir.Node) -> None:
    view, x, y = rewrite.view, operand(node), node.outputs[0]
    concat = view.made_by(x, "Concat")
    if concat is None or not any(part and rewrite.is_convolved(part) for part in concat.inputs[:MAX_PARTS]):
        return
    is_local = not y.is_graph_output() and all(each.graph is concat.graph for each in (node, *y.consumers()))
    if is_local and unchanged_operand(view, node) is x and rewrite.editor.can_name(x):
        rewrite.editor.bypass(y, x)
