"""Our nodes back into standard ONNX."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping

import onnx_ir as ir

from ortnorm._graph import Names, Scope, default_opset, drop_our_functions, is_standard, scopes, without_origin
from ortnorm._ops import CPU_OPS, DOMAIN
from ortnorm.lowering.common import Call
from ortnorm.lowering.onnx._find import find_calls
from ortnorm.lowering.onnx._functions import attach_functions, forget_size_names
from ortnorm.lowering.onnx._standard import StandardWriter
from ortnorm.lowering.onnx._writer import OnnxWriter
from ortnorm.lowering.ops import decompose

_MakeWriter = Callable[[int, Mapping[ir.Value, ir.DataType]], OnnxWriter]


def to_onnx(model: ir.Model, *, expand: bool = False) -> None:
    """Replaces every `ai.ortnorm` node by standard nodes of the model's opset, and removes the domain.

    With `expand`, no norm node is written, and standard GroupNormalization and LayerNormalization become
    primitives too.
    """

    def select(node: ir.Node) -> bool:
        return node.domain == DOMAIN or (expand and is_standard(node, "GroupNormalization", "LayerNormalization"))

    calls = find_calls(model, select)
    drop_our_functions(model)
    for _, node, call in calls:
        if call.origin is not None:
            forget_size_names(node)
    if expand:
        calls = [(scope, node, dataclasses.replace(call, origin=None)) for scope, node, call in calls]
    _replace_all(model, calls, functools.partial(OnnxWriter if expand else StandardWriter, sees_the_model=True))
    for scope in scopes(model):
        scope.opset_imports.pop(DOMAIN, None)


def split_convolutions(model: ir.Model) -> bool:
    """Replaces each node that only the CPU runs, such as a product, by our norm node and standard nodes.

    Says whether there was any. If so, the model's function bodies are renewed.
    """
    nodes = (node for scope in scopes(model) for node in scope.all_nodes())
    if not any(map(_needs_the_cpu, nodes)):
        return False
    _replace_all(model, find_calls(model, _needs_the_cpu), functools.partial(StandardWriter, keep_ours=True))
    attach_functions(model)
    return True


def _needs_the_cpu(node: ir.Node) -> bool:
    return node.domain == DOMAIN and node.op_type in CPU_OPS


def _replace_all(model: ir.Model, calls: list[tuple[Scope, ir.Node, Call]], writer: _MakeWriter) -> None:
    if calls:
        model.opset_imports[""] = default_opset(*scopes(model))
    names: dict[Scope, Names] = {}
    made: list[ir.Node] = []
    for scope, node, call in calls:
        if scope not in names:
            names[scope] = Names(scope)
            scope.opset_imports[""] = default_opset(scope, model.graph)
        nodes = _replace(node, call, scope.opset_imports[""], names[scope], writer)
        made += nodes if isinstance(scope, ir.Graph) and model.ir_version >= 4 else ()
    _store_constants(made)


def _store_constants(nodes: list[ir.Node]) -> None:
    """Makes initializers of the Constant nodes, one for each content in each graph, as exporters do."""
    stored: dict[object, ir.Value] = {}
    for node in nodes:
        if node.op_type != "Constant" or (graph := node.graph) is None or node.outputs[0].is_graph_output():
            continue
        tensor, name = node.attributes["value"].as_tensor(), node.outputs[0].name
        sizes = tensor.shape.numpy()
        if (key := (graph, tensor.dtype, sizes, tensor.tobytes())) not in stored:
            tensor.name = name
            stored[key] = ir.Value(
                name=name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(sizes), const_value=tensor
            )
            graph.register_initializer(stored[key])
        node.outputs[0].replace_all_uses_with(stored[key])
        graph.remove(node, safe=True)


def _replace(node: ir.Node, call: Call, opset: int, names: Names, writer: _MakeWriter) -> list[ir.Node]:
    graph = node.graph
    assert graph is not None
    dtypes = {
        value: dtype for value, dtype in zip(node.inputs, call.dtypes, strict=True) if value and dtype is not None
    }
    w = writer(opset, dtypes)
    if node.domain != DOMAIN:
        call = call.having(one_step=True)  # An expanded standard node has exactly two reduction nodes.
    results = w.fresh(decompose(w, call, node.inputs))
    pairs = [(old, new) for old, new in zip(node.outputs, results, strict=True) if new is not None]
    for old, new in pairs:
        new.name, new.type, new.shape, new.doc_string = old.name, old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
    names.give(w.nodes, f"{node.outputs[0].name or node.op_type}/")
    if w.nodes:
        w.nodes[-1].metadata_props.update(without_origin(node.metadata_props))
    graph.insert_before(node, w.nodes)
    for old, new in pairs:
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.remove(node, safe=True)
    return w.nodes
