"""Model-local functions that let our nodes run without the plugin."""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Sequence

import onnx_ir as ir

from ortnorm._graph import Names, Scope, default_opset, drop_our_functions, inline, raise_ir_version, scopes
from ortnorm._ops import DOMAIN, OPS, VERSION
from ortnorm.lowering.common import Call
from ortnorm.lowering.onnx._find import find_calls
from ortnorm.lowering.onnx._standard import StandardWriter
from ortnorm.lowering.onnx._writer import OnnxWriter
from ortnorm.lowering.ops import decompose

_IR_WITH_OVERLOADS = 10
_WITHOUT_NORM = ("Conv", "ScaledConv", "InvertedResidual", "MatMul", "Attention", "Softmax", "GlobalAveragePool", "Pow")
_OPSET_WITH_CAST_LIKE = 15
_PRODUCT_FAMILIES = ("norm_conv", "block", "matmul", "attention")


def attach_functions(model: ir.Model) -> None:
    """Gives every `ai.ortnorm` node a function that holds its decomposition in the model's own opset.

    Nodes that agree in types, rank and attributes share an overload. Earlier `ai.ortnorm` functions are replaced,
    so a second call changes nothing. A model without our nodes keeps its IR version and imports.
    """
    calls, nested = _find_calls(model)
    drop_our_functions(model)
    if not calls:
        return
    opset = model.opset_imports[""] = default_opset(*scopes(model))
    model.opset_imports[DOMAIN] = VERSION
    raise_ir_version(model, _IR_WITH_OVERLOADS)

    # Many tools drop overloads, so an op's only function has none.
    counts = collections.Counter(call.op for call in {call for _, _, call in calls})
    functions: dict[Call, ir.Function] = {}
    prefix = _prefix_apart_from_inlined(model.graph)
    for scope, node, call in calls:
        if call not in functions:
            is_plain = call in nested or counts[call.op] == 1
            overload = "" if is_plain else hashlib.sha256(repr((call, opset)).encode()).hexdigest()[:12]
            functions[call] = _function(call, overload, opset, prefix)
        node.overload = functions[call].overload
        scope.opset_imports[DOMAIN] = VERSION
        # Its SkipLayerNormalization is slower on the CPU.
        if call.origin is not None and call.op in ("LayerNorm", "LayerNormMatMul"):
            forget_size_names(node)
    guards = [_guard(op, [call for call in functions if call.op == op], opset) for op in counts if counts[op] > 1]
    model.functions.update((function.identifier(), function) for function in (*functions.values(), *guards))


def forget_size_names(node: ir.Node) -> None:
    """With the names that the rewriter proved, onnxruntime would fuse what it did not in the original."""
    for value in filter(None, (*node.inputs, *node.outputs)):
        if value.shape is not None and value.producer() is not None and not value.is_graph_output():
            value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])


def _prefix_apart_from_inlined(graph: ir.Graph) -> str:
    """onnxruntime names an inlined value after the one in the body, without looking for those that it made earlier."""
    names = (*graph.initializers, *(value.name or "" for node in graph for value in node.outputs))
    inlined = sorted(name for name in names if name.startswith("_inlfunc_"))
    return f"{hashlib.sha256(repr(inlined).encode()).hexdigest()[:6]}_" if inlined else ""


def _find_calls(model: ir.Model) -> tuple[list[tuple[Scope, ir.Node, Call]], set[Call]]:
    """Our nodes, and the calls among them that are made from the user's functions.

    onnxruntime drops the overload of a node inside a function, so only one variant of each op can be called from
    there. A function that needs another variant is inlined.
    """
    while True:
        calls = find_calls(model, lambda node: node.domain == DOMAIN)
        nested: dict[str, Call] = {}
        clashing = {
            scope.identifier()
            for scope, _, call in calls
            if isinstance(scope, ir.Function) and nested.setdefault(call.op, call) != call
        }
        if not clashing:
            return calls, set(nested.values())
        inline(model, clashing, everywhere=True)


def _function(call: Call, overload: str, opset: int, prefix: str) -> ir.Function:
    inputs = [ir.Value(name=name) for name in call.input_names]
    present = {value: dtype for value, dtype in zip(inputs, call.dtypes, strict=True) if dtype is not None}
    w = (StandardWriter if call.origin or OPS[call.op].family in _PRODUCT_FAMILIES else OnnxWriter)(opset, present)
    # A conversion to float16 retypes the nodes of a graph but not these. With casts at both ends the body fits either.
    is_float = set(present.values()) - {ir.DataType.BOOL} == {ir.DataType.FLOAT}
    adapts = opset >= _OPSET_WITH_CAST_LIKE and is_float and (call.origin is not None or call.op in _WITHOUT_NORM)
    given = {value: w.cast_anyway(value) if adapts else value for value in present}
    results = decompose(w, call, [given.get(value) for value in inputs])
    for index, (name, value) in enumerate(zip(call.output_names, results, strict=True)):
        if adapts and value is not None and name not in ("Mean", "InvStdDev"):
            results[index] = w.op("CastLike", value, next(iter(present)))
    # A function cannot leave a gap among its outputs, so a slot that the node skips gets a placeholder.
    results = w.fresh([w.constant(0.0, ir.DataType.FLOAT) if value is None else value for value in results])
    outputs = [value for value in results if value is not None]
    for value, name in zip(outputs, call.output_names, strict=True):
        value.name = name
    return _assemble(call.op, overload, inputs, w.nodes, outputs, opset, prefix)


def _guard(op: str, calls: Sequence[Call], opset: int) -> ir.Function:
    """A function that no node calls, and that fails shape inference.

    onnxruntime before 1.27 ignores overloads and runs the last function of a name for all its nodes. With this one
    last, it refuses the model and shows the failing node's name, instead of computing something else. So it does after
    a tool that keeps only the last function of a name, as onnxslim does.
    """
    inputs = [ir.Value(name=name) for name in max((call.input_names for call in calls), key=len)]
    vector = ir.node("Constant", [], {"value": ir.tensor([0.0])})
    failing = ir.node("Concat", [*vector.outputs, *inputs], {"axis": 1})  # A tool may drop inputs that nothing reads.
    outputs = [ir.Value(name=name) for name in OPS[op].outputs]
    # To no type: ONNX's inference stops at a typed output that the node lacks.
    copies = [ir.node("Cast", failing.outputs, {"to": -1}, outputs=[value]) for value in outputs]
    function = _assemble(op, "guard", inputs, [vector, failing, *copies], outputs, opset)
    failing.name = (
        "register ortnorm, or run `ortnorm lower`, or use onnxruntime 1.27 or later; "
        "if another tool has rewritten this file, run `ortnorm optimize` on it again"
    )
    copies[0].name = f"{failing.name}."
    return function


def _assemble(
    op: str,
    overload: str,
    inputs: list[ir.Value],
    nodes: list[ir.Node],
    outputs: list[ir.Value],
    opset: int,
    prefix: str = "",
) -> ir.Function:
    body = ir.Graph(inputs, [], nodes=[], opset_imports={"": opset})
    Names(body).give(nodes, prefix)
    body.extend(nodes)
    body.outputs.extend(outputs)
    attributes = [ir.Attr(name, ir.AttributeType.UNDEFINED, None) for name in OPS[op].attributes]
    return ir.Function(DOMAIN, op, overload, graph=body, attributes=attributes)
