"""Absorbs the Add or the Concat that makes a norm's input."""

from __future__ import annotations

from dataclasses import replace

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm._ops import OPS
from ortnorm.dims import Shape, pad
from ortnorm.fusion.common import (
    MAX_STEPS,
    Editor,
    Replacement,
    View,
    channel_parts,
    either_order,
    joins_channels,
    operand,
    read_slots,
    use_count,
)

_JOINING = {"GroupNorm": "ConcatGroupNorm", "InstanceNorm": "ConcatGroupNorm", "BatchNorm": "ConcatBatchNorm"}
_CONVOLUTIONS = ("Conv", "com.microsoft.FusedConv")


def with_producer(view: View, editor: Editor, node: ir.Node) -> tuple[Replacement, ir.Node] | None:
    """A replacement for our `node`, and the node before which it goes."""
    if (slots := read_slots(view, node)) is None:
        return None
    new = Replacement(node.op_type, {**slots.inputs, "X": slots.data[0]}, slots.outputs, dict(node.attributes))
    total = new.inputs["X"]
    producer, shape = view.made_by(total, "Add", "Sum", "Concat"), view.shape(total)
    if producer is None or producer.graph is not node.graph or shape is None or "skip" in new.inputs:
        return None
    if any(value is None or view.dtype(value) != view.dtype(total) for value in producer.inputs):
        return None
    wider = (
        _concat(view, node, producer, new, shape) if producer.op_type == "Concat" else _add(view, producer, new, shape)
    )
    if wider is None:
        return None
    if use_count(total) == 1 and not total.is_graph_output():
        return wider, node
    if wider.more and _only_joined_further(view, total, node, len(shape)):
        return wider, node
    if "Sum" not in OPS[wider.op].outputs:
        return None
    # Others need the sum, so the node moves up to where that was made, unless one of its inputs depends on it.
    if editor.hoistable([*wider.inputs.values(), *wider.more], producer) is None:
        return None
    return replace(wider, outputs={**wider.outputs, "Sum": total}), producer


def _only_joined_further(view: View, joined: ir.Value, norm: ir.Node, rank: int) -> bool:
    """Whether all else that reads `joined` is a Concat, as in DenseNet, where the next norm will take its parts too."""
    if joined.is_graph_output() or use_count(joined) > MAX_STEPS:
        return False
    return all((node, index) == (norm, 0) or joins_channels(view, node, rank) for node, index in joined.uses())


def _concat(view: View, norm: ir.Node, concat: ir.Node, new: Replacement, shape: Shape) -> Replacement | None:
    is_channels_first = not attribute(norm, "channels_last", 0) or len(shape) == 2
    parts = channel_parts(view, concat, len(shape)) if new.op in _JOINING and is_channels_first else None
    if parts is None:
        return None
    first, *more = parts
    attributes = dict(new.attributes)
    if new.op == "InstanceNorm":
        if not isinstance(shape[1], int):
            return None
        attributes["num_groups"] = shape[1]
    return Replacement(_JOINING[new.op], {**new.inputs, "X": first}, new.outputs, attributes, more)


def _extent(view: View, value: ir.Value, shape: Shape) -> tuple[bool, int]:
    """Orders addends by how much of the sum they span."""
    own = view.shape(value) or ()
    return len(own) == len(shape), sum(size != 1 for size in own)


def _runtime_fuses(view: View, a: ir.Value, b: ir.Value, shape: Shape) -> bool:
    """Whether onnxruntime adds `b` within the kernel that makes `a`, which costs no pass over memory at all."""
    producer = a.producer()
    if view.sole_reader(a) is None:
        return False
    if view.op(producer) in _CONVOLUTIONS:
        full = all(
            size != 1 or wanted == 1 for size, wanted in zip(pad(view.shape(b) or (), len(shape)), shape, strict=True)
        )
        return view.is_constant(b) or (full and len(shape) == 4)
    if view.op(producer) == "Mul" and view.is_constant(b):
        # The bias of a dynamically quantized MatMul.
        casts = [view.made_by(value, "Cast") for value, _ in either_order(producer)] if producer else []
        return any(cast and view.made_by(operand(cast), "MatMulInteger") for cast in casts)
    if view.op(producer) == "com.microsoft.MatMulNBits":
        return view.is_constant(b)
    return view.op(producer) == "MatMul" and len(shape) == 2


def _addends(view: View, node: ir.Node, shape: Shape) -> tuple[ir.Value, ir.Value] | None:
    """The operands of an Add, the larger first, if it is ours to take."""
    pairs = list(either_order(node))
    if not pairs or any(view.shape(a) is None or _runtime_fuses(view, a, b, shape) for a, b in pairs):
        return None
    return max(pairs, key=lambda pair: _extent(view, pair[0], shape))


def _add(view: View, node: ir.Node, new: Replacement, shape: Shape) -> Replacement | None:
    addends = _addends(view, node, shape)
    if addends is None:
        return None
    # (product + bias) + residual, as every transformer block has it.
    for biased, residual in (addends, addends[::-1]):
        inner = view.made_by(biased, "Add")
        if inner is None or use_count(biased) != 1 or view.sole_reader(biased) is None:
            continue
        x, bias = _addends(view, inner, shape) or (biased, biased)
        is_vector = view.is_constant(bias) and _extent(view, bias, shape)[1] <= 1
        is_full = _extent(view, x, shape) >= _extent(view, residual, shape)
        if x is not biased and is_vector and is_full and view.dtype(x) == view.dtype(bias) == view.dtype(biased):
            return replace(new, inputs={**new.inputs, "X": x, "skip": residual, "skip_bias": bias})
    return replace(new, inputs={**new.inputs, "X": addends[0], "skip": addends[1]})
