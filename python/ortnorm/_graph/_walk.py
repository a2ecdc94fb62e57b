"""Reading nodes, and walking the graphs and functions of a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import onnx_ir as ir

from ortnorm._errors import ModelError
from ortnorm._ops import DOMAIN

Scope = ir.Graph | ir.Function

_GRAPH_TYPES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


def qualified_name(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def is_standard(node: ir.Node, *op_types: str) -> bool:
    return node.domain == "" and node.op_type in op_types


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def subgraphs(node: ir.Node) -> list[tuple[str, ir.Graph]]:
    found = []
    for attr in node.attributes.data.values():
        if attr.type in _GRAPH_TYPES and not attr.is_ref():
            graphs = [attr.as_graph()] if attr.type == ir.AttributeType.GRAPH else attr.as_graphs()
            found += [(attr.name, graph) for graph in graphs]
    return found


def walk(graph: ir.Graph, path: str = "") -> Iterator[tuple[ir.Node, str]]:
    """Every node, each before those of its subgraphs, with the path of the subgraph that holds it."""
    for node in graph:
        yield node, path
        for name, body in subgraphs(node) if node.attributes.data else ():
            yield from walk(body, f"{path}/{node.name or node.op_type}.{name}".removeprefix("/"))


def is_passive(node: ir.Node, index: int) -> bool:
    """Whether a node reads only the shape or the type of an input."""
    return node.domain in ("", DOMAIN) and (node.op_type, index) in (("Shape", 0), ("Size", 0), ("CastLike", 1))


def sources(graph: ir.Graph, values: Iterable[ir.Value | None]) -> set[ir.Node]:
    """The nodes whose results reach the contents of `values`, which are of `graph` or its subgraphs."""
    owners = {value: node for node, _ in walk(graph) for _, body in subgraphs(node) for value in body.inputs}
    pending, found = list(values), set()
    while pending:
        value = pending.pop()
        if value is None or (node := value.producer() or owners.get(value)) is None or node in found:
            continue
        found.add(node)
        pending += (operand for index, operand in enumerate(node.inputs) if not is_passive(node, index))
        pending += (result for _, body in subgraphs(node) for result in body.outputs)
    return found


def nested(scope: Scope) -> list[Scope]:
    """`scope` and all its subgraphs. It takes a fraction of the time of onnx-ir's own."""
    found = [scope]
    for graph in found:
        found += [body for node in graph if node.attributes.data for _, body in subgraphs(node)]
    return found


def scopes(model: ir.Model) -> list[Scope]:
    """The main graph and the user's functions."""
    return [model.graph, *(function for function in model.functions.values() if function.domain != DOMAIN)]


def called_function(model: ir.Model, node: ir.Node) -> ir.Function | None:
    """The user's local function that `node` calls. The bodies of our own ops do not count."""
    if not model.functions or node.domain == DOMAIN:
        return None
    return model.functions.get(node.op_identifier())


def function_calls(model: ir.Model, graph: ir.Graph) -> Iterator[tuple[ir.Node, ir.Function]]:
    for node in graph.all_nodes():
        if (function := called_function(model, node)) is not None:
            yield node, function


def sort_nodes(model: ir.Model) -> None:
    """Puts producers first. onnxruntime takes nodes in any order, so files have them in any order."""
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        if not _is_sorted(graph):
            try:
                graph.sort()
            except ValueError:
                raise ModelError("its nodes form a cycle") from None


def _is_sorted(graph: ir.Graph) -> bool:
    seen: set[ir.Node | None] = {None}
    for node, _ in walk(graph):
        for value in node.inputs:
            if value is not None and value.producer() not in seen:
                return False
        seen.add(node)
    return True
