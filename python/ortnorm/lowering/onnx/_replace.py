"""Our nodes back into standard ONNX."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import Names, Scope, default_opset, drop_our_functions, is_standard, scopes
from ortnorm._ops import DOMAIN
from ortnorm.lowering.common import Call
from ortnorm.lowering.onnx._find import find_calls
from ortnorm.lowering.onnx._writer import OnnxWriter
from ortnorm.lowering.ops import decompose


def to_onnx(model: ir.Model, *, expand: bool = False) -> None:
    """Replaces every `ai.ortnorm` node by standard nodes of the model's opset, and removes the domain.

    With `expand`, no norm node is written, and standard GroupNormalization and LayerNormalization become
    primitives too.
    """

    def select(node: ir.Node) -> bool:
        return node.domain == DOMAIN or (expand and is_standard(node, "GroupNormalization", "LayerNormalization"))

    calls = find_calls(model, select)
    drop_our_functions(model)
    everywhere = scopes(model)
    if calls:
        model.opset_imports[""] = default_opset(*everywhere)
    names: dict[Scope, Names] = {}
    for scope, node, call in calls:
        if scope not in names:
            names[scope] = Names(scope)
            scope.opset_imports[""] = default_opset(scope, model.graph)
        _replace(node, call, scope.opset_imports[""], names[scope], native=not expand)
    for scope in everywhere:
        scope.opset_imports.pop(DOMAIN, None)


def _replace(node: ir.Node, call: Call, opset: int, names: Names, *, native: bool) -> None:
    graph = node.graph
    assert graph is not None
    dtypes = {
        value: dtype for value, dtype in zip(node.inputs, call.dtypes, strict=True) if value and dtype is not None
    }
    w = OnnxWriter(opset, dtypes, native=native)
    if node.domain != DOMAIN:
        call = call.having(one_step=True)  # An expanded standard node has exactly two reduction nodes.
    results = w.fresh(decompose(w, call, node.inputs))
    pairs = [(old, new) for old, new in zip(node.outputs, results, strict=True) if new is not None]
    for old, new in pairs:
        new.name, new.type, new.shape, new.doc_string = old.name, old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
    names.give(w.nodes, f"{node.outputs[0].name or node.op_type}/")
    if w.nodes:
        w.nodes[-1].metadata_props.update(node.metadata_props)
    graph.insert_before(node, w.nodes)
    for old, new in pairs:
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.remove(node, safe=True)
