"""Reads the standard norm nodes and onnxruntime's contrib ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import onnx_ir as ir

from ortnorm._graph import GROUP_NODE, attribute
from ortnorm.dims import Shape
from ortnorm.fusion.common import ANY_RANK, RefusalError, View, fill, is_used, operand, optional_operand
from ortnorm.fusion.norm.classify import (
    Attributes,
    Core,
    Family,
    Form,
    Parameter,
    broadcast_parameter,
    channel_form,
    group_runs,
    layer_form,
    runs,
)
from ortnorm.fusion.norm.recognise import _read_statistic
from ortnorm.fusion.norm.recognise._statistic import Moment

_T = TypeVar("_T", int, float)


def _setting(node: ir.Node, name: str, kind: type[_T], default: Any = None) -> _T:
    """An attribute of a node that may have had no schema to check it."""
    value = attribute(node, name, default)
    if not isinstance(value, kind):
        raise RefusalError(f"attribute {name} is missing or not of type {kind.__name__}")
    return value


def _start(view: View, node: ir.Node, family: Family, default_epsilon: float = 1e-5) -> Core:
    epsilon = _setting(node, "epsilon", float, default_epsilon)
    if not 0 <= epsilon < float("inf"):
        raise RefusalError(f"epsilon is {epsilon:g}")
    x, y = operand(node), node.outputs[0]
    types = frozenset((view.dtype(y),))
    return Core(node, node.op_type, family, x, y, view.shape(x), None, {"epsilon": epsilon}, types)


def _used_outputs(node: ir.Node, *slots: str | None) -> dict[str, ir.Value]:
    """The further outputs that are in use. None stands for one that our op lacks."""
    used = {}
    for index, value in enumerate(node.outputs[1:]):
        if is_used(value):
            slot = slots[index] if index < len(slots) else None
            if slot is None:
                raise RefusalError(f"output {index + 1} is in use, and has no counterpart")
            used[slot] = value
    return used


def _affine(view: View, node: ir.Node, scale: int, bias: int | None) -> list[tuple[ir.Value, bool]]:
    """The scale and bias, but for those that change nothing, which exporters write as the inputs are required."""
    given = [(operand(node, scale), True), (None if bias is None else optional_operand(node, bias), False)]
    return [
        (value, multiplies)
        for value, multiplies in given
        if value is not None
        and not (view.dtype(value) == view.dtype(operand(node)) and fill(view, value) == int(multiplies))
    ]


def _along(frame: Shape | None, axis: int | None) -> Shape | None:
    return None if frame is None else tuple(size if index == axis else 1 for index, size in enumerate(frame))


def _per_channel(core: Core, form: Form, affine: list[tuple[ir.Value, bool]]) -> None:
    if core.frame is not None and len(core.frame) < 2:
        if form.op != "BatchNorm" or not core.frame:
            raise RefusalError(f"the data has rank {len(core.frame)}")
        core.frame = None
    core.form = form
    dims = _along(core.frame, form.channel)
    core.parameters = [Parameter(value, multiplies, dims, core.frame or ()) for value, multiplies in affine]


def _over_last_axes(view: View, core: Core, axis: int, affine: list[tuple[ir.Value, bool]]) -> Core:
    if core.frame is None and -len(ANY_RANK) <= axis < 0:
        core.frame = ANY_RANK
    if core.frame is None:
        core.form = Form(layer_form(core.family, 1, 0).op, {"axis": axis})
    else:
        rank = len(core.frame)
        if not -rank <= axis < rank:
            raise RefusalError(f"axis {axis} is out of range for rank {rank}")
        core.form = layer_form(core.family, rank, axis % rank)
        core.groups = runs.pooled_over(core.frame, core.form.axes)
    core.parameters = [broadcast_parameter(view, value, multiplies, core.frame) for value, multiplies in affine]
    for parameter in core.parameters if core.frame is not None else ():
        # onnxruntime also takes any shape with the right number of elements.
        shape, frame = view.shape(parameter.value) or (), core.frame or ()
        pairs = zip(reversed(shape), reversed(frame), strict=False)
        if len(shape) > len(frame) or any(
            isinstance(a, int) and isinstance(b, int) and a not in (1, b) for a, b in pairs
        ):
            raise RefusalError("its scale or bias does not broadcast to the data")
    return core


def _layer_norm(view: View, node: ir.Node) -> Core:
    core = _start(view, node, "layer")
    core.outputs = _used_outputs(node, "Mean", "InvStdDev")
    if core.outputs:
        core.attributes["stash_type"] = stash = _setting(node, "stash_type", int, 1)
        if stash not in (ir.DataType.FLOAT, ir.DataType.BFLOAT16):
            raise RefusalError(f"statistics of stash_type {stash} are in use")
    return _over_last_axes(view, core, _setting(node, "axis", int, -1), _affine(view, node, 1, 2))


def _rms_norm(view: View, node: ir.Node) -> Core:
    core = _start(view, node, "rms")
    core.outputs = _used_outputs(node)
    return _over_last_axes(view, core, _setting(node, "axis", int, -1), _affine(view, node, 1, None))


def _skip_layer_norm(view: View, node: ir.Node) -> Core:
    simplified = "Simplified" in node.op_type
    core = _start(view, node, "rms" if simplified else "layer", default_epsilon=1e-12)
    core.outputs = _used_outputs(node, None, None, "Sum")
    core.inputs["skip"] = Parameter(operand(node, 1), False)
    if (bias := optional_operand(node, 3 if simplified else 4)) is not None:
        core.inputs["skip_bias"] = Parameter(bias, False)
    return _over_last_axes(view, core, -1, _affine(view, node, 2, None if simplified else 3))


def _instance_norm(view: View, node: ir.Node) -> Core:
    core = _start(view, node, "group")
    _per_channel(core, channel_form("InstanceNorm", 0), _affine(view, node, 1, 2))
    if core.frame is not None:
        core.groups = runs.pooled_over(core.frame, range(2, len(core.frame)))
    return core


def _grouped(view: View, node: ir.Node, groups: int, last: bool) -> Core:
    if groups < 1:
        raise RefusalError(f"the number of groups is {groups}")
    core = _start(view, node, "group")
    form = channel_form("GroupNorm", len(core.frame or ()), last, num_groups=groups)
    _per_channel(core, form, _affine(view, node, 1, 2))
    if core.frame is not None and form.channel is not None:
        channels = core.frame[form.channel]
        if isinstance(channels, int) and channels % groups:
            raise RefusalError(f"{groups} groups do not divide {channels} channels")
        core.groups = group_runs(core.frame, form.channel, groups)
    return core


def _group_norm(view: View, node: ir.Node) -> Core:
    groups = _setting(node, "num_groups", int)
    core = _grouped(view, node, groups, last=False)
    core.spelling = GROUP_NODE if view.opset >= 21 else core.spelling
    if view.opset < 21:
        if any(view.shape(parameter.value) not in ((groups,), None) for parameter in core.parameters):
            raise RefusalError(f"before opset 21, scale and bias must have one element for each of {groups} groups")
        core.parameters = [replace(parameter, groups=groups) for parameter in core.parameters]
    return core


def _contrib_group_norm(view: View, node: ir.Node) -> Core:
    last = bool(_setting(node, "channels_last", int, 1))
    core = _grouped(view, node, _setting(node, "groups", int), last)
    activation = _setting(node, "activation", int, 0)
    if activation not in (0, 1):
        raise RefusalError(f"activation {activation} is unknown")
    if activation:
        core.attributes["activation"] = "silu"
    if node.op_type == "SkipGroupNorm":
        core.outputs = _used_outputs(node, "Sum")
        skip, shape = operand(node, 3), view.shape(operand(node, 3))
        if shape is None or len(shape) not in (2, 4):
            raise RefusalError("skip is not known to have rank 2 or 4")
        if len(shape) == 2:
            shape = (shape[0], 1, 1, shape[1]) if last else (*shape, 1, 1)
        core.inputs["skip"] = Parameter(skip, False, shape)
        if (bias := optional_operand(node, 4)) is not None:
            length = view.shape(bias) or ()
            core.inputs["skip_bias"] = Parameter(bias, False, None if last else (*length, 1, 1))
    return core


def _with_own_statistics(view: View, node: ir.Node) -> Core | None:
    """A BatchNormalization that is handed the mean and variance of its own input, as tf2onnx writes a LayerNorm."""
    core = _start(view, node, "layer")
    if core.frame is None or len(core.frame) < 2:
        return None
    core.groups = runs.pooled_over(core.frame, set(range(len(core.frame))) - {1})
    for index, moment in ((3, Moment.MEAN), (4, Moment.VARIANCE)):
        try:
            found = _read_statistic.read(view, operand(node, index))
        except RefusalError:
            return None
        wanted = (view.origin(core.x), core.groups, runs.pooled_over(core.frame[1:2], ()))
        if not found.is_plain(moment) or (found.subject, found.groups, found.layout) != wanted:
            return None
        core.types |= found.types
    dims = _along(core.frame, 1)
    core.parameters = [
        Parameter(value, multiplies, dims, core.frame) for value, multiplies in _affine(view, node, 1, 2)
    ]
    return core


def _batch_norm(view: View, node: ir.Node) -> Core:
    core = _start(view, node, "batch")
    if not attribute(node, "spatial", 1):
        raise RefusalError("spatial=0 keeps statistics for each position")
    if attribute(node, "training_mode", 0):
        core.attributes |= {"training_mode": 1, "momentum": attribute(node, "momentum", 0.9)}
        core.outputs = _used_outputs(node, "running_mean", "running_var")
    elif any(value.name for value in node.outputs[1:]):
        raise RefusalError("it has training outputs but no training_mode, which runtimes read differently")
    elif (own := _with_own_statistics(view, node)) is not None:
        return own
    if view.dtype(operand(node, 3)) != view.dtype(operand(node, 4)):
        raise RefusalError("mean and var are not known to have the same type")
    _per_channel(core, channel_form("BatchNorm", 0), [(operand(node, 1), True), (operand(node, 2), False)])
    core.inputs = {"mean": Parameter(operand(node, 3), False), "var": Parameter(operand(node, 4), False)}
    if core.frame is not None:
        core.groups = runs.pooled_over(core.frame, set(range(len(core.frame))) - {1})
    return core


def _over_axes(view: View, node: ir.Node, axes: Sequence[int], **deviation: float | str) -> Core:
    """onnxruntime's own results are wrong at the edges for these, so no origin is noted to lower to."""
    x, y = operand(node), node.outputs[0]
    attributes: Attributes = {"epsilon": 0.0, **deviation}
    core = Core(node, node.op_type, "layer", x, y, view.frame(x), None, attributes, frozenset((view.dtype(y),)))
    core.spelling, rank = None, len(view.frame(x))
    if core.frame is ANY_RANK and not (axes and all(-rank <= axis < 0 for axis in axes)):
        if len(axes) != 1:
            raise RefusalError("the rank of the data is unknown, and the axes of the statistics depend on it")
        core.frame, core.form = None, Form("LayerNorm", {"axis": axes[0], "single_axis": 1})
    elif not all(-rank <= axis < rank for axis in axes):
        raise RefusalError(f"the axes {list(axes)} are out of range for rank {rank}")
    else:
        core.groups = runs.pooled_over(view.frame(x), {axis % rank for axis in axes or range(rank)})
    return core


