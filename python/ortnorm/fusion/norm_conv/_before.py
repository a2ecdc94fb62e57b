"""What a convolution can absorb on its input side. From the convolution back: Pad, Resize, activation, norm, Concat."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm._ops import DOMAIN, OPS
from ortnorm.dims import pad
from ortnorm.fusion.common import (
    ACTIVATION_OPS,
    MAX_PARTS,
    MAX_STEPS,
    Activation,
    Rewrite,
    Slots,
    View,
    activation_before,
    channel_parts,
    either_order,
    find_activation,
    generalized,
    is_used,
    joins_channels,
    operand,
    read_slots,
    unchanged_operand,
    use_count,
)
from ortnorm.fusion.norm_conv._read import Convolution, Ints
from ortnorm.fusion.norm_conv._resampling import read_pad, read_upsample

NORMS = tuple(f"{DOMAIN}.{op}Norm" for op in ("Group", "ConcatGroup", "Instance", "Batch", "ConcatBatch"))
_OVER_AXES = tuple(f"{DOMAIN}.{op}Norm" for op in ("Layer", "RMS", "General"))
_PARAMETERS = ("scale", "bias", "mod_scale", "mod_bias")
_RESIZES = ("Resize", "Upsample")
_ABSORBABLE = frozenset((*ACTIVATION_OPS, *NORMS, *_OVER_AXES, *_RESIZES, "Pad"))


@dataclass
class Before:
    data: list[ir.Value]
    """What the new node reads. Several are joined along the channel axis."""
    pads: Ints
    pad_mode: str = "constant"
    upsample: Ints | None = None
    activation: Activation | None = None
    norm: ir.Node | None = None
    slots: Slots | None = None
    """The norm's."""
    gain: ir.Value | None = None
    """In place of a norm: a factor for each sample and channel, as squeeze-and-excitation gives."""
    absorbed: list[str] = field(default_factory=list)
    """In the order in which they are computed."""
    stand_ins: dict[ir.Value, ir.Value] = field(default_factory=dict)
    """For each value that goes, one of the same shape and type, for the nodes that read no more than that."""
    is_measured: bool = False
    """Whether there are such nodes."""

    @property
    def total(self) -> ir.Value | None:
        """The norm's Sum, if it is in use."""
        total = self.slots.outputs.get("Sum") if self.slots else None
        return total if total is not None and is_used(total) else None

    def take(self, name: str, source: ir.Value) -> None:
        self.absorbed.insert(0, name)
        self.data = [source]


def find_before(rewrite: Rewrite, conv: Convolution, taken: Container[ir.Node]) -> Before:
    """`taken` holds the convolutions that become ours."""
    view = rewrite.view
    found = Before([operand(conv.node)], conv.pads)
    _pass_copies(view, found)
    for _ in range(MAX_STEPS):
        if conv.transposed or not _take_pad(view, conv, found):
            break
    if not conv.transposed:
        _take_resize(view, conv, found)
    _take_activation(view, found)
    _take_norm(rewrite, conv, found)
    if found.norm is None:
        _take_gain(view, conv, found)
    if len(found.data) == 1:
        _take_parts(view, conv, found, taken)
    return found


def _can_go(view: View, found: Before, source: ir.Value | None) -> bool:
    """Whether nothing needs the present input once it is absorbed. `source` may then give its shape and type."""
    value = found.data[0]
    if not _feeds_only(view, found):
        return False
    found.is_measured |= any(view.is_passive(*use) for use in value.uses())
    if not found.is_measured:
        return True
    return source is not None and view.same_shape(source, value) and view.dtype(source) == view.dtype(value)


def _feeds_only(view: View, found: Before) -> bool:
    value = found.data[0]
    activation = found.activation
    if activation is not None and activation.input is value:  # A spelled-out one reads its input several times.
        forward = find_activation(view, value)
        return forward is not None and forward.output is activation.output and value.graph is activation.output.graph
    return view.sole_reader(value) is not None


def _pass_copies(view: View, found: Before) -> None:
    for _ in range(MAX_STEPS):
        node = found.data[0].producer()
        source = None if node is None else unchanged_operand(view, node)
        if source is None or not _can_go(view, found, source):
            return
        found.stand_ins[found.data[0]] = source
        found.data = [source]


def _take_pad(view: View, conv: Convolution, found: Before) -> bool:
    node = view.made_by(found.data[0], "Pad")
    padding = read_pad(view, node, conv.rank) if node is not None and _can_go(view, found, None) else None
    if node is None or padding is None:
        return False
    if any(padding.pads):
        # Zeros around zeros are one padding. No other two are: the outer would copy, or lie around, the inner.
        if any(found.pads) and (padding.mode, found.pad_mode) != ("constant", "constant"):
            return False
        found.pads = tuple(a + b for a, b in zip(found.pads, padding.pads, strict=True))
        found.pad_mode = padding.mode
    found.take("pad", operand(node))
    _pass_copies(view, found)
    return True


def _take_resize(view: View, conv: Convolution, found: Before) -> None:
    node = view.made_by(found.data[0], *_RESIZES)
    if node is not None and _can_go(view, found, None):
        found.upsample = read_upsample(view, node, conv.rank)
        if found.upsample is not None:
            found.take("upsample", operand(node))
            _pass_copies(view, found)


