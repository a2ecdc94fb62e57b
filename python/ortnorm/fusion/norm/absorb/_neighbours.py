"""The tensors before a norm that hold its data, and the steps after it that it might absorb."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.dims import Shape
from ortnorm.fusion.common import (
    ANY_RANK,
    CASTS,
    FLOATS,
    RESHAPES,
    Activation,
    View,
    either_order,
    find_activation,
    operand,
    permutation,
    scalar,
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
class Step:
    """One node after the norm, or all the nodes of an activation. A step with no field set changes at most the type."""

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


def _drops_an_axis(view: View, node: ir.Node) -> bool:
    """A Gather of the only element along an axis, which is how our own function bodies squeeze."""
    if view.op(node) != "Gather" or view.shape(operand(node, 1)) != () or view.entries(operand(node, 1)) != (0,):
        return False
    shape, axis = view.strict.shape(operand(node)) or (), attribute(node, "axis", 0)
    return bool(-len(shape) <= axis < len(shape) and shape[axis] == 1)


def _step(view: View, core: Core, before: Sources, value: ir.Value, frame: Shape | None) -> Step | None:
    node = view.sole_reader(value)
    op = view.op(node)
    if node is None or not op:
        return None
    output = node.outputs[0]
    if op in CASTS:
        return Step(value, output, frame) if view.dtype(output) in FLOATS else None
    if frame is None:
        return None
    if op in ("Mul", "Add", "Div", "Sub"):
        other = next((b for a, b in either_order(node) if a is value), None)
        if other is None:
            return None
        rank = len(view.shape(other) or ())
        if scalar(view, other) == (op in ("Mul", "Div")) and rank <= (1 if frame is ANY_RANK else len(frame)):
            return Step(value, output, frame)
        if op in ("Mul", "Add"):
            return Step(value, output, frame, parameter=broadcast_parameter(view, other, op == "Mul", frame))
    if frame is ANY_RANK or core.is_pinned or core.groups is None or view.shape(output) is None:
        return None
    if operand(node) is value and (op in RESHAPES or _drops_an_axis(view, node)):
        return Step(value, output, view.shape(output), reshape=node)
    perm = permutation(view, node) if op == "Transpose" else None
    if perm and _undoes(perm, before.perm) and view.same_shape(value, before.plain[-1]):
        return Step(value, output, view.shape(output), perm=perm)
    return Step(value, output, view.shape(output), perm=perm, is_detour=True) if perm else None


def open_detour(steps: Sequence[Step]) -> Step | None:
    detours = [step for step in steps if step.is_detour]
    return detours[-1] if len(detours) % 2 else None


def _follows(steps: Sequence[Step], step: Step) -> Step | None:
    """`step` as the next of `steps`, if it can be."""
    if (detour := open_detour(steps)) is not None and (step.perm or step.reshape):
        return replace(step, is_detour=True) if _undoes(step.perm or (), detour.perm or ()) else None
    return None if step.perm and any(earlier.perm for earlier in steps) else step


def epilogue(view: View, core: Core, before: Sources) -> list[Step]:
    """The chain after `core.y`, as far as each value in it serves nothing else."""
    steps: list[Step] = []
    value, frame, activated = core.y, core.frame, "activation" in core.attributes
    while len(steps) < _MAX_EPILOGUE:
        passive = [use for use in value.uses() if view.is_passive(*use)]
        if not all(before.stand_in(view, value, use.idx) for use in passive):
            break
        step: Step | None
        if not activated and (activation := find_activation(view, value)) is not None:
            step, activated = Step(value, activation.output, frame, activation=activation), True
        else:
            step = _step(view, core, before, value, frame)
        if step is None or (step.parameter and activated) or (step := _follows(steps, step)) is None:
            break
        steps.append(step)
        value, frame = step.output, step.frame
    return steps
