"""The one matcher of epilogues: reads the steps that follow a tensor, one after another.

A norm, a convolution and an Activation node each take as many of them as they have slots for.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.fusion.common._activations import Activation, find_activation
from ortnorm.fusion.common._constants import scalar
from ortnorm.fusion.common._view import CASTS, RESHAPES, View, either_order, operand

Kind = Literal["activation", "add", "subtract", "multiply", "divide", "batch_norm", "cast", "reshape", "transpose"]

_ARITHMETIC: dict[str, Kind] = {"Add": "add", "Sum": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"}


class Step(NamedTuple):
    """One node, or all the nodes of an activation. Nothing else reads the contents of `input`."""

    kind: Kind
    input: ir.Value
    output: ir.Value
    other: ir.Value | None = None
    """What is added, subtracted, multiplied or divided by."""
    activation: Activation | None = None

    @property
    def node(self) -> ir.Node:
        """The last."""
        node = self.output.producer()
        assert node is not None
        return node

    def has_neutral_operand(self, view: View) -> bool:
        """Whether it adds 0 or multiplies by 1. That may still raise the rank."""
        return self.other is not None and scalar(view, self.other) == (self.kind in ("multiply", "divide"))


def next_step(view: View, value: ir.Value) -> Step | None:
    """Other nodes may still read the shape or type of `value`."""
    if (activation := find_activation(view, value)) is not None:
        return Step("activation", value, activation.output, activation=activation)
    node = view.sole_reader(value)
    op = view.op(node)
    if node is None or not op:
        return None
    if op in _ARITHMETIC:
        other = next((b for a, b in either_order(node) if a is value), None)
        return None if other is None else Step(_ARITHMETIC[op], value, node.outputs[0], other)
    kind: Kind
    if op in CASTS:
        kind = "cast"
    elif op in RESHAPES or _drops_an_axis(view, node):
        kind = "reshape"
    elif op == "Transpose":
        kind = "transpose"
    elif op == "BatchNormalization" and _is_inference(node):
        kind = "batch_norm"
    else:
        return None
    return Step(kind, value, node.outputs[0]) if operand(node) is value else None


def _drops_an_axis(view: View, node: ir.Node) -> bool:
    """A Gather of the only element along an axis, which is how our own function bodies squeeze."""
    if view.op(node) != "Gather" or view.shape(operand(node, 1)) != () or view.entries(operand(node, 1)) != (0,):
        return False
    shape, axis = view.strict.shape(operand(node)) or (), attribute(node, "axis", 0)
    return bool(-len(shape) <= axis < len(shape) and shape[axis] == 1)


def _is_inference(node: ir.Node) -> bool:
    has_statistics = any(value.name for value in node.outputs[1:])
    return not (attribute(node, "training_mode", 0) or has_statistics) and bool(attribute(node, "spatial", 1))
