"""Finds and describes the nodes to lower."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import onnx_ir as ir

from ortnorm._errors import ModelError
from ortnorm._graph import OLDEST_OPSET, Scope, default_opset, inline, nested, origin_in, scopes
from ortnorm._ops import DOMAIN, VERSION
from ortnorm.lowering.common import Call, refuse
from ortnorm.lowering.onnx._standard import has_full_parameters
from ortnorm.lowering.onnx._types import Types
from ortnorm.lowering.ops import describe


def find_calls(model: ir.Model, select: Callable[[ir.Node], bool]) -> list[tuple[Scope, ir.Node, Call]]:
    """Describes each selected node.

    A function in which such a node's types or attributes depend on the caller has no single decomposition, so it is
    inlined first. Nothing else is changed.
    """
    while True:
        types = Types(model)
        found = [(scope, node) for scope in scopes(model) for graph in nested(scope) for node in graph if select(node)]
        generic = {s.identifier() for s, node in found if isinstance(s, ir.Function) and _is_generic(node, types)}
        if not generic:
            break
        inline(model, generic, everywhere=True)
    everywhere = scopes(model)
    for scope in everywhere:
        if scope.opset_imports.get(DOMAIN, VERSION) != VERSION:
            raise ModelError(f"the model imports {DOMAIN} version {scope.opset_imports[DOMAIN]}; only {VERSION} exists")
    calls = []
    for scope, node in found:
        opset = default_opset(scope, *everywhere)
        call = describe(node, opset, types)
        if opset < OLDEST_OPSET:
            refuse(node, f"the model's opset is {opset}; lowering needs {OLDEST_OPSET} or later")
        if opset < 13 and ir.DataType.BFLOAT16 in call.dtypes:
            refuse(node, f"the model's opset is {opset}; bfloat16 needs 13 or later")
        if call.op in ("LayerNorm", "RMSNorm") or call.get("sets") == "layer":
            inputs = dict(zip(call.input_names, node.inputs, strict=True))
            call = call.having(has_full_parameters=has_full_parameters(call, inputs))
        calls.append((scope, node, dataclasses.replace(call, origin=origin_in(node.metadata_props))))
    return calls


def _is_generic(node: ir.Node, types: Types) -> bool:
    untyped = node.op_type != "Shape" and any(value is not None and not types.dtype(value) for value in node.inputs)
    return untyped or any(attribute.is_ref() for attribute in node.attributes.values())
