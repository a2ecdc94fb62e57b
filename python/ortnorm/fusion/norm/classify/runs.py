"""Which elements of a tensor belong together, in a form that reshaping does not change.

Row-major order is cut into runs of axes, each either distinct or pooled. Statistics of [N, C, H, W] over groups of
channels are (N*G distinct, C/G*H*W pooled), whether the graph views the tensor as [N, G, -1] or [N, G, C/G, H, W].
A parameter is described the same way: distinct where it varies, pooled where it is broadcast.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ortnorm.dims import Shape, Size, pad, product, quotient
from ortnorm.fusion.common import broadcasts_to


class Run(NamedTuple):
    size: Size
    distinct: bool


Runs = tuple[Run, ...]

# Layers repeat their shapes, so a few answers serve a whole model.
remembered = functools.lru_cache(maxsize=1024)


def merged(runs: Iterable[Run]) -> Runs:
    """The canonical form: no run of size 1, and no two neighbours of one kind."""
    result: list[Run] = []
    for run in runs:
        if run.size == 1:
            continue
        if result and result[-1].distinct == run.distinct:
            run = Run(product((result.pop().size, run.size)), run.distinct)
        result.append(run)
    return tuple(result)


def pooled_over(shape: Shape, axes: Collection[int]) -> Runs:
    return _pooled_over(shape, tuple(axes))


@remembered
def _pooled_over(shape: Shape, axes: tuple[int, ...]) -> Runs:
    return merged(Run(size, axis not in axes) for axis, size in enumerate(shape))


def distinct_count(runs: Runs) -> Size:
    return product(run.size for run in runs if run.distinct)


def by_axis(runs: Runs, shape: Shape) -> list[list[Run]] | None:
    """The runs within each axis of `shape`, or None if they do not line up with its axes."""
    pending = list(reversed(runs))
    result: list[list[Run]] = []
    for size in shape:
        result.append([])
        while size != 1:
            if not pending:
                return None
            run = pending.pop()
            if (rest := quotient(size, run.size)) is not None:
                result[-1].append(run)
                size = rest
            elif (rest := quotient(run.size, size)) is not None:
                result[-1].append(Run(size, run.distinct))
                pending.append(Run(rest, run.distinct))
                size = 1
            else:
                return None
    return None if pending else result


@remembered
def broadcast(runs: Runs, shape: Shape, target: Shape) -> Runs | None:
    """The runs of a tensor after broadcasting it, or None unless it is proved to broadcast to exactly `target`."""
    axes = by_axis(runs, pad(shape, len(target))) if broadcasts_to(shape, target) else None
    if axes is None:
        return None
    return merged(run for inner, wanted in zip(axes, target, strict=True) for run in inner or [Run(wanted, False)])


def transposed(runs: Runs, shape: Shape, perm: Sequence[int]) -> Runs | None:
    axes = by_axis(runs, shape)
    return None if axes is None else merged(run for axis in perm for run in axes[axis])


@remembered
def reframed(dims: Shape, shape: Shape, target: Shape) -> Shape | None:
    """The shape that a parameter of shape `dims` needs when the tensor it applies to is reshaped to `target`."""
    if shape == target:
        return dims
    runs = broadcast(pooled_over(dims, ()), dims, shape)
    axes = None if runs is None else by_axis(runs, target)
    if axes is None or any(len(inner) > 1 for inner in axes):
        return None
    return tuple(inner[0].size if inner and inner[0].distinct else 1 for inner in axes)
