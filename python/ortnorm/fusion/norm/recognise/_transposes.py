"""Sets of elements, followed through Transposes. TensorFlow's exporter puts one on each side of a mean."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ortnorm.dims import Shape
from ortnorm.fusion.common import View, operand, permutation
from ortnorm.fusion.norm.classify import runs

_MAX_TRANSPOSES = 4


def permuted(groups: runs.Runs, shape: Shape | None, perm: Sequence[int]) -> runs.Runs | None:
    """None unless the sets keep their order, which runs do not record."""
    axes = None if shape is None else runs.by_axis(groups, shape)
    if shape is None or axes is None:
        return None
    distinct = [axis for axis in perm if any(run.distinct for run in axes[axis])]
    return runs.transposed(groups, shape, perm) if distinct == sorted(distinct) else None


def _chain(view: View, value: ir.Value) -> list[tuple[ir.Node, tuple[int, ...]]]:
    """The Transposes before `value`, nearest first."""
    found: list[tuple[ir.Node, tuple[int, ...]]] = []
    while len(found) < _MAX_TRANSPOSES and (node := view.made_by(view.origin(value), "Transpose")) is not None:
        if (perm := permutation(view, node)) is None:
            break
        found.append((node, perm))
        value = operand(node)
    return found


def before(view: View, value: ir.Value, groups: runs.Runs) -> list[tuple[ir.Value, runs.Runs]]:
    """`value`, then each tensor that it is a transposed copy of, with the same sets in its own terms."""
    found = [(value, groups)]
    for node, perm in _chain(view, value):
        earlier = permuted(found[-1][1], view.shape(node.outputs[0]), sorted(range(len(perm)), key=perm.__getitem__))
        if earlier is None:
            break
        found.append((operand(node), earlier))
    return found


def seen_from(view: View, x: ir.Value, subject: ir.Value, groups: runs.Runs) -> runs.Runs | None:
    """The sets `groups` of `subject` as sets of `x`, if the two are copies of one tensor."""
    known = {view.origin(value): sets for value, sets in before(view, subject, groups)}
    chain = _chain(view, x)
    for depth, value in enumerate((x, *(operand(node) for node, _ in chain))):
        if (result := known.get(view.origin(value))) is not None:
            for node, perm in reversed(chain[:depth]):
                result = None if result is None else permuted(result, view.shape(operand(node)), perm)
            return result
    return None
