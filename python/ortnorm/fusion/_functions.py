"""Inlines the local functions that hold norms.

One body may be called with different types, ranks and attributes, and a norm may span several bodies, so each call is
fused for itself. onnxruntime inlines them all in any case.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import onnx.defs
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ortnorm._ops import DOMAIN
from ortnorm.dims._facts import qualified_name
from ortnorm.dims._limits import called_function, subgraphs
from ortnorm.fusion._nodes import READERS
from ortnorm.fusion._statistics import REDUCTIONS
from ortnorm.fusion._view import CASTS, RESHAPES

_ANCHORS = frozenset((*READERS, *REDUCTIONS, "Sqrt", "Pow"))
# A function of nothing but these may be a piece of a norm, or its activation.
_PIECES = frozenset(
    (
        *CASTS,
        *RESHAPES,
        "Constant",
        "Shape",
        "Expand",
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Reciprocal",
        "Sigmoid",
        "Erf",
        "Relu",
    )
)


def _calls(model: ir.Model, graph: ir.Graph) -> Iterator[tuple[ir.Node, ir.Function]]:
    return ((node, function) for node in graph.all_nodes() if (function := called_function(model, node)) is not None)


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


def select(model: ir.Model) -> tuple[set[ir.OperatorIdentifier], list[tuple[ir.Function, str]]]:
    """The functions to inline, and those that hold norms but cannot be inlined, each with the reason."""
    if all(function.domain == DOMAIN for function in model.functions.values()):
        return set(), []
    callers: dict[ir.Function, list[ir.Node]] = {}
    has_anchor: dict[ir.Function, bool] = {}

    def visit(graph: ir.Graph) -> bool:
        found = any(qualified_name(node) in _ANCHORS for node in graph.all_nodes())
        for node, function in _calls(model, graph):
            callers.setdefault(function, []).append(node)
            if function not in has_anchor:
                has_anchor[function] = visit(function.graph)
            found |= has_anchor[function]
        return found

    if not visit(model.graph):
        return set(), []
    chosen, refused = set(), []
    for function, anchored in has_anchor.items():
        if anchored or all(qualified_name(node) in _PIECES for node in function):
            if (obstacle := _obstacle(model, function, callers[function])) is None:
                chosen.add(function.identifier())
            elif anchored:
                refused.append((function, obstacle))
    return chosen, refused


def inline(model: ir.Model, chosen: set[ir.OperatorIdentifier]) -> None:
    # A function that stays may call one that goes. Its body is left as it is, so the callee is kept for it.
    everything = dict(model.functions)
    for identifier, function in everything.items():
        if identifier not in chosen:
            del model.functions[identifier]
            continue
        model.functions[identifier] = copy = function.clone()
        for domain in copy.opset_imports.keys() & model.opset_imports.keys():
            copy.opset_imports[domain] = model.opset_imports[domain]
        for node in copy.all_nodes():
            # The inliner does not see the names in subgraphs that it has yet to enter.
            inner = [v for _, graph in subgraphs(node) for v in (*graph.inputs, *graph.initializers.values())]
            for value in (*node.outputs, *inner):
                value.name = value.name and f"{function.name}/{value.name}"
    serial = itertools.count()
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        for node, function in _calls(model, graph):
            node.resize_outputs(len(function.outputs))
            for value in node.outputs:
                value.name = value.name or f"{function.name}/unused_{next(serial)}"
    InlinePass()(model)

    model.functions.clear()
    model.functions.update(everything)
    needed = [function for identifier, function in everything.items() if identifier not in chosen]
    kept = set(needed)
    for function in needed:
        callees = {callee for _, callee in _calls(model, function.graph)} - kept
        kept |= callees
        needed += callees
    for identifier, function in everything.items():
        if function not in kept:
            del model.functions[identifier]
