"""Inlining and dropping model-local functions."""

from __future__ import annotations

import itertools
from collections.abc import Set

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ortnorm._errors import ModelError
from ortnorm._graph._walk import function_calls, scopes, subgraphs
from ortnorm._ops import DOMAIN


def drop_our_functions(model: ir.Model) -> None:
    for identifier in [identifier for identifier in model.functions if identifier[0] == DOMAIN]:
        del model.functions[identifier]


def inline(model: ir.Model, chosen: Set[ir.OperatorIdentifier], *, everywhere: bool) -> None:
    """Replaces the main graph's calls of the chosen functions by their bodies, and removes those functions.

    With `everywhere`, the functions that stay are rewritten too. Otherwise they keep their calls, and their callees.
    """
    if not chosen:
        return
    originals = dict(model.functions)
    for identifier, function in originals.items():
        if identifier in chosen:
            model.functions[identifier] = _prepared(model, function)
        elif not everywhere:
            del model.functions[identifier]
    _name_skipped_outputs(model, chosen)
    try:
        InlinePass(lambda function: function.identifier() in chosen)(model)
    except (ir.passes.PassError, ir.passes.PreconditionError, ValueError) as error:
        raise ModelError(f"the model's functions cannot be inlined: {str(error.__cause__ or error)!r}") from error

    model.functions.clear()
    model.functions.update(originals)
    _keep_with_callees(model, [function for identifier, function in originals.items() if identifier not in chosen])
    for scope in scopes(model)[1:] if everywhere else ():
        for node in scope.all_nodes():
            if node.domain in model.opset_imports:
                scope.opset_imports.setdefault(node.domain, model.opset_imports[node.domain])


def _prepared(model: ir.Model, function: ir.Function) -> ir.Function:
    """A copy that the inliner takes."""
    copy = function.clone()
    # A function may import another opset than the model only where its nodes mean the same in both.
    for domain in copy.opset_imports.keys() & model.opset_imports.keys():
        copy.opset_imports[domain] = model.opset_imports[domain]
    for node in copy.all_nodes():
        # The inliner does not see the names in subgraphs that it has yet to enter.
        inner = [v for _, graph in subgraphs(node) for v in (*graph.inputs, *graph.initializers.values())]
        for value in (*node.outputs, *inner):
            value.name = value.name and f"{function.name}/{value.name}"
    return copy


def _name_skipped_outputs(model: ir.Model, chosen: Set[ir.OperatorIdentifier]) -> None:
    """The inliner needs a call to have every output of its function."""
    serial = itertools.count()
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        for node, function in function_calls(model, graph):
            if function.identifier() in chosen and len(node.outputs) <= len(function.outputs):
                node.resize_outputs(len(function.outputs))
                for value in node.outputs:
                    value.name = value.name or f"{function.name}/unused_{next(serial)}"


def _keep_with_callees(model: ir.Model, needed: list[ir.Function]) -> None:
    kept = set(needed)
    for function in needed:
        callees = {callee for _, callee in function_calls(model, function.graph)} - kept
        kept |= callees
        needed += callees
    for identifier, function in list(model.functions.items()):
        if function not in kept:
            del model.functions[identifier]
