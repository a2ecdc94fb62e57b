"""Follows an epilogue from its first step on: a Mul, two Adds and an activation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from ortnorm.fusion.common import View, either_order, find_activation, scalar, use_count
from ortnorm.fusion.epilogue._steps import Step, fits, only_reader, other_operand


@dataclass
class Epilogue:
    y: ir.Value
    inputs: dict[str, ir.Value] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    absorbed: list[str] = field(default_factory=list)
    divisor: ir.Value | None = None

    def take(self, name: str, y: ir.Value) -> None:
        self.absorbed.append(name)
        self.y = y


def begin(step: Step) -> Epilogue:
    return Epilogue(step.output, dict(step.inputs), dict(step.attributes), [step.name], step.divisor)


def extend(view: View, epilogue: Epilogue, is_ready: Callable[[ir.Value], bool]) -> Epilogue:
    """`is_ready` says whether a value can be an input of the new node."""

    def next_operand(op: str) -> tuple[ir.Value, ir.Value] | None:
        node = view.sole_reader(epilogue.y) if not epilogue.absorbed else only_reader(view, epilogue.y, op)
        other = other_operand(node, epilogue.y) if node is not None and view.op(node) == op else None
        if node is None or other is None or not fits(view, other, epilogue.y) or not is_ready(other):
            return None
        return other, node.outputs[0]

    if found := next_operand("Mul"):
        epilogue.inputs["output_scale"], offset = _without_offset(view, found[0])
        epilogue.attributes |= {"scale_offset": offset} if offset else {}
        epilogue.take("output_scale", found[1])
    free = ["residual", "output_bias"]
    while free and (found := next_operand("Add")):
        is_full = view.shape(found[0]) == view.shape(epilogue.y) or 1 not in (view.shape(found[0]) or (1,))[1:]
        is_last = only_reader(view, found[1], "Add") is None
        slot = free.pop(0 if is_full and is_last and len(view.shape(found[0]) or ()) > 1 else -1)
        epilogue.inputs[slot] = found[0]
        epilogue.take(slot, found[1])
    is_measured = use_count(epilogue.y) != len(view.readers(epilogue.y))
    if epilogue.absorbed and not is_measured and (activation := find_activation(view, epilogue.y)) is not None:
        epilogue.attributes |= activation.attributes("output_")
        epilogue.take(activation.name, activation.output)
    return epilogue


def _without_offset(view: View, scale: ir.Value) -> tuple[ir.Value, float]:
    """The s of 1 + s, as modulation has it."""
    node = view.made_by(scale, "Add") if only_reader(view, scale, "Mul") and not view.is_constant(scale) else None
    for value, number in either_order(node) if node else ():
        if scalar(view, number) == 1 and view.same_shape(value, scale):
            return value, 1.0
    return scale, 0.0
