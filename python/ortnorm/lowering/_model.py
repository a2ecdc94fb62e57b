"""Walking a model, and the bookkeeping that both ONNX outputs share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set

import onnx_ir as ir
import onnx_ir.passes.common as passes

from ortnorm._errors import ModelError
from ortnorm._ops import DOMAIN, VERSION
from ortnorm.lowering._call import Call, describe, refuse
from ortnorm.lowering._types import Types

Scope = ir.Graph | ir.Function

_OLDEST_OPSET = 7  # the first with NumPy's broadcasting
_FALLBACK_OPSET = 18


def scopes(model: ir.Model) -> list[Scope]:
    """The main graph and the user's functions."""
    return [model.graph, *(function for function in model.functions.values() if function.domain != DOMAIN)]


def graphs(scope: Scope) -> Iterator[Scope]:
    yield scope
    yield from scope.subgraphs()


def default_opset(*candidates: Scope) -> int:
    """The standard opset of the first scope that imports one."""
    imports = (scope.opset_imports.get(domain) for scope in candidates for domain in ("", "ai.onnx"))
    return next((version for version in imports if version is not None), _FALLBACK_OPSET)


def find_calls(model: ir.Model, select: Callable[[ir.Node], bool]) -> list[tuple[Scope, ir.Node, Call]]:
    """Describes each selected node.

    A function in which such a node's types or attributes depend on the caller has no single decomposition, so it is
    inlined first. Nothing else is changed.
    """
    while True:
        types = Types(model)
        found = [(scope, node) for scope in scopes(model) for node in scope.all_nodes() if select(node)]
        generic = {s.identifier() for s, node in found if isinstance(s, ir.Function) and _is_generic(node, types)}
        if not generic:
            break
        inline(model, generic)
    everywhere = scopes(model)
    for scope in everywhere:
        if scope.opset_imports.get(DOMAIN, VERSION) != VERSION:
            raise ModelError(f"the model imports {DOMAIN} version {scope.opset_imports[DOMAIN]}; only {VERSION} exists")
    calls = []
    for scope, node in found:
        opset = default_opset(scope, *everywhere)
        call = describe(node, opset, types)
        if opset < _OLDEST_OPSET:
            refuse(node, f"the model's opset is {opset}; lowering needs {_OLDEST_OPSET} or later")
        if opset < 13 and ir.DataType.BFLOAT16 in call.dtypes:
            refuse(node, f"the model's opset is {opset}; bfloat16 needs 13 or later")
        calls.append((scope, node, call))
    return calls


def _is_generic(node: ir.Node, types: Types) -> bool:
    untyped = node.op_type != "Shape" and any(value is not None and not types.dtype(value) for value in node.inputs)
    return untyped or any(attribute.is_ref() for attribute in node.attributes.values())


def inline(model: ir.Model, functions: Set[ir.OperatorIdentifier]) -> None:
    """Replaces each call of these functions by its body, and removes them."""
    if not functions:
        return
    for identifier in functions:  # a function may import another opset only where its nodes mean the same
        imports = model.functions[identifier].opset_imports
        imports.update({domain: version for domain, version in model.opset_imports.items() if domain in imports})
    try:
        passes.InlinePass(lambda function: function.identifier() in functions)(model)
    except (ir.passes.PassError, ir.passes.PreconditionError, ValueError) as error:
        raise ModelError(f"the model's functions cannot be inlined: {str(error.__cause__ or error)!r}") from error
    for identifier in functions:
        model.functions.pop(identifier, None)
    for scope in scopes(model)[1:]:
        for node in scope.all_nodes():
            if node.domain in model.opset_imports:
                scope.opset_imports.setdefault(node.domain, model.opset_imports[node.domain])
    passes.NameFixPass()(model)


def drop_our_functions(model: ir.Model) -> None:
    for identifier in [identifier for identifier in model.functions if identifier[0] == DOMAIN]:
        del model.functions[identifier]


def raise_ir_version(model: ir.Model, version: int) -> None:
    if model.ir_version < 4 <= version:
        # IR 3 lists every weight among the inputs. From IR 4 on, that would let a caller override it.
        for graph in model.graphs():
            for value in [value for value in graph.inputs if value.is_initializer()]:
                graph.inputs.remove(value)
    model.ir_version = max(model.ir_version, version)


class Names:
    """Hands out names that nothing in a scope or its subgraphs has."""

    def __init__(self, scope: Scope) -> None:
        self._taken: set[str | None] = set()
        self._counts: dict[str, int] = {}
        for graph in graphs(scope):
            self._taken.update(value.name for value in graph.inputs)
            if isinstance(graph, ir.Graph):
                self._taken.update(graph.initializers)
            for node in graph:
                self._taken.update((node.name, *(value.name for value in node.outputs)))

    def give(self, nodes: Sequence[ir.Node], prefix: str) -> None:
        """Names the nodes, and those of their outputs that have no name."""
        for node in nodes:
            stem = name = prefix + node.op_type
            while name in self._taken:
                self._counts[stem] = self._counts.get(stem, 0) + 1
                name = f"{stem}_{self._counts[stem]}"
            self._taken.add(name)
            node.name = name
            node.outputs[0].name = node.outputs[0].name or name
