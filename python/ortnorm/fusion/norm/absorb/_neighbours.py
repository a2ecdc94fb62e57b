"""The tensors before a norm that hold its data, and the steps after it that it might absorb."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from ortnorm.dims import Shape
from ortnorm.fusion.common import (
    ANY_RANK,
    FLOATS,
    Activation,
    Step,
    View,
    next_step,
    operand,
    permutation,
)
from ortnorm.fusion.norm.classify import Core, Parameter, broadcast_parameter

_MAX_EPILOGUE = 16  # Steps. Four parameters and an activation, with a cast or a reshape or two around each.


@dataclass(frozen=True)
class Sources:
    """The tensors that x is a reshaped, widened or transposed copy of, nearest first."""

    plain: list[ir.Value]
    transposed: list[ir.Value]
    perm: tuple[int, ...] = ()

    def stand_in(self, view: View, value: ir.Value, index: int) -> ir.Value | None:
        """A source that can replace `value` as input 0 of a Shape, or as input 1 of a CastLike."""
        for source in reversed((*self.plain, *self.transposed)):
            if view.dtype(source) == view.dtype(value) if index else view.same_shape(source, value):
                return source
        return None


@dataclass(frozen=True)
class Taken:
    """A step as the norm takes it. One with no field set changes at most the type."""

    input: ir.Value
    output: ir.Value
    frame: Shape | None
    parameter: Parameter | None = None
    activation: Activation | None = None
    reshape: ir.Node | None = None
    perm: tuple[int, ...] | None = None
    is_detour: bool = False
    """Whether the Transpose is one of a pair after the norm, between which a model applies its parameters."""


def sources(view: View, core: Core) -> Sources:
    if core.is_pinned:
        return Sources([core.x], [])
    plain = view.upstream(core.x)
    node = view.made_by(plain[-1], "Transpose")
    perm = None if node is None else permutation(view, node)
    # onnxruntime cancels a pair of Transposes; taking one of them would strand the other.
    if node is None or perm is None or view.made_by(operand(node), "Transpose"):
        return Sources(plain, [])
    return Sources(plain, view.upstream(operand(node)), perm)


def _undoes(perm: Sequence[int], earlier: Sequence[int]) -> bool:
    return len(perm) == len(earlier) and all(earlier[axis] == index for index, axis in enumerate(perm))


def _fit(view: View, core: Core, before: Sources, step: Step, frame: Shape | None) -> Taken | None:
    value, output = step.input, step.output
    if step.kind == "activation":
        return Taken(value, output, frame, activation=step.activation)
    if step.kind == "cast":
        return Taken(value, output, frame) if view.dtype(output) in FLOATS else None
    if frame is None:
        return None
    if step.other is not None:
        if step.has_neutral_operand(view) and len(view.shape(step.other) or ()) <= (
            1 if frame is ANY_RANK else len(frame)
        ):
            return Taken(value, output, frame)
        if step.kind in ("multiply", "add"):
            parameter = broadcast_parameter(view, step.other, step.kind == "multiply", frame)
            return Taken(value, output, frame, parameter=parameter)
    if frame is ANY_RANK or core.is_pinned or core.groups is None or view.shape(output) is None:
        return None
    if step.kind == "reshape":
        return Taken(value, output, view.shape(output), reshape=step.node)
    perm = permutation(view, step.node) if step.kind == "transpose" else None
    if perm and _undoes(perm, before.perm) and view.same_shape(value, before.plain[-1]):
        return Taken(value, output, view.shape(output), perm=perm)
    return Taken(value, output, view.shape(output), perm=perm, is_detour=True) if perm else None


def open_detour(steps: Sequence[Taken]) -> Taken | None:
    detours = [step for step in steps if step.is_detour]
    return detours[-1] if len(detours) % 2 else None


def _follows(steps: Sequence[Taken], step: Taken) -> Taken | None:
    """`step` as the next of `steps`, if it can be."""
    if (detour := open_detour(steps)) is not None and (step.perm or step.reshape):
        return replace(step, is_detour=True) if _undoes(step.perm or (), detour.perm or ()) else None
    return None if step.perm and any(earlier.perm for earlier in steps) else step


def epilogue(view: View, core: Core, before: Sources) -> list[Taken]:
    """The chain after `core.y`, as far as each value in it serves nothing else."""
    steps: list[Taken] = []
    value, frame, activated = core.y, core.frame, "activation" in core.attributes
    while len(steps) < _MAX_EPILOGUE:
        passive = [use for use in value.uses() if view.is_passive(*use)]
        if not all(before.stand_in(view, value, use.idx) for use in passive):
            break
        found = next_step(view, value)
        step = None if found is None else _fit(view, core, before, found, frame)
        if step is None or (activated and (step.parameter or step.activation)):
            break
        if (step := _follows(steps, step)) is None:
            break
        activated |= step.activation is not None
        steps.append(step)
        value, frame = step.output, step.frame
    return steps
