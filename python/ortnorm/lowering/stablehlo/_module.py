"""A model as a StableHLO module."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from ortnorm._errors import ModelError
from ortnorm._graph import (
    constant_tensor,
    default_opset,
    dimension_names,
    drop_our_functions,
    inline,
    is_standard,
    raise_ir_version,
)
from ortnorm._ops import DOMAIN
from ortnorm.dims import Analysis
from ortnorm.lowering.common import NodeError, refuse
from ortnorm.lowering.ops import STANDARD, decompose, describe
from ortnorm.lowering.stablehlo import _mlir
from ortnorm.lowering.stablehlo._constants import MALFORMED, fold, stored_constant
from ortnorm.lowering.stablehlo._convolution import HloWriter
from ortnorm.lowering.stablehlo._function import Dynamic, Size, Tensor, UnsupportedError, is_static
from ortnorm.lowering.stablehlo._nodes import RULES, Site


class CustomCall(NamedTuple):
    """A node that stayed a `stablehlo.custom_call`, and why."""

    name: str
    op_type: str
    domain: str
    reason: str


class StableHLO(NamedTuple):
    """The module's text, and the nodes in it that were not converted."""

    text: str
    custom_calls: tuple[CustomCall, ...]


def to_stablehlo(
    model: ir.Model,
    *,
    strict: bool = False,
    shapes: Mapping[str, Sequence[int]] | None = None,
    prepare: Callable[[ir.Model], object] | None = None,
) -> StableHLO:
    """A module whose `@main` takes the graph's inputs in order and returns its outputs. `model` is not changed.

    `shapes` fixes the sizes of inputs, by name. A node that cannot be converted becomes a `stablehlo.custom_call`,
    or raises ModelError if `strict`. `prepare` may rewrite the copy once it has those sizes and no functions.
    """
    model = model.clone()
    raise_ir_version(model, 4)
    drop_our_functions(model)
    inline(model, set(model.functions), everywhere=True)
    for value in [value for value in model.graph.inputs if value.is_initializer()]:
        model.graph.inputs.remove(value)  # an argument cannot have a default
    named_sizes = _fix_shapes(model.graph, shapes or {})
    if prepare is not None:
        prepare(model)
    return _Module(model, named_sizes, strict).write()


