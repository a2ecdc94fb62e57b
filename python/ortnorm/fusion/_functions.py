"""Inlines the local functions that hold norms, convolutions or matrix products.

One body may be called with different types, ranks and attributes, and a norm may span several bodies, so each call is
fused for itself. onnxruntime inlines them all in any case.
"""

from __future__ import annotations

import onnx.defs
import onnx_ir as ir

from ortnorm._graph import function_calls, qualified_name, subgraphs
from ortnorm._ops import DOMAIN
from ortnorm.fusion.common import ACTIVATION_OPS, CASTS, RESHAPES
from ortnorm.fusion.norm import READERS, REDUCTIONS
from ortnorm.fusion.repair import may_need_repair

_ANCHORS = frozenset((*READERS, *REDUCTIONS, "ReduceL1", "ReduceL2", "Sqrt", "Pow"))


# A function of nothing but these may be a piece of a norm or of a convolution's input, or an activation.
_PIECES = frozenset(
    (*CASTS, *RESHAPES, *ACTIVATION_OPS, "Constant", "Shape", "Expand", "Concat", "Pad", "Resize", "Sin", "Split")
)


def _means_the_same(node: ir.Node, opset: int, other: int) -> bool:
    try:
        first, second = (onnx.defs.get_schema(node.op_type, version, node.domain) for version in (opset, other))
    except (onnx.defs.SchemaError, TypeError):
        return False
    return first.since_version == second.since_version


def _obstacle(model: ir.Model, function: ir.Function, callers: list[ir.Node]) -> str | None:
    outputs = list(function.outputs)
    if any(value.producer() is None for value in outputs) or len(set(outputs)) != len(outputs):
        return "it returns an input, or one value twice"
    for caller in callers:
        if len(caller.inputs) > len(function.inputs) or len(caller.outputs) > len(outputs):
            return "a call does not match its signature"
        if subgraphs(caller):
            return "it is passed a graph"
    for node in function.all_nodes():
        own, outer = function.opset_imports.get(node.domain), model.opset_imports.get(node.domain)
        if own is not None and outer not in (None, own) and not _means_the_same(node, own, outer):
            return f"its {node.op_type} is of opset {own}, and the model of opset {outer}"
    return None


def select(
    model: ir.Model, *, convolutions: bool = False, matmuls: bool = False
) -> tuple[set[ir.OperatorIdentifier], list[tuple[ir.Function, str]]]:
    """The functions to inline, and those that should be but cannot be inlined, each with the reason."""
    if all(function.domain == DOMAIN for function in model.functions.values()):
        return set(), []
    callers: dict[ir.Function, list[ir.Node]] = {}
    has_anchor: dict[ir.Function, bool] = {}

    anchors = _ANCHORS.union(("Conv", "ConvTranspose") * convolutions, ("MatMul", "Gemm", "Softmax") * matmuls)

    def visit(graph: ir.Graph) -> bool:
        found = any(qualified_name(node) in anchors or may_need_repair(node) for node in graph.all_nodes())
        for node, function in function_calls(model, graph):
            callers.setdefault(function, []).append(node)
            if function not in has_anchor:
                has_anchor[function] = visit(function.graph)
            found |= has_anchor[function]
        return found

    if not visit(model.graph):
        return set(), []
    chosen: set[ir.OperatorIdentifier] = set()
    refused = []
    for function, anchored in has_anchor.items():
        # A function comes after those that it calls.
        if anchored or all(qualified_name(node) in _PIECES or node.op_identifier() in chosen for node in function):
            if (obstacle := _obstacle(model, function, callers[function])) is None:
                chosen.add(function.identifier())
            elif anchored:
                refused.append((function, obstacle))
    return chosen, refused
