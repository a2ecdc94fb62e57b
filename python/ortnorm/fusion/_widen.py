"""Has our new nodes in a float16 convolutional network read and write float32.

onnxruntime runs such a model in float32 on the CPU, and rounds nothing between its nodes. Nor must ours.
"""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import subgraphs, walk
from ortnorm.fusion.common import Rewrite, read_slots

# onnxruntime removes a Cast to float16 and one back only if the first has a name like those that it inserts itself.
_REMOVABLE = "InsertedPrecisionFreeCast_"


def widen(rewrite: Rewrite, graph: ir.Graph) -> None:
    view, editor = rewrite.view, rewrite.editor
    nodes = [node for node, _ in walk(graph) if node not in editor.removed]
    prefix = "" if any(map(subgraphs, nodes)) else _REMOVABLE  # It would forget a subgraph that reads such a Cast.
    wide: dict[tuple[ir.Value, object], ir.Value] = {}
    for node in nodes:
        slots = read_slots(view, node) if node in rewrite.fused else None
        if slots is None or slots.outputs.keys() - {"Y", "Sum"}:
            continue
        if any(view.dtype(value) != ir.DataType.FLOAT16 for value in (*slots.data, *slots.outputs.values())):
            continue
        for index, value in enumerate(node.inputs):
            if value is not None and view.dtype(value) == ir.DataType.FLOAT16:
                if (value, node.graph) not in wide:
                    wide[value, node.graph] = editor.widened(value, node)
                editor.replace_input(node, index, wide[value, node.graph])
        for value in node.outputs:
            if value.name:
                wide[editor.widen_output(value, prefix), node.graph] = value
