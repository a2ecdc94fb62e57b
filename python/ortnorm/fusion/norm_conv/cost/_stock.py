"""How onnxruntime computes a convolution, as counts of what takes its time.

In its blocked layout, NCHWc, a register tile is four vectors of filters by a few outputs of a row. Outputs whose window
reaches the padding go one at a time. Elsewhere it unfolds the windows into a matrix (im2col) for a GEMM.
"""

from __future__ import annotations

import math
import statistics

from ortnorm.fusion.norm_conv.cost._shape import Shape

_ALIGNMENT = 4  # The blocked layout takes channels in multiples of this.
_CACHED = 1 << 17  # elements


def is_blocked(shape: Shape, lanes: int) -> bool:
    if len(shape.kernel) != 2 or shape.transposed:
        return False
    if shape.groups == 1:
        return shape.channels < lanes or shape.channels % _ALIGNMENT == 0
    if shape.groups == shape.channels == shape.filters:
        return shape.filters % _ALIGNMENT == 0
    return shape.channels % (shape.groups * lanes) == shape.filters % (shape.groups * lanes) == 0


def conversion_counts(elements: int) -> list[float]:
    """Of a reorder, or any other cheap pass over a tensor."""
    return [1, elements, max(2 * elements - _CACHED, 0)]


def stock_counts(shape: Shape, lanes: int, is_fixed: bool = True) -> tuple[str, list[float]]:
    """The name of its kernel, and that kernel's counts. Only constant weights are reordered for the blocked layout."""
    weights = shape.batch * math.prod(shape.weights) * 8 / (8 + math.prod(shape.result))
    if is_fixed and is_blocked(shape, lanes):
        name, own = _blocked(shape, lanes)
        # It does not read the weights of taps that meet only padding.
        weights *= math.prod(statistics.fmean(map(bool, _live_outputs(shape, axis))) for axis in (0, 1))
    else:
        name, own = _unfolded(shape, lanes)
    return name, [*own, 1, shape.inputs, shape.outputs, max(shape.inputs + shape.outputs - _CACHED, 0), weights]


def _live_outputs(shape: Shape, axis: int) -> list[int]:
    """For each tap, at how many outputs it reads no padding."""
    size, stride, outputs = shape.sizes[axis], shape.strides[axis], shape.result[axis]
    starts = (shape.pads[axis] - tap * shape.dilations[axis] for tap in range(min(shape.kernel[axis], 1 << 12)))
    return [len(range(max(-(-at // stride), 0), min(-(-(at + size) // stride), outputs))) for at in starts]


def _blocked(shape: Shape, lanes: int) -> tuple[str, list[float]]:
    (height, width), (_, along) = shape.result, shape.kernel
    is_depthwise = shape.groups == shape.channels == shape.filters > 1
    channels = shape.channels // shape.groups
    name = "depthwise" if is_depthwise else "stem" if channels < lanes else "blocked"
    if name == "blocked":
        channels = math.ceil(channels / lanes) * lanes
        if shape.kernel == (1, 1) and not any(shape.pads):
            name = "pointwise"
            height, width = (1, height * width) if shape.strides == (1, 1) else (height, width)
    vectors = math.ceil(shape.filters / lanes)
    sets = vectors if is_depthwise else shape.groups * math.ceil(vectors / shape.groups / 4)
    rows, columns = (height, width) if name == "pointwise" else (sum(_live_outputs(shape, axis)) for axis in (0, 1))
    pairs = rows * columns
    edges = min(sum(-(-pad // shape.strides[1]) for pad in shape.pads[1::2]), width)
    alone = edges + (width - edges) % 3 / 2
    passes = math.ceil(channels / {"pointwise": 128, "blocked": lanes}.get(name, 1))
    counts = (
        pairs * channels * vectors,
        pairs * channels * sets,  # A narrow tile waits on its own sums.
        rows * alone * along * channels * sets,
        height * width * passes * vectors,
        height * passes * sets,
    )
    return name, [shape.batch * count for count in counts]


def _vectors_along(places: int, lanes: int) -> float:
    """What a weight costs in its GEMM, in vector multiply-adds. A tile is two vectors wide, and one of a single vector
    saves little. A single place has a matrix-vector kernel, which runs as fast as the weights arrive."""
    pairs, rest = divmod(places, 2 * lanes)
    return 0.25 if places == 1 else 2 * pairs + (2 if rest > lanes else 1.5 if rest else 0)


def _unfolded(shape: Shape, lanes: int) -> tuple[str, list[float]]:
    taps = math.prod(shape.kernel)
    sizes = shape.sizes if shape.transposed else shape.result
    places, rows = math.prod(sizes), taps * (shape.filters if shape.transposed else shape.channels)
    unfolds = shape.transposed or taps > 1 or max(shape.strides) > 1 or any(shape.pads)
    counts = (
        _vectors_along(places, lanes) * math.prod(shape.weights),
        rows * places * unfolds,
        rows * places * (unfolds and max(shape.strides) > 1),
        rows * (math.prod(sizes[:-1]) if unfolds else 1),
        shape.groups,
    )
    name = f"{'transposed' if shape.transposed else 'unfolded'} {len(shape.kernel)}-D"
    return name, [shape.batch * count for count in counts]