def _take_activation(view: View, found: Before) -> None:
    activation = activation_before(view, found.data[0])
    if activation is not None and _can_go(view, found, activation.input):
        found.stand_ins[activation.output] = activation.input
        found.activation = activation
        found.take(activation.name, activation.input)
        _pass_copies(view, found)


def _take_norm(rewrite: Rewrite, conv: Convolution, found: Before) -> None:
    view, y = rewrite.view, found.data[0]
    node = view.made_by(y, *NORMS, *_OVER_AXES)
    slots = read_slots(view, node)
    if node is None or slots is None or y is not node.outputs[0] or not _can_go(view, found, slots.data[0]):
        return
    if attribute(node, "channels_last", 0) != 0 or attribute(node, "training_mode", 0) != 0:
        return
    if view.op(node) in _OVER_AXES and not _is_over_channels(view, node, slots, conv):
        return
    if slots.outputs.keys() - {"Y", "Sum"} or (found.activation and attribute(node, "activation", "none") != "none"):
        return
    if slots.has_addends and any(len(view.shape(part) or ()) != conv.rank for part in slots.data):
        return  # An addend may be what gives the sum its rank.
    # Whoever reads Sum may come before the convolution, so the new node goes where the norm is.
    weights = [value for value in (conv.weights, conv.bias) if value is not None]
    if "Sum" in slots.outputs and rewrite.editor.hoistable(weights, node) is None:
        return
    found.stand_ins[y] = slots.data[0]
    found.norm, found.slots, found.data = node, slots, list(slots.data)


def _take_gain(view: View, conv: Convolution, found: Before) -> None:
    node = view.made_by(found.data[0], "Mul")
    for x, gain in either_order(node) if node else ():
        own, shape = view.strict.shape(gain), view.strict.shape(x)
        if own is None or shape is None or len(shape) != conv.rank or shape[1] != conv.channels or len(own) > conv.rank:
            continue
        if {*pad(own, conv.rank)[2:]} == {1} and view.dtype(gain) == conv.dtype and _can_go(view, found, x):
            found.stand_ins[found.data[0]] = x
            found.gain = gain
            found.take("gain", x)
            return _pass_copies(view, found)


def _is_over_channels(view: View, node: ir.Node, slots: Slots, conv: Convolution) -> bool:
    """Whether ChannelNormConv can hold a layer, RMS or general norm."""
    attributes = generalized(node.op_type, {name: attribute(node, name) for name in node.attributes})
    if attributes.pop("axis", -1) not in (1, 1 - conv.rank) or attributes.pop("axis_count", 0) != 1:
        return False
    op = OPS["ChannelNormConv"]
    if not attributes.keys() <= op.attributes.keys() - {"output_activation"} or "residual" in slots.inputs:
        return False
    shapes = [view.strict.shape(slots.inputs[slot]) for slot in _PARAMETERS if slot in slots.inputs]
    return (
        slots.inputs.keys() <= {*op.inputs}
        and view.dtype(slots.data[0]) == conv.dtype
        and all(shape is not None and set(pad(shape, conv.rank)[2:]) == {1} for shape in shapes)
    )


def _take_parts(view: View, conv: Convolution, found: Before, taken: Container[ir.Node]) -> None:
    """Reads the parts of a joined tensor, so that it need not be written."""
    joined = found.data[0]
    parts = [joined]
    concat = view.made_by(joined, "Concat")
    if concat is not None and concat.graph is conv.node.graph and _only_ours_read(view, joined, conv.rank, taken):
        parts = channel_parts(view, concat, conv.rank) or parts
    parts = [piece for part in parts for piece in _joined_by_ours(view, part, conv) or [part]]
    if 1 < len(parts) <= MAX_PARTS:
        found.absorbed.insert(0, "concat")
        found.data = parts


def _joined_by_ours(view: View, value: ir.Value, conv: Convolution) -> list[ir.Value] | None:
    """The parts, if `value` is the Sum of a node of ours that only joins them."""
    node = value.producer()
    slots = read_slots(view, node)
    if node is None or slots is None or slots.outputs.get("Sum") is not value or slots.has_addends:
        return None
    return slots.data if node.graph is conv.node.graph and attribute(node, "channels_last", 0) == 0 else None


def _only_ours_read(view: View, joined: ir.Value, rank: int, taken: Container[ir.Node]) -> bool:
    if joined.is_graph_output() or use_count(joined) > MAX_STEPS:
        return False
    # The reader of a further Concat, as in DenseNet, takes these parts too.
    return all(joins_channels(view, node, rank) or _leads_to(view, node, taken) for node, _ in joined.uses())


def _leads_to(view: View, node: ir.Node | None, taken: Container[ir.Node]) -> bool:
    """Whether `node` is one of `taken`, or starts a chain that one of them may absorb."""
    for _ in range(MAX_STEPS):
        if node is None or node in taken or not (view.op(node) in _ABSORBABLE or unchanged_operand(view, node)):
            break
        node = view.sole_reader(node.outputs[0])
    return node is not None and node in taken
