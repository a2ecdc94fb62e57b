"""Follows a product's epilogue: a bias, an activation or a gate, a scale, a residual."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import onnx_ir as ir

from ortnorm.dims import Shape, pad
from ortnorm.fusion.common import MAX_STEPS, View, next_step, operand, optional_operand, permutation, use_count
from ortnorm.fusion.epilogue import find_opening
from ortnorm.fusion.matmul._read import Linear, is_vector

# An epilogue's steps come in this order.
_PRODUCT, _BIAS, _ACTIVATION, _GATE, _SCALE, _RESIDUAL = range(6)
_BIASED = {"com.microsoft.BiasGelu": "gelu", "com.microsoft.FastGelu": "gelu_tanh"}


@dataclass(frozen=True)
class After:
    """A product, and its epilogue as far as `y`."""

    linear: Linear
    y: ir.Value
    columns: int
    stage: int = _PRODUCT
    inputs: Mapping[str, ir.Value] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    absorbed: tuple[str, ...] = ()
    passed: tuple[ir.Value, ...] = ()
    partner: After | None = None
    """The product that this one gates."""

    @property
    def is_turned(self) -> bool:
        """Whether a Transpose has put the channels first."""
        return "y_channels_first" in self.attributes

    @property
    def is_plain(self) -> bool:
        """Whether it has a bias at most, as the second and third products of a node do."""
        return self.stage <= _BIAS and not self.is_turned

    def then(self, y: ir.Value, stage: int, *names: str, **inputs: ir.Value) -> After:
        passed, absorbed = (*self.passed, self.y), (*self.absorbed, *names)
        return replace(self, y=y, stage=stage, inputs={**self.inputs, **inputs}, absorbed=absorbed, passed=passed)

    def having(self, attributes: Mapping[str, Any]) -> After:
        return replace(self, attributes={**self.attributes, **attributes})


def begin(linear: Linear) -> After:
    after = After(linear, linear.node.outputs[0], linear.columns)
    return after if linear.bias is None else replace(after, stage=_BIAS, inputs={"B": linear.bias})


def is_shaped(view: View, after: After, rows: Shape) -> bool:
    """Whether the op, given data with those leading axes, writes `y` in its own shape."""
    return after.stage == _RESIDUAL or after.is_turned or view.strict.shape(after.y) == (*rows, after.columns)


def _halves(view: View, after: After) -> After | None:
    y = after.y
    readers = view.readers(y) if use_count(y) <= MAX_STEPS and not y.is_graph_output() else []
    found = find_opening(view, y, readers[0]) if readers and all(r.graph is y.graph for r in readers) else None
    if found is None or found.name != "glu" or found.readers != {*readers}:
        return None
    gate = found.attributes
    if gate["gate_axis"] != len(view.strict.shape(y) or ()) - 1:
        return None
    attributes = {"gate": "first_half" if gate["gate_first"] else "second_half"}
    attributes |= {} if gate["gate"] == "identity" else {"activation": gate["gate"]}
    return replace(after.then(found.output, _GATE, "glu"), columns=after.columns // 2).having(attributes)


def _is_residual(view: View, value: ir.Value, y: ir.Value) -> bool:
    """Whether it looks as large as `y`. The kernel is right either way, but slow where it must broadcast."""
    own, shape = view.shape(value), view.shape(y) or ()
    if own is None or len(own) > len(shape) or view.dtype(value) not in (view.dtype(y), None):
        return False
    return all((size == 1) == (wanted == 1) for size, wanted in zip(pad(own, len(shape)), shape, strict=True))


def _next_turned(view: View, after: After) -> After | None:
    """With the channels first, a scale and a residual may still follow."""
    step = None if after.stage == _RESIDUAL else next_step(view, after.y)
    if step is None or step.other is None or step.other is after.y:
        return None
    shape, own = view.strict.shape(after.y) or (), view.strict.shape(step.other)
    if step.kind == "multiply" and after.stage < _SCALE and own is not None and view.is_constant(step.other):
        is_channels = len(own) <= len(shape) and pad(own, len(shape)) == (1, after.columns, *(1,) * (len(shape) - 2))
        return after.then(step.output, _SCALE, "output_scale", output_scale=step.other) if is_channels else None
    if step.kind == "add" and _is_residual(view, step.other, after.y):
        return after.then(step.output, _RESIDUAL, "residual", residual=step.other)
    return None


def _next(view: View, after: After, rows: Shape, siblings: Mapping[ir.Value, After]) -> After | None:
    stage, rank = after.stage, len(view.strict.shape(after.y) or ())

    def is_row(value: ir.Value | None, size: int) -> bool:
        return value is not None and is_vector(view, value, size) and len(view.strict.shape(value) or ()) <= rank

    reader = view.sole_reader(after.y)
    name = _BIASED.get(view.op(reader)) if stage == _PRODUCT else None
    if reader is not None and name is not None and is_row(optional_operand(reader, 1), after.columns):
        biased = after.then(reader.outputs[0], _ACTIVATION, "bias", name, B=operand(reader, 1))
        return biased.having({"activation": name})
    if stage < _ACTIVATION and (gated := _halves(view, after)) is not None:
        return gated
    if stage == _RESIDUAL or (step := next_step(view, after.y)) is None:
        return None
    y, other = step.output, step.other
    if step.kind == "reshape" and (view.strict.shape(y) or ())[-1:] == (after.columns,):
        return after.then(y, stage)
    if step.kind == "transpose" and is_shaped(view, after, rows) and rank >= 3:
        turns = permutation(view, step.node) == (0, rank - 1, *range(1, rank - 1))
        return after.then(y, stage, "transpose").having({"y_channels_first": 1}) if turns else None
    if step.kind == "cast" and view.dtype(y) == view.dtype(after.linear.weights):
        return after.then(y, stage)
    if step.activation is not None and stage < _ACTIVATION:
        return after.then(y, _ACTIVATION, step.activation.name).having(step.activation.attributes())
    if other is None or other is after.y:
        return None
    if step.kind == "add" and stage < _BIAS and is_row(other, after.columns):
        return after.then(y, _BIAS, "bias", B=other)
    if step.kind == "multiply" and stage == _ACTIVATION and (partner := siblings.get(other)) is not None:
        is_alike = partner.linear[2:5] == after.linear[2:5] and view.same_shape(other, after.y)
        if is_alike and view.sole_reader(other) is step.node:
            return replace(after.then(y, _GATE, "gate"), partner=partner).having({"gate": "sibling"})
    is_number = view.is_constant(other) and view.strict.shape(other) == ()
    if step.kind == "multiply" and stage < _SCALE and (is_number or is_row(other, after.columns) or is_row(other, 1)):
        return after.then(y, _SCALE, "output_scale", output_scale=other)
    if step.kind == "add" and is_shaped(view, after, rows) and _is_residual(view, other, after.y):
        return after.then(y, _RESIDUAL, "residual", residual=other)
    return None


def follow(view: View, linear: Linear, rows: Shape, siblings: Mapping[ir.Value, After]) -> Iterator[After]:
    """Ever longer epilogues that the op can write. `siblings` has the plain ones of products of the same data."""
    after: After | None = begin(linear)
    while after is not None and len(after.passed) < MAX_STEPS:
        if is_shaped(view, after, rows):
            yield after
        after = _next_turned(view, after) if after.is_turned else _next(view, after, rows, siblings)
