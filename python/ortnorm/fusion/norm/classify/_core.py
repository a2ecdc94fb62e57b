"""A recognised norm, before its op is chosen and its neighbours are absorbed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import onnx_ir as ir

from ortnorm._graph import NODE
from ortnorm.dims import Shape, pad, ratio
from ortnorm.fusion.common import ANY_RANK, View, broadcasts_to, operand
from ortnorm.fusion.norm.classify import runs

Attributes = dict[str, int | float | str]
Family = Literal["layer", "rms", "group", "batch"]


@dataclass(frozen=True)
class Form:
    """One of our ops, with the attributes that say where its statistics lie."""

    op: str
    attributes: Attributes
    axes: tuple[int, ...] = ()
    """Layer and RMS norms: the normalized axes of the frame."""
    channel: int | None = None
    """The other norms: the channel axis of the frame."""


@dataclass(frozen=True)
class Parameter:
    """A tensor that multiplies the norm or is added to it."""

    value: ir.Value
    multiplies: bool
    dims: Shape | None = None
    """Its shape when lined up with `frame`, axis by axis."""
    frame: Shape = ()
    groups: int | None = None
    """Set if it has one element for each of so many groups, and not for each channel."""


@dataclass
class Core:
    """`y` is `x` normalized, then put through `parameters`. Both have the shape `frame`."""

    node: ir.Node
    source: str
    family: Family
    x: ir.Value
    y: ir.Value
    frame: Shape | None
    groups: runs.Runs | None
    attributes: Attributes
    types: frozenset[ir.DataType | None]
    """What the graph rounds to on the way from x to y."""
    parameters: list[Parameter] = field(default_factory=list)
    form: Form | None = None
    """A node's own form, in which `parameters` are its scale and bias as they stand."""
    inputs: dict[str, Parameter] = field(default_factory=dict)
    """Further inputs by slot: mean, var, skip, skip_bias."""
    outputs: dict[str, ir.Value] = field(default_factory=dict)
    """Further outputs that are in use, by slot."""
    spelling: str | None = NODE
    """The kind of its `Origin`. None for the inlined body of one of our nodes that had none."""

    @property
    def is_pinned(self) -> bool:
        """Whether other tensors depend on the shape and type of x."""
        return bool(self.outputs) or "skip" in self.inputs

    @property
    def is_textbook(self) -> bool:
        """Whether it divides by what the ops other than GeneralNorm do."""
        return self.attributes.keys().isdisjoint(("statistic", "average", "floor", "outer_epsilon"))


def broadcast_parameter(view: View, value: ir.Value, multiplies: bool, frame: Shape | None) -> Parameter:
    """`value` as the other operand of a Mul or Add. It has no dims if it might raise the rank."""
    expand = view.made_by(value, "Expand")
    if expand is not None and broadcasts_to(view.shape(value), frame):
        value = operand(expand)
    shape = view.shape(value)
    if shape is None or frame is None or len(shape) > len(frame):
        return Parameter(value, multiplies)
    return Parameter(value, multiplies, pad(shape, len(frame)), frame)


def layer_form(family: Family, rank: int, first: int, single: bool = False) -> Form:
    attributes: Attributes = {"axis": first - rank, "single_axis": 1} if single else {"axis": first - rank}
    axes = (first,) if single else tuple(range(first, rank))
    return Form("RMSNorm" if family == "rms" else "LayerNorm", attributes, axes)


def channel_form(op: str, rank: int, last: bool = False, **attributes: int) -> Form:
    return Form(op, {**attributes, "channels_last": 1} if last else {**attributes}, channel=rank - 1 if last else 1)


@runs.remembered
def group_runs(frame: Shape, channel: int, groups: int) -> runs.Runs | None:
    width = ratio(frame[channel], groups)
    if width is None:
        return None
    axes = [[runs.Run(size, axis == 0)] for axis, size in enumerate(frame)]
    axes[channel] = [runs.Run(groups, True), runs.Run(width, False)]
    return runs.merged(run for axis in axes for run in axis)


def forms(core: Core, frame: Shape, groups: runs.Runs) -> tuple[Form, ...]:
    """Every op of ours that takes its statistics over `groups` of a tensor of shape `frame`."""
    return _known_forms(core.family, frame, groups, frame is ANY_RANK)


@runs.remembered
def _known_forms(family: Family, frame: Shape, groups: runs.Runs, any_rank: bool) -> tuple[Form, ...]:
    found = tuple(_forms(family, frame, groups, any_rank))
    return found if found or family != "layer" else tuple(_inner_ranges(frame, groups))


def _inner_ranges(frame: Shape, groups: runs.Runs) -> Iterator[Form]:
    """Only GeneralNorm takes these."""
    for first, end in itertools.combinations(range(len(frame)), 2):
        if runs.pooled_over(frame, range(first, end)) == groups:
            yield Form("LayerNorm", {"axis": first - len(frame), "axis_count": end - first}, tuple(range(first, end)))


def _forms(family: Family, frame: Shape, groups: runs.Runs, any_rank: bool) -> Iterator[Form]:
    rank = len(frame)
    if family != "batch":
        for single in (False, True):
            for first in reversed(range(rank - single)):
                form = layer_form(family, rank, first, single)
                if runs.pooled_over(frame, form.axes) == groups:
                    yield form
    if family == "rms" or any_rank or rank < 2:
        return
    count = ratio(runs.distinct_count(groups), frame[0])
    for channel in sorted({1, rank - 1}):
        last = channel != 1
        others = set(range(rank)) - {channel}
        if family != "batch":
            if rank > 2 and runs.pooled_over(frame, others - {0}) == groups:
                yield channel_form("InstanceNorm", rank, last)
            elif isinstance(count, int) and count > 0 and group_runs(frame, channel, count) == groups:
                yield channel_form("GroupNorm", rank, last, num_groups=count)
        if isinstance(frame[channel], int) and runs.pooled_over(frame, others) == groups:
            training = {} if family == "batch" else {"training_mode": 1}
            yield channel_form("BatchNorm", rank, last, **training)
