"""Describes a model's convolutions and pools to the cost model."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm._ops import CONVOLUTION_OPS, DOMAIN
from ortnorm.dims import Size, pad
from ortnorm.fusion.common import (
    ACTIVATION_OPS,
    MAX_PARTS,
    Rewrite,
    View,
    activation_before,
    is_fixed,
    operand,
    optional_operand,
    read_slots,
    use_count,
)
from ortnorm.fusion.norm_conv._before import NORMS
from ortnorm.fusion.norm_conv._plan import Plan
from ortnorm.fusion.norm_conv._read import CONVOLUTIONS, is_hand_made
from ortnorm.fusion.norm_conv.cost._backbone import shrinkages
from ortnorm.fusion.norm_conv.cost._blocks import block_mates
from ortnorm.fusion.norm_conv.cost._times import Layer, Link

EVERY_CONVOLUTION = frozenset((*CONVOLUTIONS, "com.microsoft.FusedConv", *(f"{DOMAIN}.{op}" for op in CONVOLUTION_OPS)))
# onnxruntime runs these in its blocked layout, fuses them into a convolution, or removes them.
_BLOCKED = frozenset(
    (
        *("Add", "Sum", "Mul", "Div", "Concat", "BatchNormalization", "Identity", "Dropout", "Resize", "Upsample"),
        *("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Erf", "Gelu"),
        *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"),
    )
)
_THEIR_ACTIVATIONS = ("Clip", "HardSigmoid", "Tanh")  # It fuses these into a convolution with any attributes.
_LINKING = _BLOCKED | ACTIVATION_OPS | {*NORMS, "Pad", "Cast", "Elu"}
_MAX_VISITS = 48  # Nodes that one search for neighbours passes. It keeps the time linear along a residual stream.
# Weights. Reading more would slow every load, and in so wide a layer our direct sums keep up with onnxruntime's.
_MAX_SURVEYED = 1 << 16

_Neighbours = Callable[[ir.Node], list[tuple[ir.Node | None, bool, bool]]]


def describe_layers(rewrite: Rewrite, nodes: Iterable[ir.Node], plans: Mapping[ir.Node, Plan]) -> dict[ir.Node, Layer]:
    """Of the convolutions and pools among `nodes`. `plans` are those of the candidates."""
    view = rewrite.view
    described = ((node, _convolution(view, node) or _pool(view, node)) for node in nodes)
    layers = {node: layer for node, layer in described if layer is not None}
    producers, consumers = _remembered(view, _producers), _remembered(view, _consumers)
    shrinkage = shrinkages(view, layers)
    # An activation between two convolutions goes to the first.
    activated = {plan.after.activation.output for plan in plans.values() if plan.after.activation}
    for node, layer in layers.items():
        layer.shrinkage = shrinkage.get(node)
        layer.producers, layer.plain_input = _links(node, producers, layers)
        layer.consumers, layer.plain_output = _links(node, consumers, layers)
        if (plan := plans.get(node)) is not None:
            has_norm = plan.before.norm is not None or plan.before.data[0].producer() in rewrite.undecided
            joined = ["concat"] * (len(plan.before.data) > 1)
            layer.state = "candidate"
            shared = plan.before.activation
            theirs = shared.name if shared is not None and shared.output in activated else None
            layer.shares_activation = theirs is not None
            absorbed = (name for name in plan.before.absorbed if name != theirs)
            layer.before = tuple(dict.fromkeys((*joined, *["norm"] * has_norm, *absorbed)))
            # If the convolution stays, a norm of ours after it takes the addends at no cost.
            free = ("embedding", "residual") if view.sole_reader(plan.after.y) in rewrite.new_norms else ()
            layer.after = tuple("skip" if name in free else name for name in plan.after.absorbed)
            layer.pads, layer.upsample = plan.before.pads, plan.before.upsample or ()
            activation = activation_before(view, operand(node))
            layer.is_rectified = activation is not None and activation.name in ("relu", "relu6")
            layer.strands_activation = view.op(view.sole_reader(plan.after.y)) in _THEIR_ACTIVATIONS
            conv, layer.is_fast = plan.conv, rewrite.is_fast(node) and layer.is_fixed
            if (
                (max(conv.kernel) > 1 or layer.is_fast)
                and conv.groups == 1
                and conv.channels * conv.filters * math.prod(conv.kernel) <= _MAX_SURVEYED
            ):
                layer.is_hand_made = is_hand_made(view, conv)
    for layer in layers.values():
        layer.block_mates = block_mates(layer)
    return layers


def _static(sizes: Iterable[Size]) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in sizes)


def _integers(node: ir.Node, name: str, default: tuple[int, ...]) -> tuple[int, ...]:
    """An attribute of a node that may have had no schema to check it."""
    given = attribute(node, name)
    values = tuple(given) if isinstance(given, list | tuple) else (given,)
    return values if values and all(isinstance(value, int) for value in values) else default


def _convolution(view: View, node: ir.Node) -> Layer | None:
    if view.op(node) not in EVERY_CONVOLUTION:
        return None
    is_ours = node.domain == DOMAIN
    weights = optional_operand(node, 0 if is_ours else 1)
    shape = None if weights is None else view.shape(weights)
    filters, channels, *kernel = _static(shape) if shape and len(shape) > 2 else (None, None)
    result = _static(pad(view.shape(node.outputs[0]) or (), 1))
    transposed = node.op_type == "ConvTranspose" or attribute(node, "transposed") == 1
    groups, ones = _integers(node, "group", (1,))[0], (1,) * len(kernel)
    if transposed:
        channels, filters = filters, channels and channels * groups
    else:
        channels = channels and channels * groups
    return Layer(
        state="ours" if is_ours else "theirs",
        channels=channels,
        filters=filters,
        kernel=tuple(kernel),
        strides=_integers(node, "strides", ones),
        dilations=_integers(node, "dilations", ones),
        groups=groups,
        transposed=transposed,
        batch=result[0] if len(result) > 1 else None,
        sizes=result[2:],
        pads=_integers(node, "pads", ()),
        is_fixed=all(is_fixed(view, value) for value in node.inputs[1:3] if value and not is_ours),
    )


def _pool(view: View, node: ir.Node) -> Layer | None:
    """onnxruntime pools whole vectors of channels in its blocked layout, even if that takes a reorder on each side."""
    kernel = _integers(node, "kernel_shape", ()) if view.op(node) in ("MaxPool", "AveragePool") else ()
    if len(kernel) != 2 or len(node.outputs) != 1:
        return None
    shape = (*_static(view.shape(node.outputs[0]) or ()), *[None] * 4)[:4]
    return Layer(
        state="pool",
        channels=shape[1],
        filters=shape[1],
        kernel=kernel,
        strides=_integers(node, "strides", (1, 1)),
        dilations=(1, 1),
        groups=shape[1] or 1,
        transposed=False,
        batch=shape[0],
        sizes=shape[2:],
        pads=_integers(node, "pads", ()),
    )


def _producers(view: View, node: ir.Node) -> Iterable[ir.Node | None]:
    """Of the feature maps that `node` reads. None stands for a graph input."""
    if (slots := read_slots(view, node)) is not None:
        values = [*slots.data, *(slots.inputs[slot] for slot in ("skip", "residual") if slot in slots.inputs)]
    elif view.op(node) in ("Add", "Sum", "Sub", "Mul", "Div", "Max", "Concat"):
        values = [value for value in node.inputs[:MAX_PARTS] if value is not None]
    else:
        values = [operand(node)]
    return [value.producer() for value in values if not view.is_constant(value)]


def _consumers(view: View, node: ir.Node) -> Iterable[ir.Node | None]:
    """None stands for a graph output."""
    for value in node.outputs:
        if value.is_graph_output() or use_count(value) > MAX_PARTS:
            yield None
        if use_count(value) <= MAX_PARTS:
            yield from view.readers(value)


def _keeps_blocked(view: View, node: ir.Node) -> bool:
    op = view.op(node)
    if op in ("Add", "Sum", "Mul", "Div"):  # It does not broadcast one blocked tensor over another.
        maps = [view.shape(value) for value in node.inputs[:MAX_PARTS] if value and not view.is_constant(value)]
        return len({set(shape[2:]) == {1} for shape in maps if shape}) <= 1
    return op in _BLOCKED or (op == "Pad" and attribute(node, "mode", "constant") == "constant")


def _remembered(view: View, find: Callable[[View, ir.Node], Iterable[ir.Node | None]]) -> _Neighbours:
    """Each neighbour, whether it keeps the blocked layout, and whether a search goes on through it."""

    @functools.cache  # The searches of nearby layers pass the same nodes.
    def neighbours(node: ir.Node) -> list[tuple[ir.Node | None, bool, bool]]:
        return [
            (other, other is not None and _keeps_blocked(view, other), view.op(other) in _LINKING)
            for other in find(view, node)
        ]

    return neighbours


def _links(start: ir.Node, neighbours: _Neighbours, layers: Mapping[ir.Node, Layer]) -> tuple[list[Link], bool]:
    """The layers that a search in one direction meets first, and whether it leaves the blocked layout."""
    links: dict[Layer, bool] = {}
    pending, seen, plain = [(start, True)], {start}, False
    for node, blocked in pending:
        for other, stays, goes_on in neighbours(node):
            if other is not None and other in layers:
                links[layers[other]] = links.get(layers[other], False) or blocked
                continue
            plain |= blocked and not stays
            if other is not None and other not in seen and goes_on and len(seen) < _MAX_VISITS:
                seen.add(other)
                pending.append((other, blocked and stays))
    return [Link(*link) for link in links.items()], plain
