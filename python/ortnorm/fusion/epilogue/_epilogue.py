"""Follows an epilogue from its first step on: a Mul, two Adds and an activation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from ortnorm.fusion.common import Step, View, either_order, next_step, scalar, use_count
from ortnorm.fusion.epilogue._openings import Opening, fits, only_reader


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


def begin(step: Opening) -> Epilogue:
    return Epilogue(step.output, dict(step.inputs), dict(step.attributes), [step.name], step.divisor)


def extend(view: View, epilogue: Epilogue, is_ready: Callable[[ir.Value], bool]) -> Epilogue:
    """`is_ready` says whether a value can be an input of the new node."""

    def following(kind: str) -> Step | None:
        """Not even the shape may be read of a tensor that will be gone. A norm's X stands in for its own result."""
        y = _past_copies(view, epilogue.y)
        is_measured = use_count(y) != len(view.readers(y))
        step = None if (epilogue.absorbed or y is not epilogue.y) and is_measured else next_step(view, y)
        if step is None or step.kind != kind:
            return None
        return step if step.other is None or (fits(view, step.other, step.input) and is_ready(step.other)) else None

    if "output_scale" not in epilogue.inputs and (step := following("multiply")) and step.other is not None:
        epilogue.inputs["output_scale"], offset = _without_offset(view, step.other)
        epilogue.attributes |= {"scale_offset": offset} if offset else {}
        epilogue.take("output_scale", step.output)
    free = ["residual", "output_bias"]
    while free and (step := following("add")) and step.other is not None:
        shape = view.shape(step.other) or ()
        is_full = len(shape) > 1 and (shape == view.shape(step.input) or 1 not in shape[1:])
        slot = free.pop(0 if is_full and only_reader(view, _past_copies(view, step.output), "Add") is None else -1)
        epilogue.inputs[slot] = step.other
        epilogue.take(slot, step.output)
    if epilogue.absorbed and (step := following("activation")) and step.activation is not None:
        epilogue.attributes |= step.activation.attributes("output_")
        epilogue.take(step.activation.name, step.output)
    return epilogue


def _past_copies(view: View, value: ir.Value) -> ir.Value:
    while (copy := only_reader(view, value, "Identity")) is not None:
        value = copy.outputs[0]
    return value


def _without_offset(view: View, scale: ir.Value) -> tuple[ir.Value, float]:
    """The s of 1 + s, as modulation has it."""
    node = view.made_by(scale, "Add") if only_reader(view, scale, "Mul") and not view.is_constant(scale) else None
    for value, number in either_order(node) if node else ():
        if scalar(view, number) == 1 and view.same_shape(value, scale):
            return value, 1.0
    return scale, 0.0
