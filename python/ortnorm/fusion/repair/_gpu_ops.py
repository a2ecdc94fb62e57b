"""The ops that onnxruntime's optimizer for diffusion models writes, and that only its GPU providers run.

Each function rewrites one node and says how, or gives None. Convolutions and group norms go back to channels first,
where the Transposes between them cancel and the later passes can fuse them.
"""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.fusion.common import operand, optional_operand
from ortnorm.fusion.repair._builder import FIRST, LAST, Builder

_OPSET_WITH_GELU = 20
_OPSET_WITH_NUM_OUTPUTS = 18
_SKIP = 3  # SkipGroupNorm's input


def nhwc_conv(b: Builder, node: ir.Node) -> str | None:
    if len(b.view.shape(operand(node, 1)) or FIRST) != len(FIRST):
        return None
    x, weights = (b.transposed(node, operand(node, index), FIRST) for index in (0, 1))
    (y,) = b.node(node, "Conv", [x, weights, *node.inputs[2:]], **node.attributes)
    b.replace(node, [b.transposed(node, y, LAST)])
    return "it became a standard Conv"


def group_norm_to_first(b: Builder, node: ir.Node) -> None:
    inputs = list(node.inputs)
    skip = optional_operand(node, _SKIP)
    skip_rank = 2 if skip is None else len(b.view.shape(skip) or ())
    if attribute(node, "channels_last", 1) != 1 or skip_rank not in (2, 4):
        return
    if len(b.view.shape(operand(node)) or ()) != len(FIRST):
        return
    for index in (0, _SKIP) if skip_rank == 4 else (0,):
        inputs[index] = b.transposed(node, operand(node, index), FIRST)
    attributes = {**node.attributes, "channels_last": 0}
    results = b.node(node, f"{node.domain}.{node.op_type}", inputs, len(node.outputs), **attributes)
    transposed = [b.transposed(node, value, LAST) for value in results]
    b.replace(node, transposed)
    for value in transposed:
        b.release(value.producer())


def bias_add(b: Builder, node: ir.Node) -> str:
    x, bias, skip = (operand(node, index) for index in range(3))
    b.replace(node, b.node(node, "Add", [*b.node(node, "Add", [x, bias]), skip]))
    return "it became two Adds"


def bias_split_gelu(b: Builder, node: ir.Node) -> str:
    opset = b.view.opset
    total = b.node(node, "Add", [operand(node, 0), operand(node, 1)])
    value, gate = b.node(node, "Split", total, 2, axis=-1, num_outputs=2 if opset >= _OPSET_WITH_NUM_OUTPUTS else None)
    opened = b.node(node, "Gelu" if opset >= _OPSET_WITH_GELU else "com.microsoft.Gelu", [gate])
    b.replace(node, b.node(node, "Mul", [value, *opened]))
    return "it became an Add, a Split, a Gelu and a Mul"


def packed_attention(b: Builder, node: ir.Node) -> str | None:
    """The query is [batch, length, heads, 3, size], or the key is [batch, length, heads, 2, size]."""
    packed = 0 if optional_operand(node, 1) is None else 1
    if optional_operand(node, 2) is not None or len(b.view.shape(operand(node, packed)) or ()) != 5:
        return None
    flat = b.integers(node, [0, 0, -1])
    parts = [b.node(node, "Gather", [operand(node, packed), b.integers(node, i)], axis=3)[0] for i in range(3 - packed)]
    inputs = [*node.inputs[:packed], *(b.node(node, "Reshape", [part, flat])[0] for part in parts), *node.inputs[3:]]
    b.replace(node, b.node(node, f"{node.domain}.{node.op_type}", inputs, len(node.outputs), **node.attributes))
    return "its packed inputs were taken apart"
