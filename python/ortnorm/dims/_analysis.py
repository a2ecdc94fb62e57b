"""One walk over a model that gives every tensor its fact.

It starts from the graph's inputs and constants alone. Shapes in value_info are never read, since nothing checks them
and edits leave them stale.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy.typing as npt
import onnx_ir as ir

from ortnorm._graph import (
    MAX_RANK,
    called_function,
    check_limits,
    constant_tensor,
    dimension_names,
    qualified_name,
    read_tensor,
    standard_opset,
    subgraphs,
)
from ortnorm.dims import (  # noqa: F401 (importing registers the rules)
    _layout_rules,
    _math_rules,
    _own_rules,
    _product_rules,
    _schemas,
    _window_rules,
)
from ortnorm.dims._facts import RULES, UNKNOWN, Call, Fact, NotKnownError, normalize_axis, tensor_fact
from ortnorm.dims._sizes import Size, Symbols
from ortnorm.dims._tables import Tables

# A malformed node makes a rule trip over a list or a number. Its outputs are then unknown.
_RULE_FAILURES = (NotKnownError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def _declared_type(value: ir.Value) -> ir.DataType | None:
    # Not isinstance, which for onnx_ir's types goes through a protocol's slow check.
    return (value.dtype or None) if type(value.type) is ir.TensorType else None


class Analysis:
    """The facts of a model, taking input axes that share one of `trusted_names` to be equal."""

    def __init__(self, model: ir.Model, trusted_names: Collection[str] = ()) -> None:
        self.symbols = Symbols()
        self.malformed: set[ir.Node] = set()
        self._model = model
        self._tables = Tables()
        self._trusts_names = bool(trusted_names)
        self._opset = standard_opset(model)
        self._facts: dict[ir.Value, Fact] = {}
        # Nested loops are walked again for each guess at their state. This bounds the total.
        self._visits_left = 8 * check_limits(model) + 10_000

        inputs = [self._declared(value, trusted_names) for value in model.graph.inputs]
        self._walk(model.graph, inputs, {}, always_runs=True)

    def __getitem__(self, value: ir.Value) -> Fact:
        return self._facts.get(value, UNKNOWN)

    def __setitem__(self, value: ir.Value, fact: Fact) -> None:
        self._facts[value] = fact

    def shape(self, value: ir.Value) -> tuple[Size, ...] | None:
        """The shape, with every equality that the walk found."""
        shape = self[value].shape
        return None if shape is None else self.symbols.resolve_all(shape)

    def stored_tensor(self, value: ir.Value) -> ir.TensorProtocol | None:
        """The tensor of a Constant node, or of an initializer that cannot be overridden."""
        if not self[value].constant:
            return None
        node = value.producer()
        if node is None:
            return value.const_value if value.is_initializer() else None
        return constant_tensor(node.attributes) if qualified_name(node) == "Constant" else None

    def _short_input(self, node: ir.Node, index: int) -> npt.NDArray[Any] | None:
        value = node.inputs[index] if index < len(node.inputs) else None
        tensor = None if value is None else self.stored_tensor(value)
        return read_tensor(tensor) if tensor is not None and tensor.size <= 2 * MAX_RANK else None

    def _declared(self, value: ir.Value, trusted_names: Collection[str] = ()) -> Fact:
        if value.shape is None or not isinstance(value.type, ir.TensorType):
            return Fact(dtype=_declared_type(value))
        shape = tuple(
            self.symbols.opaque("name", name)
            if name is not None and name in trusted_names
            else self.symbols.dimension(dim if isinstance(dim, int) else None)
            for dim, name in zip(value.shape, dimension_names(value), strict=True)
        )
        return Fact(shape, dtype=_declared_type(value))

    def _walk(
        self, graph: ir.Graph, inputs: Sequence[Fact | None], bindings: Mapping[str, ir.Attr], always_runs: bool = False
    ) -> list[Fact]:
        """`bindings` are the attributes of the function call that the graph is within."""
        for index, value in enumerate(graph.inputs):
            fact = (inputs[index] if index < len(inputs) else None) or UNKNOWN
            self[value] = fact if fact.dtype else fact._replace(dtype=_declared_type(value))
        for value in graph.initializers.values():
            # From IR 4 on, an initializer that is also an input is only a default.
            fixed = not value.is_graph_input() or (self._model.ir_version < 4 and graph is self._model.graph)
            if fixed and value.const_value is not None:
                self[value] = tensor_fact(value.const_value)
        self._visits_left -= len(graph) + len(graph.initializers) + 1
        for node in graph:
            self._visit(node, bindings, always_runs)
        return [self[value] for value in graph.outputs]

    def _visit(self, node: ir.Node, bindings: Mapping[str, ir.Attr], always_runs: bool) -> None:
        attributes = {}
        for name, attribute in node.attributes.items():
            if attribute.ref_attr_name is None:
                attributes[name] = attribute
            elif (bound := bindings.get(attribute.ref_attr_name)) is not None:
                attributes[name] = ir.Attr(name, bound.type, bound.value)
        inputs = [None if value is None else self[value] for value in node.inputs]
        stored = functools.partial(self._short_input, node)
        op, count = qualified_name(node), len(node.outputs)
        call = Call(op, inputs, attributes, count, self.symbols, always_runs, self._trusts_names, stored)

        facts: Sequence[Fact] = ()
        bodies = [body for _, body in subgraphs(node)]
        if (function := called_function(self._model, node)) is not None:
            self.malformed.add(node)  # Whatever its name, it is not the op of that name.
            defaults = {name: default for name, default in function.attributes.items() if default.value is not None}
            facts = self._walk(function.graph, inputs, defaults | attributes, always_runs)
        elif not _schemas.is_well_formed(node, call, self._opset):
            self.malformed.add(node)
        elif call.op in RULES:
            first, *others = self._apply_rule(call)
            facts = [self._tables.follow(node, call, first), *others]
        else:
            try:
                if call.op in ("If", "Loop", "Scan"):
                    facts, bodies = self._control_flow(call, bindings), []
                elif not bodies:
                    facts = _schemas.infer(node, call, self._opset)
            except _RULE_FAILURES:
                pass
        for body in bodies:  # Nothing is known of their inputs, and any guess made about them is withdrawn.
            self._walk(body, (), bindings)
        for index, value in enumerate(node.outputs):
            fact = facts[index] if index < len(facts) else UNKNOWN
            if fact.dtype is None and node not in self.malformed:
                fact = fact._replace(dtype=_schemas.shared_type(node, call, self._opset, index))
            self[value] = self._checked(fact, value)

    def _apply_rule(self, call: Call) -> list[Fact]:
        try:
            result = RULES[call.op](call)
        except _RULE_FAILURES:
            result = UNKNOWN
        constant = not call.op.startswith("ai.ortnorm.") and all(f is None or f.constant for f in call.inputs)
        if call.op == "CastLike":
            constant = call.fact(0).constant
        dtype = _schemas.result_type(call)
        return [
            Fact(
                fact.shape, fact.entries, fact.dtype or (dtype if index == 0 or call.op == "Split" else None), constant
            )
            for index, fact in enumerate([result] if isinstance(result, Fact) else result)
        ]

    def _checked(self, fact: Fact, value: ir.Value) -> Fact:
        """Keeps a fact within the limits. A declared type is believed, since runtimes refuse a wrong one."""
        shape, entries, dtype, constant = fact
        if shape is not None:
            shape = tuple(map(self.symbols.dimension, shape)) if len(shape) <= MAX_RANK else None
        if entries is not None:
            if shape in ((len(entries),), ()) and (shape or len(entries) == 1):
                entries = tuple(e if e is not None and self.symbols.is_small(e) else None for e in entries)
            else:
                entries = None
        return Fact(shape, entries, dtype or _declared_type(value), constant)

    def _control_flow(self, call: Call, bindings: Mapping[str, ir.Attr]) -> list[Fact]:
        if call.op == "If":
            then, otherwise = (self._walk(call.attr(name), (), bindings) for name in ("then_branch", "else_branch"))
            if call.fact(0).entries in ((0,), (1,)):
                return [fact._replace(constant=False) for fact in (otherwise if 0 in call.entries(0) else then)]
            return [self._join(a, b) for a, b in zip(then, otherwise, strict=True)]
        if call.op == "Loop":
            body = call.attr("body")
            counters = [self._declared(value) for value in body.inputs[:2]]
            state, stacked = self._iterate(body, counters, call.inputs[2:], [], 1, bindings)
        elif call.op == "Scan" and self._opset >= 9:
            count = call.attr("num_scan_inputs")
            slices = []
            for fact, axis in zip(call.inputs[-count:], call.attr("scan_input_axes") or [0] * count, strict=True):
                shape = None if fact is None else fact.shape
                if shape is not None:
                    axis = normalize_axis(axis, len(shape))
                    shape = shape[:axis] + shape[axis + 1 :]
                slices.append(Fact(shape, dtype=(fact or UNKNOWN).dtype))
            state, stacked = self._iterate(call.attr("body"), [], call.inputs[:-count], slices, 0, bindings)
        else:
            raise NotKnownError
        return state + [
            Fact(None if f.shape is None else call.unknown(len(f.shape) + 1), dtype=f.dtype) for f in stacked
        ]

    def _iterate(
        self,
        body: ir.Graph,
        before: list[Fact],
        initial: Sequence[Fact | None],
        after: list[Fact],
        first_output: int,
        bindings: Mapping[str, ir.Attr],
    ) -> tuple[list[Fact], list[Fact]]:
        """Facts of a loop's final state and of its other outputs.

        Guesses that the state keeps its first shape, and gives up the axes that the body changes until the guess
        holds. By induction it then holds in every iteration.
        """
        first = [Fact(f.shape, dtype=f.dtype) if f else UNKNOWN for f in initial]
        state = first
        while True:
            if self._visits_left <= 0:
                state = [Fact(dtype=fact.dtype) for fact in state]
            results = self._walk(body, [*before, *state, *after], bindings)[first_output:]
            joined = [self._join(*pair) for pair in zip(state, results[: len(state)], strict=True)]
            if self._kept_axes(first, joined) == self._kept_axes(first, state):
                return [self._join(*pair) for pair in zip(first, joined, strict=True)], results[len(state) :]
            state = joined

    def _kept_axes(self, first: Sequence[Fact], state: Sequence[Fact]) -> list[list[bool] | None]:
        resolve = self.symbols.resolve
        return [
            None
            if a.shape is None or b.shape is None
            else [resolve(x) == resolve(y) for x, y in zip(a.shape, b.shape, strict=True)]
            for a, b in zip(first, state, strict=True)
        ]

    def _join(self, a: Fact, b: Fact) -> Fact:
        """What holds of a tensor that is one or the other."""
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return Fact(dtype=a.dtype or b.dtype)
        pairs = zip(self.symbols.resolve_all(a.shape), self.symbols.resolve_all(b.shape), strict=True)
        return Fact(tuple(x if x == y else self.symbols.fresh() for x, y in pairs), dtype=a.dtype or b.dtype)
