"""`standard_ops=True`: the plugin's kernels for the standard and `com.microsoft` nodes of a model.

An op registered under a built-in's name replaces its schema too, which onnxruntime's optimizers rely on. So the plugin
has those ops in a domain of its own, and a session moves nodes there, one by one.
"""

from __future__ import annotations

import onnx
import onnx_ir as ir

from ortnorm import _core, _graph, _wire
from ortnorm._ops import DOMAIN
from ortnorm.dims import Analysis

_SERVED = "ai.ortnorm.standard"
_HOMES = {schema["name"]: schema["domain"] for schema in _core.schemas() if schema["domain"] != DOMAIN}
_BUILT_IN_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE)
_FOLD_A_BATCH_NORM = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_FOLDED_ON_THE_WAY = ("Add", "BatchNormalization", "Dropout", "Identity", "Mul", "Reshape", "Transpose")


def serve(model: ir.Model, *, everything: bool) -> bool:
    """Moves the nodes that the plugin has a kernel for, and says whether there were any.

    Without `everything`, those stay that onnxruntime would fold or fuse away.
    """
    functions = {key: function for key, function in model.functions.items() if function.domain != DOMAIN}
    if any(_has_kernel(node) for function in functions.values() for node in function.all_nodes()):
        _graph.inline(model, set(functions), everywhere=False)  # onnxruntime infers no type through our node in one.
    _graph.sort_nodes(model)
    nodes = [node for node, _ in _graph.walk(model.graph) if _has_kernel(node)]
    if not everything and any(node.op_type in ("BatchNormalization", "Pow") for node in nodes):
        analysis, constants = Analysis(model), _constants(model)
        nodes = [node for node in nodes if not _is_optimized_away(node, analysis, constants)]
    for node in nodes:
        node.domain = _SERVED
        model.opset_imports[_SERVED] = 1
    return bool(nodes)


def restore(path: str) -> None:
    """Moves the nodes back in a model that onnxruntime has saved, so that it loads wherever the original does."""
    if _wire.is_ort_format(path):
        return
    model = onnx.load(path, format="protobuf", load_external_data=False)
    graphs = [model.graph]
    for graph in graphs:
        for node in graph.node:
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            if node.domain == _SERVED:
                node.domain = _HOMES[node.op_type]
    with open(path, "wb") as file:
        file.write(model.SerializeToString())


def _has_kernel(node: ir.Node) -> bool:
    return _HOMES.get(node.op_type) == node.domain


def _constants(model: ir.Model) -> set[ir.Value | None]:
    """What onnxruntime can fold, with None for an absent input."""
    values: set[ir.Value | None] = {None}
    for graph in model.graphs():
        values.update(
            value for value in graph.initializers.values() if model.ir_version < 4 or not value.is_graph_input()
        )
    for node, _ in _graph.walk(model.graph):
        if values.issuperset(node.inputs) and not _graph.subgraphs(node):
            values.update(node.outputs)
    return values


def _is_optimized_away(node: ir.Node, analysis: Analysis, constants: set[ir.Value | None]) -> bool:
    if node.op_type not in ("BatchNormalization", "Pow"):
        return False
    if constants.issuperset(node.inputs):
        return True
    data, *parameters = node.inputs
    facts = [analysis[value] for value in node.inputs if value is not None]
    types = {fact.dtype for fact in facts if fact.dtype}
    if data is None or not constants.issuperset(parameters) or len(types) != 1 or types.isdisjoint(_BUILT_IN_FLOATS):
        return False
    if node.op_type == "Pow":  # Spelled-out layer and RMS norms have a square, and GELU has a cube.
        exponent = analysis.stored_tensor(parameters[0]) if parameters and parameters[0] else None
        array = None if exponent is None else _graph.read_tensor(exponent, 1)
        return array is not None and array.ravel().tolist() in ([2], [3])
    if len(node.outputs) > 1 or _graph.attribute(node, "training_mode", 0) or not _graph.attribute(node, "spatial", 1):
        return False
    producer = data.producer()
    while producer is not None and _graph.is_standard(producer, *_FOLDED_ON_THE_WAY):
        producer = next((value.producer() for value in producer.inputs if value and value not in constants), None)
    # One of rank 4 that is not folded joins the convolutions in their blocked layout.
    return len(facts[0].shape or ()) == 4 or (
        producer is not None and _graph.is_standard(producer, *_FOLD_A_BATCH_NORM)
    )