def _fix_shapes(graph: ir.Graph, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """Gives the inputs their sizes, and returns the size that each dimension name now has."""
    inputs = {value.name: value for value in graph.inputs}
    named: dict[str, int] = {}
    for name, given in shapes.items():
        if name not in inputs:
            raise ModelError(f"a shape is given for {name!r}, but the model's inputs are {list(inputs)}")
        value, sizes = inputs[name], [operator.index(size) for size in given]
        if any(size < 0 for size in sizes):
            raise ModelError(f"the shape given for {name!r} is {sizes}; sizes cannot be negative")
        if value.shape is not None:
            declared = [dim if isinstance(dim, int) and dim >= 0 else None for dim in value.shape]
            if len(declared) != len(sizes) or any(a not in (None, b) for a, b in zip(declared, sizes, strict=True)):
                raise ModelError(f"the shape given for {name!r} is {sizes}, but the model declares {declared}")
            for label, size in zip(dimension_names(value), sizes, strict=True):
                if label is not None and named.setdefault(label, size) != size:
                    raise ModelError(f"the given shapes make dimension {label!r} both {named[label]} and {size}")
        value.shape = ir.Shape(sizes)
    for value in graph.inputs:
        if value.shape is not None:
            pairs = zip(dimension_names(value), value.shape, strict=True)
            value.shape = ir.Shape([named.get(label or "", dim) for label, dim in pairs])
    return named


def _live_nodes(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that an output depends on."""
    needed = set(graph.outputs)
    live = []
    for node in reversed(graph):
        if not needed.isdisjoint(node.outputs):
            live.append(node)
            needed.update(_operands(node))
    return live[::-1]


def _operands(node: ir.Node) -> list[ir.Value]:
    """A node's inputs, then the outer values that its subgraphs read."""
    captured: dict[ir.Value, None] = {}
    for attribute in node.attributes.values():
        if attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            for body in attribute.value if attribute.type == ir.AttributeType.GRAPHS else [attribute.value]:
                used = [*(value for inner in body.all_nodes() for value in inner.inputs), *body.outputs]
                captured.update(dict.fromkeys(v for v in used if v is not None and v.graph is node.graph))
    return [*(value for value in node.inputs if value is not None), *captured]


class _Module:
    """One conversion, node by node."""

    def __init__(self, model: ir.Model, named_sizes: Mapping[str, int], strict: bool) -> None:
        self._graph = model.graph
        self._opset = default_opset(model.graph)
        self._strict = strict
        names = {name for value in self._graph.inputs for name in dimension_names(value) if name}
        self._analysis = Analysis(model, names)
        self._w = HloWriter()
        self._tensors: dict[ir.Value, Tensor] = {}
        self._sizes: dict[Hashable, Size] = dict(named_sizes.items())  # by the analysis's symbol, or by dimension name
        self._custom_calls: list[CustomCall] = []

    def write(self) -> StableHLO:
        w = self._w
        for value in self._graph.inputs:
            tensor = self._tensors[value] = w.argument(self._typed(value))
            for name, size in zip(dimension_names(value), tensor.sizes or (), strict=False):
                self._sizes.setdefault(name, size)
        for node in _live_nodes(self._graph):
            try:
                results = self._convert(node)
            except UnsupportedError as error:
                results = self._custom_call(node, str(error))
            for value, result in zip(node.outputs, results, strict=True):
                if result is not None:
                    self._tensors[value] = result
                    for symbol, size in zip(self._analysis.shape(value) or (), result.sizes or (), strict=False):
                        self._sizes.setdefault(symbol, size)

        outputs = [self._tensor(value) for value in self._graph.outputs]
        returned = ", ".join([w.use(tensor) for tensor in outputs])
        arguments = ", ".join(
            _labelled(v, f"{t.name}: {t.type}") for v, t in zip(self._graph.inputs, w.arguments, strict=True)
        )
        types = ", ".join(_labelled(value, self._tensor(value).type) for value in self._graph.outputs)
        ending = f"return {returned} : {', '.join(tensor.type for tensor in outputs)}" if outputs else "return"
        lines = ["module {", f"  func.func public @main({arguments}) -> ({types}) {{", "    "]
        text = "\n".join(lines) + "\n    ".join([*w.lines, f"{ending}\n  }}\n}}\n"])
        return StableHLO(text, tuple(self._custom_calls))

    def _tensor(self, value: ir.Value) -> Tensor:
        if value not in self._tensors:
            stored = value.const_value
            if stored is None:
                raise ModelError(f"value {value.name!r} is used, but no node, input or initializer gives it")
            if stored.dtype not in _mlir.ELEMENT_TYPES:
                node = ir.node("Constant", [], {"value": stored}, outputs=[ir.Value(name=value.name)], name=value.name)
                (self._tensors[value],) = filter(None, self._custom_call(node, "has no StableHLO type"))
            else:
                self._tensors[value] = stored_constant(stored)
        return self._tensors[value]

    def _proved(self, value: ir.Value) -> tuple[Size, ...] | None:
        shape = self._analysis.shape(value)
        return None if shape is None else tuple(map(self._size, shape))

    def _size(self, key: Hashable) -> Size:
        if isinstance(key, int) and key >= 0:
            return key
        return Dynamic() if key is None or isinstance(key, int) else self._sizes.setdefault(key, Dynamic())

    def _typed(self, value: ir.Value) -> Tensor:
        """A value that nothing here computes: what is proved of it, filled in with what the model declares."""
        if value.type is not None and not isinstance(value.type, ir.TensorType):
            return Tensor(ir.DataType.UNDEFINED, None)
        sizes = self._proved(value)
        if value.shape is not None and not value.is_graph_input():
            pairs = zip(value.shape, dimension_names(value), strict=True)
            declared = tuple(self._size(dim if isinstance(dim, int) else name) for dim, name in pairs)
            if sizes is None:
                sizes = declared
            elif len(sizes) == len(declared):
                sizes = tuple(
                    b if is_static([b]) and not is_static([a]) else a for a, b in zip(sizes, declared, strict=True)
                )
        return Tensor(self._analysis[value].dtype or value.dtype or ir.DataType.UNDEFINED, sizes)

    def _convert(self, node: ir.Node) -> Sequence[Tensor | None]:
        if is_standard(node, "Constant"):
            stored = constant_tensor(node.attributes)
            if stored is None or stored.dtype not in _mlir.ELEMENT_TYPES:
                raise UnsupportedError("has no StableHLO type")
            return [stored_constant(stored)]
        inputs = [None if value is None else self._tensor(value) for value in node.inputs]
        if (folded := fold(node, inputs, self._opset, self._analysis)) is not None:
            return folded
        if node.domain != DOMAIN and not is_standard(node, *STANDARD, *RULES):
            raise UnsupportedError("no lowering for this operator")
        if any(tensor is not None and tensor.type == _mlir.TOKEN for tensor in inputs):
            raise UnsupportedError("an input has no StableHLO type")
        try:
            if node.domain == DOMAIN or node.op_type in STANDARD:
                return decompose(self._w, describe(node, self._opset, self), inputs)
            results = RULES[node.op_type](Site(self._w, node, inputs, self._proved))
            return [results] if isinstance(results, Tensor) else results
        except NodeError as error:
            raise UnsupportedError(error.problem) from error
        except MALFORMED as error:
            raise UnsupportedError(f"is malformed: {error!r}") from error

    # `describe` reads types here, since fixed shapes make them more exact than the model's.

    def dtype(self, value: ir.Value) -> ir.DataType:
        return self._tensor(value).dtype

    def rank(self, value: ir.Value) -> int:
        return len(self._tensor(value).shape)

    def _custom_call(self, node: ir.Node, reason: str) -> list[Tensor | None]:
        if self._strict:
            refuse(node, f"cannot be converted to StableHLO: {reason}")
        self._custom_calls.append(CustomCall(node.name or "", node.op_type, node.domain, reason))
        operands = _operands(node)
        results = [self._typed(value) if value.name else None for value in node.outputs]
        listed = ", ".join(f"{_mlir.string(name or '?')} = {_mlir.attribute(a)}" for name, a in node.attributes.items())
        attributes: dict[str, object] = {
            "call_target_name": _mlir.string(f"{node.domain or 'onnx'}.{node.op_type}"),
            "onnx.name": _mlir.string(node.name or ""),
            "onnx.attributes": f"{{{listed}}}",
        }
        captured = operands[sum(value is not None for value in node.inputs) :]
        for side, values in (("inputs", [*node.inputs, *captured]), ("outputs", node.outputs)):
            names = (_mlir.string((value and value.name) or "") for value in values)
            attributes[f"onnx.{side}"] = f"[{', '.join(names)}]"
        self._w.emit_many("custom_call", [*map(self._tensor, operands)], [r for r in results if r], attributes)
        return results


def _labelled(value: ir.Value, text: str) -> str:
    return f"{text} {{onnx.name = {_mlir.string(value.name or '')}}}"