def _lp_norm(view: View, node: ir.Node) -> Core:
    if (p := attribute(node, "p", 2)) != 2:
        raise RefusalError(f"it is an L{p} norm")
    return _over_axes(view, node, [attribute(node, "axis", -1)], statistic="square", average="sum", keep_zero=1)


def _mean_variance_norm(view: View, node: ir.Node) -> Core:
    return _over_axes(view, node, attribute(node, "axes", (0, 2, 3)), outer_epsilon=1e-9)


def _left_alone(reason: str) -> Callable[[View, ir.Node], Core]:
    def refuse(view: View, node: ir.Node) -> Core:
        raise RefusalError(reason)

    return refuse


READERS: dict[str, Callable[[View, ir.Node], Core]] = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "LRN": _left_alone("its sums are over a window of channels"),
    "MeanVarianceNormalization": _mean_variance_norm,
    "RMSNormalization": _rms_norm,
    "SimplifiedLayerNormalization": _rms_norm,
    "com.microsoft.EmbedLayerNormalization": _left_alone("onnxruntime has fused it with the embedding lookups"),
    "com.microsoft.GroupNorm": _contrib_group_norm,
    "com.microsoft.SkipGroupNorm": _contrib_group_norm,
    "com.microsoft.SkipLayerNormalization": _skip_layer_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_layer_norm,
}
