"""Model-local functions that let our nodes run without the plugin."""

from __future__ import annotations

import hashlib

import onnx_ir as ir

from ortnorm._ops import DOMAIN, OPS, VERSION
from ortnorm.lowering._call import Call
from ortnorm.lowering._decompose import decompose
from ortnorm.lowering._model import Names, default_opset, drop_our_functions, find_calls, raise_ir_version, scopes
from ortnorm.lowering._onnx_writer import OnnxWriter

_IR_WITH_OVERLOADS = 10


def attach_functions(model: ir.Model) -> None:
    """Gives every `ai.ortnorm` node a function that holds its decomposition in the model's own opset.

    Nodes that agree in types, rank and attributes share an overload. Earlier `ai.ortnorm` functions are replaced,
    so a second call changes nothing. A model without our nodes keeps its IR version and imports.
    """
    calls = find_calls(model, lambda node: node.domain == DOMAIN)
    drop_our_functions(model)
    if not calls:
        return
    opset = model.opset_imports[""] = default_opset(*scopes(model))
    model.opset_imports[DOMAIN] = VERSION
    raise_ir_version(model, _IR_WITH_OVERLOADS)

    functions: dict[Call, ir.Function] = {}
    for scope, node, call in calls:
        if call not in functions:
            functions[call] = _function(call, opset)
        node.overload = functions[call].overload
        scope.opset_imports[DOMAIN] = VERSION
    model.functions.update((function.identifier(), function) for function in functions.values())


def _function(call: Call, opset: int) -> ir.Function:
    inputs = [
        ir.Value(name=name, type=ir.TensorType(dtype) if dtype else None)
        for name, dtype in zip(call.input_names, call.dtypes, strict=True)
    ]
    w = OnnxWriter(opset)
    present = [None if dtype is None else value for value, dtype in zip(inputs, call.dtypes, strict=True)]
    results = w.fresh(decompose(w, call, present))
    # A function cannot leave a gap among its outputs, so a slot that the node skips gets a placeholder.
    results = w.fresh([w.constant(0.0, ir.DataType.FLOAT) if value is None else value for value in results])
    outputs = [value for value in results if value is not None]
    for value, name in zip(outputs, call.output_names, strict=True):
        value.name = name
    for value in inputs:
        value.type = None

    body = ir.Graph(inputs, [], nodes=[], opset_imports={"": opset})
    Names(body).give(w.nodes, "")
    body.extend(w.nodes)
    body.outputs.extend(outputs)
    overload = hashlib.sha256(repr((call, opset)).encode()).hexdigest()[:12]
    attributes = [ir.Attr(name, ir.AttributeType.UNDEFINED, None) for name in OPS[call.op].attributes]
    return ir.Function(DOMAIN, call.op, overload, graph=body, attributes=attributes)
