"""Rules of the ops that change spatial sizes: convolutions, pooling and resizing.

Their sizes are rounded, and onnxruntime does not always round as the standard does. A size is proved only where the
two agree, because onnxruntime runs by one and infers shapes by the other.
"""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from ortnorm._ops import BLOCK, CONVOLUTION_OPS, DOMAIN, OPS
from ortnorm.dims._facts import Call, Fact, NotKnownError, contrib, normalize_axis, rule
from ortnorm.dims._own_rules import widened
from ortnorm.dims._sizes import Shape, Size, product


def _window_count(call: Call, size: Size, reach: Size, stride: int, front_pad: int) -> Size:
    """How many windows fit. `reach` is the extent of one, less the padding at both ends."""
    symbols, room = call.symbols, call.symbols.subtract(size, reach)
    rounds_up = bool(call.attr("ceil_mode", 0)) and stride > 1
    if isinstance(size, int) and isinstance(room, int):
        steps = -(-room // stride) if rounds_up else room // stride
        # Only some opsets drop a last window that starts in the padding.
        return symbols.fresh() if room < 0 or (rounds_up and steps * stride >= size + front_pad) else steps + 1
    if rounds_up:
        return symbols.fresh()
    if call.op.endswith("Pool") and stride > 1 and not (isinstance(reach, int) and reach <= 1):
        return symbols.opaque("pooled", room, stride)  # A window wider than the data counts in some versions.
    return symbols.add(symbols.floor_divide(room, stride), 1)


def _windows(call: Call, sizes: Shape, kernel: Shape, transposed: bool = False) -> Shape:
    """The spatial sizes after a convolution, its transpose or a pooling."""
    symbols, rank = call.symbols, len(sizes)
    strides, dilations = call.attr("strides") or [1] * rank, call.attr("dilations") or [1] * rank
    mode, extra = call.attr("auto_pad", "NOTSET"), call.attr("output_padding") or [0] * rank
    pads = (mode != "VALID" and call.attr("pads")) or [0] * 2 * rank
    same = mode.startswith("SAME")
    result = []
    for axis, (size, taps, stride) in enumerate(zip(sizes, kernel, strides, strict=True)):
        if stride < 1:
            raise NotKnownError
        reach = symbols.add(product((symbols.subtract(taps, 1), dilations[axis])), 1 - pads[axis] - pads[axis + rank])
        length: Size
        if transposed and not same and "output_shape" not in call.attributes:
            length = symbols.add(product((symbols.subtract(size, 1), stride)), reach, extra[axis])
        elif transposed or (same and (dilations[axis] > 1 or call.attr("ceil_mode", 0))):
            length = symbols.fresh()  # Runtimes and opsets disagree on these.
        elif same:
            length = symbols.floor_divide(symbols.add(size, stride - 1), stride)
        else:
            length = _window_count(call, size, reach, stride, pads[axis])
        result.append(symbols.dimension(length))
    return tuple(result)


@rule("Conv ConvInteger ConvTranspose" + contrib("FusedConv"))
def _conv(call: Call) -> Fact:
    x = call.unknown(len(call.shape(1))) if call.fact(0).shape is None else call.shape(0)
    weights = call.unknown(len(x)) if call.fact(1).shape is None else call.shape(1)
    per_group = product((weights[1], call.attr("group", 1)))
    consumed, produced = (weights[0], per_group) if call.op == "ConvTranspose" else (per_group, weights[0])
    call.require_equal(x[1], consumed)
    return Fact((x[0], produced, *_windows(call, x[2:], weights[2:], call.op == "ConvTranspose")))


@rule("AveragePool LpPool MaxPool")
def _pool(call: Call) -> list[Fact]:
    x = call.shape()
    shape = (*x[:2], *_windows(call, x[2:], tuple(call.attr("kernel_shape"))))
    return [Fact(shape), Fact(shape, dtype=ir.DataType.INT64)]


def _scaled(call: Call, size: Size, scale: float) -> Size:
    """onnxruntime rounds size * scale to float32 before it takes the floor: 10 * 0.7 is 7 there, and 6 in onnx."""
    if isinstance(size, int):
        with np.errstate(over="ignore"):
            rounded = math.floor(np.float32(size) * np.float32(scale))
        if rounded == math.floor(size * scale):
            return rounded
    elif scale == 1:
        return size
    return call.symbols.opaque("scaled", size, scale)


@rule("Resize Upsample")
def _resize(call: Call) -> Fact:
    shape = list(call.shape())
    axes = [normalize_axis(axis, len(shape)) for axis in call.attr("axes") or range(len(shape))]
    # The inputs are (X, scales) before opset 11, and (X, roi, scales, sizes) since. An empty one counts as absent.
    scales = call.attr("scales") or call.floats(1 if len(call.inputs) == 2 else 2)
    sizes: list[Size | None] = [None] * len(axes)
    if scales and call.attr("coordinate_transformation_mode") != "tf_crop_and_resize":
        sizes = [_scaled(call, shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    elif call.fact(3).entries and call.attr("keep_aspect_ratio_policy", "stretch") == "stretch":
        sizes = list(call.entries(3))
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = call.symbols.dimension(size)
    return Fact(tuple(shape))


@rule(" ".join(f"{DOMAIN}.{op}" for op in CONVOLUTION_OPS))
def _own_conv(call: Call) -> list[Fact]:
    slots = OPS[call.op.rpartition(".")[2]].fixed_inputs

    def added(shape: Shape, *names: str) -> Shape:
        indices = [slots.index(name) for name in names if name in slots and call.has(slots.index(name))]
        return call.broadcast([shape, *map(shape_of, indices)])

    def shape_of(index: int) -> Shape:
        return call.unknown(len(weights)) if call.fact(index).shape is None else call.shape(index)

    weights = call.unknown(len(call.shape(len(slots)))) if call.fact(0).shape is None else call.shape(0)
    parts = [shape_of(index) for index in range(len(slots), len(call.inputs))]
    total = added((parts[0][0], call.symbols.add(*(part[1] for part in parts)), *parts[0][2:]), "skip", "skip_bias")
    transposed = call.attr("transposed", 0) == 1
    batch, channels, *_ = widened(call, slots, total)
    call.require_equal(channels, product((weights[0 if transposed else 1], call.attr("group", 1))))
    factors = call.attr("upsample") or [1] * len(total[2:])
    sizes = tuple(_scaled(call, size, float(factor)) for size, factor in zip(total[2:], factors, strict=True))
    y = (batch, weights[1 if transposed else 0], *_windows(call, sizes, weights[2:], transposed))
    dtype = call.fact(0).dtype
    return [Fact(added(y, "embedding", "residual"), dtype=dtype), Fact(total, dtype=dtype)]


@rule(f"{DOMAIN}.{BLOCK}")
def _own_block(call: Call) -> Fact:
    slots = OPS[BLOCK].inputs
    shape = call.shape()
    for stage in ("expand", "depthwise", "project"):
        if call.has(index := slots.index(f"{stage}_W")):
            filters, _, *kernel = call.shape(index)
            sizes = _windows(call, shape[2:], tuple(kernel)) if stage == "depthwise" else shape[2:]
            shape = (shape[0], filters, *sizes)
    residual = slots.index("residual")
    return Fact(call.broadcast([shape, call.shape(residual)]) if call.has(residual) else shape)
