"""Recognises an activation by multiplying out its formula, so that order and grouping do not matter."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.fusion.common._constants import is_rounding_of, scalar
from ortnorm.fusion.common._view import FLOATS, MAX_STEPS, View, optional_operand, use_count

# A sum of terms c * v**n * f, where f is 1 or a function of such a sum. Each is keyed (n, f).
_Function = tuple[str, "_Formula"]
_Formula = tuple[tuple[tuple[int, "_Function | None"], float], ...]

_MAX_TERMS = 8  # Of a product, multiplied out. The longest formula needs four.
_MAX_READERS = 4  # Of a value within a formula. Three is the most that one needs, for a cube.

_FUNCTIONS = ("Sigmoid", "Erf", "Tanh", "Exp", "Reciprocal", "Softplus")
_ARITHMETIC = (*_FUNCTIONS, "Add", "Sub", "Neg", "Mul", "Div", "Pow", "Clip", "HardSigmoid")
_SINGLE = ("Relu", "Max", "PRelu", "LeakyRelu", "Gelu", "Swish", "Mish", "HardSwish")
_CONTRIB = ("com.microsoft.QuickGelu", "com.microsoft.Gelu", "com.microsoft.FastGelu")
_PLAIN = {
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "HardSwish": "hard_swish",
    "Mish": "mish",
    "com.microsoft.Gelu": "gelu",
    "com.microsoft.FastGelu": "gelu_tanh",
}
ACTIVATION_OPS = frozenset((*_ARITHMETIC, *_SINGLE, *_CONTRIB))
"""Every op that is an activation, or may be part of one."""


class Activation(NamedTuple):
    name: str
    alpha: float | None
    input: ir.Value
    output: ir.Value

    def attributes(self, prefix: str = "") -> dict[str, str | float]:
        """As our ops spell it."""
        named: dict[str, str | float] = {f"{prefix}activation": self.name}
        return named if self.alpha is None else {**named, f"{prefix}alpha": self.alpha}


def _number(value: float) -> _Formula:
    return (((0, None), value),)


def _apply(name: str, argument: _Formula) -> _Formula:
    return (((0, (name, argument)), 1.0),)


def _add(*formulas: _Formula) -> _Formula:
    terms: dict[tuple[int, _Function | None], float] = {}
    for key, coefficient in (term for formula in formulas for term in formula):
        terms[key] = terms.get(key, 0.0) + coefficient
    return tuple(sorted(terms.items(), key=lambda term: (term[0][0], term[0][1] is not None)))


def _multiply(a: _Formula, b: _Formula) -> _Formula | None:
    if len(a) * len(b) > _MAX_TERMS or (any(f for (_, f), _ in a) and any(f for (_, f), _ in b)):
        return None
    return _add(tuple(((m + n, f or g), c * d) for (m, f), c in a for (n, g), d in b))


def _in_v(*coefficients: float) -> _Formula:
    return tuple(((degree, None), c) for degree, c in enumerate(coefficients) if c)


def _gated(base: float, weight: float, name: str, argument: _Formula) -> _Formula:
    """v * (base + weight * name(argument))"""
    return _add(_in_v(0, base), (((1, (name, argument)), weight),))


_V = _in_v(0, 1)
_CUBIC = math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi)
_FORMULAS = (
    ("silu", _gated(0, 1, "Sigmoid", _V)),
    ("silu", _gated(0, 1, "Reciprocal", _add(_number(1), _apply("Exp", _in_v(0, -1))))),
    ("gelu", _gated(0.5, 0.5, "Erf", _in_v(0, math.sqrt(0.5)))),
    ("gelu_tanh", _gated(0.5, 0.5, "Tanh", _in_v(0, *_CUBIC))),
    ("gelu_tanh", _gated(0, 1, "Sigmoid", _in_v(0, *(2 * c for c in _CUBIC)))),
    ("mish", _gated(0, 1, "Tanh", _apply("Softplus", _V))),
    ("hard_swish", _gated(0, 1, "Saturate", _in_v(0.5, 1 / 6))),
)


def _same(a: _Formula, b: _Formula, dtype: ir.DataType) -> bool:
    return len(a) == len(b) and all(
        m == n
        and is_rounding_of(c, d, dtype)
        and (f == g or bool(f and g and f[0] == g[0] and _same(f[1], g[1], dtype)))
        for ((m, f), c), ((n, g), d) in zip(a, b, strict=False)
    )


def _name_of(formula: _Formula, dtype: ir.DataType) -> str | None:
    return next((name for name, known in _FORMULAS if _same(formula, known, dtype)), None)


def _as_number(formula: _Formula) -> float | None:
    return formula[0][1] if len(formula) == 1 and formula[0][0] == (0, None) else None


def _step(view: View, node: ir.Node, operands: list[_Formula]) -> _Formula | None:
    """Saturate limits its argument to [0, 1]."""
    op, a, b = view.op(node), operands[0], operands[-1]
    number = _as_number(b)
    if op == "HardSigmoid":
        scaled = _multiply(a, _number(attribute(node, "alpha", 0.2)))
        return scaled and _apply("Saturate", _add(scaled, _number(attribute(node, "beta", 0.5))))
    if op == "Clip":
        bounds = [*map(_as_number, operands[1:])] or [attribute(node, name) for name in ("min", "max")]
        scaled = _multiply(a, _number(1 / 6)) if bounds == [0, 6] else None
        return scaled and _multiply(_apply("Saturate", scaled), _number(6))
    if op in _FUNCTIONS:
        return _apply(op, a)
    if op == "Add":
        return _add(a, b)
    if op in ("Sub", "Neg"):
        return _add(a if op == "Sub" else (), tuple((key, -c) for key, c in b))
    if op == "Mul":
        return _multiply(a, b)
    if op == "Div":
        return _multiply(a, _number(1 / number) if number else _apply("Reciprocal", b))
    if op == "Pow" and a == _V and number in (2, 3):
        return (((int(number), None), 1.0),)
    return None


def _constant(view: View, value: ir.Value | None, v: ir.Value) -> float | None:
    """A number that leaves the shape of `v` as it is."""
    shape = view.shape(v)
    if value is None or len(view.shape(value) or ()) > (1 if shape is None else len(shape)):
        return None
    return scalar(view, value, beside=v)


def _spelled(view: View, v: ir.Value, dtype: ir.DataType) -> Activation | None:
    """Follows all that is computed from `v` and numbers, until one value is left that has readers."""
    formulas: dict[ir.Value | None, _Formula] = {v: _V}
    waiting = dict.fromkeys(view.readers(v))

    def read(value: ir.Value | None) -> _Formula | None:
        if value in formulas:
            return formulas[value]
        number = _constant(view, value, v)
        return None if number is None else _number(number)

    for _ in range(MAX_STEPS):
        for node in waiting:
            operands = [known for value in node.inputs if (known := read(value)) is not None]
            if len(operands) == len(node.inputs):
                break
        else:
            return None
        formula = _step(view, node, operands) if node.graph is v.graph else None
        if formula is None:
            return None
        del waiting[node]
        output = node.outputs[0]
        if not waiting and (name := _name_of(formula, dtype)):
            return Activation(name, None, v, output)
        if output.is_graph_output() or use_count(output) > _MAX_READERS:
            return None
        formulas[output] = formula
        waiting |= dict.fromkeys(use.node for use in output.uses())
    return None


def _single(view: View, node: ir.Node, v: ir.Value) -> tuple[str, float | None] | None:
    op = view.op(node)
    others = [value for value in node.inputs if value is not None and value is not v]
    if op == "Max" and len(others) == 1 and _constant(view, others[0], v) == 0:
        return "relu", None
    if node.inputs[0] is not v:
        return None
    if op == "Clip" and optional_operand(node, 2) is None and "max" not in node.attributes:
        low = _constant(view, others[0], v) if others else attribute(node, "min")
        return ("relu", None) if low == 0 else None
    if op == "Clip":
        bounds = [_constant(view, value, v) for value in node.inputs[1:]]
        return ("relu6", None) if (bounds or [attribute(node, name) for name in ("min", "max")]) == [0, 6] else None
    if op == "PRelu" and (slope := _constant(view, others[0], v)) is not None:
        return ("leaky_relu", slope) if view.dtype(v) != ir.DataType.DOUBLE and math.isfinite(slope) else None
    if others:
        return None
    if op == "LeakyRelu":
        alpha = attribute(node, "alpha", 0.01)
        return ("leaky_relu", alpha) if math.isfinite(alpha) else None
    if op == "HardSigmoid":
        alpha = attribute(node, "alpha", 0.2)
        return ("hard_sigmoid", alpha) if math.isfinite(alpha) and attribute(node, "beta", 0.5) == 0.5 else None
    if op == "Gelu":
        name = {"none": "gelu", "tanh": "gelu_tanh"}.get(attribute(node, "approximate", "none"))
    elif op in ("Swish", "com.microsoft.QuickGelu"):
        name = "silu" if attribute(node, "alpha", 1.0 if op == "Swish" else 1.702) == 1 else None
    else:
        name = _PLAIN.get(op)
    return None if name is None else (name, None)


def find_activation(view: View, v: ir.Value) -> Activation | None:
    """The activation that is the only use of `v`."""
    dtype = view.dtype(v)
    if dtype is None or dtype not in FLOATS or v.is_graph_output() or use_count(v) > MAX_STEPS:
        return None
    if (node := view.sole_reader(v)) is not None and (found := _single(view, node, v)) is not None:
        return Activation(*found, v, node.outputs[0])
    # Every formula reads v twice at least.
    return _spelled(view, v, dtype) if node is None else None


def activation_before(view: View, y: ir.Value) -> Activation | None:
    """The activation that makes `y`. Its input may have other uses; what lies in between has none."""
    dtype, last = view.dtype(y), y.producer()
    if dtype is None or dtype not in FLOATS or last is None or view.op(last) not in ACTIVATION_OPS:
        return None
    for v in filter(None, last.inputs):
        if not view.is_constant(v) and (found := _single(view, last, v)) is not None:
            return Activation(*found, v, y)
    sources = [y]
    for value in sources:
        node = view.made_by(value, *_ARITHMETIC)
        if node is not None and len(sources) < MAX_STEPS:
            sources += [v for v in node.inputs if v and v not in sources and not view.is_constant(v)]
    for v in sources[1:]:
        formulas: dict[ir.Value, _Formula | None] = {v: _V}
        formula = _formula_of(view, y, v, formulas)
        if formula is not None and (name := _name_of(formula, dtype)):
            inner = [value for value in formulas if value is not v and value is not y]
            if all(_serves_only(value, formulas, y.graph) for value in inner):
                return Activation(name, None, v, y)
    return None


def _formula_of(view: View, value: ir.Value, v: ir.Value, known: dict[ir.Value, _Formula | None]) -> _Formula | None:
    """`value` in terms of `v`. `known` collects the values on the way, but for numbers."""
    if value not in known:
        if (number := _constant(view, value, v)) is not None:
            return _number(number)
        known[value] = None
        if len(known) <= MAX_STEPS and (node := view.made_by(value, *_ARITHMETIC)) is not None:
            operands = [
                formula for source in node.inputs if source and (formula := _formula_of(view, source, v, known))
            ]
            known[value] = _step(view, node, operands) if len(operands) == len(node.inputs) else None
    return known[value]


def _serves_only(value: ir.Value, results: Collection[ir.Value], graph: object) -> bool:
    if value.graph is not graph or value.is_graph_output() or use_count(value) > _MAX_READERS:
        return False
    return all(use.node.outputs and use.node.outputs[0] in results for use in value.uses())
