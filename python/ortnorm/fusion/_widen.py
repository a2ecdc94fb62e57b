"""Has our new nodes in a float16 network of convolutions or matrix products read and write float32.

onnxruntime runs such a model in float32 on the CPU, and rounds nothing between its nodes. Nor must ours.
"""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import subgraphs, walk
from ortnorm._ops import DOMAIN, MATMUL_OPS, OPS
from ortnorm.fusion.common import RESHAPES, Rewrite, View, read_slots

# onnxruntime removes a Cast to float16 and one back only if the first has a name like those that it inserts itself.
_REMOVABLE = "InsertedPrecisionFreeCast_"
# It has float16 kernels for these, and beside our Casts it would round for them.
_COPYING = frozenset((*RESHAPES, "Transpose", "Concat", "Split", "Slice", "Gather", "Expand", "Tile"))


def widen(rewrite: Rewrite, graph: ir.Graph) -> None:
    view, editor = rewrite.view, rewrite.editor
    nodes = [node for node, _ in walk(graph) if node not in editor.removed]
    prefix = "" if any(map(subgraphs, nodes)) else _REMOVABLE  # It would forget a subgraph that reads such a Cast.
    wide: dict[tuple[ir.Value, object], ir.Value] = {}
    narrowed: set[ir.Value] = set()
    for node in nodes:
        if not (_is_ours_in_float16(rewrite, node) or _copies(rewrite.view, node, narrowed)):
            continue
        for index, value in enumerate(node.inputs):
            if value is not None and view.dtype(value) == ir.DataType.FLOAT16 and not _is_matrix(node, index):
                if (value, node.graph) not in wide:
                    wide[value, node.graph] = editor.widened(value, node)
                editor.replace_input(node, index, wide[value, node.graph])
        for value in node.outputs:
            if value.name:
                narrowed.add(narrow := editor.widen_output(value, prefix))
                wide[narrow, node.graph] = value


def _is_matrix(node: ir.Node, index: int) -> bool:
    """A product reads its weights as they are stored, in half the memory."""
    return node.domain == DOMAIN and node.op_type in MATMUL_OPS and OPS[node.op_type].inputs[index].startswith("W")


def _is_ours_in_float16(rewrite: Rewrite, node: ir.Node) -> bool:
    if node in rewrite.fused and node.op_type in MATMUL_OPS:
        return rewrite.view.dtype(node.outputs[0]) == ir.DataType.FLOAT16
    slots = read_slots(rewrite.view, node) if node in rewrite.fused else None
    if slots is None or slots.outputs.keys() - {"Y", "Sum"}:
        return False
    return all(rewrite.view.dtype(value) == ir.DataType.FLOAT16 for value in (*slots.data, *slots.outputs.values()))


def _copies(view: View, node: ir.Node, narrowed: set[ir.Value]) -> bool:
    """Whether it only rearranges those values, and others that are known to be in float16."""
    if view.op(node) not in _COPYING or narrowed.isdisjoint(node.inputs):
        return False
    data = node.inputs if node.op_type == "Concat" else node.inputs[:1]
    return all(value and view.dtype(value) == ir.DataType.FLOAT16 for value in (*data, *node.outputs))
