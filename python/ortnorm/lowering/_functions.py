"""Model-local functions that let our nodes run without the plugin."""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Sequence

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
    counts = collections.Counter(call.op for call in functions)
    guards = [_guard(op, [call for call in functions if call.op == op], opset) for op in counts if counts[op] > 1]
    model.functions.update((function.identifier(), function) for function in (*functions.values(), *guards))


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
    overload = hashlib.sha256(repr((call, opset)).encode()).hexdigest()[:12]
    return _assemble(call.op, overload, inputs, w.nodes, outputs, opset)


def _guard(op: str, calls: Sequence[Call], opset: int) -> ir.Function:
    """A function that no node calls, and that fails shape inference.

    onnxruntime before 1.27 ignores overloads and runs the last function of a name for all its nodes. With this one
    last, it refuses the model and shows the failing node's name, instead of computing something else.
    """
    inputs = [ir.Value(name=name) for name in max((call.input_names for call in calls), key=len)]
    w = OnnxWriter(opset)
    failing = ir.node("Transpose", [w.constant([0], ir.DataType.FLOAT)], {"perm": [1]})
    outputs = [w.op("Identity", failing.outputs[0]) for _ in OPS[op].outputs]
    for value, name in zip(outputs, OPS[op].outputs, strict=True):
        value.name = name
    function = _assemble(op, "", inputs, [w.nodes[0], failing, *w.nodes[1:]], outputs, opset)
    failing.name = "register ortnorm, or run `ortnorm lower`, or use onnxruntime 1.27 or later"
    return function


def _assemble(
    op: str, overload: str, inputs: list[ir.Value], nodes: list[ir.Node], outputs: list[ir.Value], opset: int
) -> ir.Function:
    body = ir.Graph(inputs, [], nodes=[], opset_imports={"": opset})
    Names(body).give(nodes, "")
    body.extend(nodes)
    body.outputs.extend(outputs)
    attributes = [ir.Attr(name, ir.AttributeType.UNDEFINED, None) for name in OPS[op].attributes]
    return ir.Function(DOMAIN, op, overload, graph=body, attributes=attributes)
