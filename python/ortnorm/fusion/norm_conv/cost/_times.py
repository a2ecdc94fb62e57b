"""How long a convolution of a model takes in our kernel and in onnxruntime's, in nanoseconds.

`benchmarks/cost.py` fits the rates. They do not depend on the machine that runs the rewriter, since the file may be
served from another. So a choice is judged for the vectors of both AVX2 and AVX-512.

On two threads a time is that of both together. `benchmarks/cost_in_models.py` fits what single layers do not show.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Literal, NamedTuple

from ortnorm.fusion.norm_conv.cost._shape import Ints, Shape
from ortnorm.fusion.norm_conv.cost._stock import conversion_counts, is_blocked, stock_counts


class InModels(NamedTuple):
    """What turns the estimates of single layers into times between other nodes, on one number of threads."""

    call: float
    """What a call of ours takes more than its estimate, or less than it."""
    handover: float
    """What it takes more after one of onnxruntime's."""
    conversion: float
    """The factor of a reorder's estimate. Those mostly keep to one thread."""
    step: float
    """The same for an elementwise node that ours would absorb."""
    kept: float
    """The share of its time that a layer saves if its result stays within a block's node."""
    gate: float
    """What squeeze-and-excitation saves as ours, for each plane: onnxruntime pools and multiplies them one by one."""
    cold: float
    """What onnxruntime's windowed kernels wait more for a weight, which they do not prefetch, than in a lone layer."""
    entry: float
    """What a run takes more if any layer is ours, since our code then has to reach the caches too."""


_FILES = resources.files(__package__)
_RATES: dict[str, list[float]] = json.loads(_FILES.joinpath("rates.json").read_text())
IN_MODELS = {
    int(threads): InModels(**row) for threads, row in json.loads(_FILES.joinpath("in_models.json").read_text()).items()
}
_FITTED_LANES = 8
_MARGIN = (1.01, 500)  # Our time counts this many times, and this many nanoseconds more. So a close layer stays.
# A dynamic size is guessed for a small, a usual and a large input. In a backbone it follows from the image's.
_IMAGE_SIDES = (64, 224, 640)
# Other networks too narrow their planes as they widen their channels. This is what a size multiplies to with the
# channels, by the number of spatial axes.
_GUESSES = {1: (1 << 13, 1 << 16, 1 << 19), 2: (1 << 10, 3 << 10, 10 << 10), 3: (1 << 8, 1 << 10, 1 << 11)}
_GUESSED_WIDTHS = (24, 512)  # Other numbers of channels count as the nearer of these.
_SMALLEST_GUESS = 4  # The widths say too little to guess less.
_NORM_CALL = 2500
_PACKING = (3000, 1.3)  # for a call, and for each weight
_USUAL_CHANNELS = 64
_LARGEST = 1 << 24  # Sizes past this would overflow, and change no verdict.
_NEVER = 1e60  # Unlike infinity, it can be subtracted from itself.
# What follows a convolution without a node of its own in onnxruntime, or in our next norm.
_FOLDED = frozenset(("batch_norm", "scale", "bias", "skip", "relu", "relu6", "leaky_relu", "sigmoid", "hard_sigmoid"))
_FOLDED_IF_BLOCKED = frozenset(("residual", "hard_swish"))


@dataclass(eq=False)
class Layer:
    """One convolution or pool of the model. None stands for a size that is dynamic or unknown."""

    state: Literal["candidate", "ours", "theirs", "pool"]
    """`ours` is one of our nodes already, and `theirs` cannot become one. Of a `pool`, only the reorders count."""
    channels: int | None
    filters: int | None
    kernel: tuple[int | None, ...]
    strides: Ints
    dilations: Ints
    groups: int
    transposed: bool
    batch: int | None
    sizes: tuple[int | None, ...]
    """The spatial sizes of its result."""
    pads: Ints = ()
    """With those that a candidate would absorb."""
    upsample: Ints = ()
    before: tuple[str, ...] = ()
    """What a candidate would absorb on its input side: concat, norm, gain, an activation's name, upsample, pad."""
    after: tuple[str, ...] = ()
    """And on its output side: batch_norm, scale, bias, embedding, residual, skip, an activation's name."""
    strands_activation: bool = False
    """Whether an activation follows that onnxruntime would fuse, and that would be a node of its own after ours."""
    shares_activation: bool = False
    """Whether it would absorb the activation before it only if onnxruntime ran the convolution before that."""
    is_fixed: bool = True
    """Whether its weights and bias are constant. If not, ours packs them on each call, and onnxruntime unfolds."""
    is_hand_made: bool = False
    """Whether its weights keep our kernel from Winograd's algorithm."""
    is_fast: bool = False
    """Whether ours may multiply in int16."""
    is_rectified: bool = False
    """Whether its data has passed a Relu, whose zeros ours may skip."""
    shrinkage: float | None = None
    """In a backbone for images: how many times shorter than the image's a side of its result is."""
    producers: list[Link] = field(default_factory=list)
    """The nearest layers whose results reach its data."""
    consumers: list[Link] = field(default_factory=list)
    """The nearest layers that its result reaches."""
    block_mates: list[Layer] = field(default_factory=list)
    """If it is ours, and these are, its result stays within one node."""
    plain_input: bool = False
    """Whether some of its data is in the plain layout whoever runs the convolutions."""
    plain_output: bool = False
    """Whether something needs its result in the plain layout whoever runs the convolutions."""


class Link(NamedTuple):
    layer: Layer
    blocked: bool
    """Whether onnxruntime can keep every op on the way in its blocked layout. If not, a norm, a Pad or an activation
    on the way takes the tensor out of it."""


class Conditions(NamedTuple):
    """What an estimate is for."""

    lanes: int
    threads: int
    is_small: bool = False
    """Whether dynamic sizes are those of a small input."""
    rounds: bool = True
    """Whether the processor's int16 is faster than its float32."""


class Times:
    """The estimates for one layer. With a dynamic size they are for the usual guess, but `extra` follows from the
    geometric mean of the two sides' ratios at that and the large one. With `is_small` all are for the small one."""

    def __init__(self, layer: Layer, conditions: Conditions) -> None:
        lanes, threads, is_small, rounds = conditions
        layer = layer if rounds else replace(layer, is_fast=False)
        shapes = [_shape(layer, guess) for guess in _guesses(layer)[slice(1) if is_small else slice(1, None)]]
        usual, rates = shapes[0], IN_MODELS[threads]
        is_pool = layer.state == "pool"
        self.stock = 0 if is_pool else _stock_time(usual, lanes, layer.is_fixed)
        """In onnxruntime, without conversions."""
        self.has_own_layout = usual.channels % lanes == 0 if is_pool else layer.is_fixed and is_blocked(usual, lanes)
        """Whether onnxruntime's kernel needs its tensors reordered to the blocked layout."""
        self.convert_output = rates.conversion * _pass(usual.outputs)
        reads_plain = usual.groups == 1 and usual.channels < lanes  # It has a kernel for a few plain channels.
        self.convert_input = 0 if reads_plain else rates.conversion * _pass(usual.inputs)
        self.handover = rates.handover + layer.shares_activation * _pass(usual.inputs)
        """What it takes more as ours, after one of onnxruntime's."""
        self.gate = ("gain" in layer.before and len(layer.producers) > 1) * usual.batch * usual.channels * rates.gate
        """And what it takes less if its data and its gain both come from ours."""
        self.kept = rates.kept * _our_kernel(layer, usual, lanes) if layer.block_mates else 0
        """What it takes less with all its `block_mates`."""
        self.extra = 0.0
        """How much longer a candidate takes as ours, with what it absorbs but without conversions."""
        if layer.state == "candidate":
            ratio = math.prod(
                _ours(layer, shape, lanes, rates) / _theirs(layer, shape, lanes, rates) for shape in shapes
            )
            self.extra = (ratio ** (1 / len(shapes)) - 1) * _theirs(layer, usual, lanes, rates)


def _guesses(layer: Layer) -> list[int]:
    if layer.shrinkage is not None and len(layer.sizes) == 2:
        known = layer.sizes[0] or layer.sizes[1]  # The other side then makes up the area.
        sides = (side / layer.shrinkage for side in _IMAGE_SIDES)
        return [math.ceil(side * side / known if known else side) for side in sides]
    width = min(max(layer.channels or _USUAL_CHANNELS, layer.filters or 0, _GUESSED_WIDTHS[0]), _GUESSED_WIDTHS[1])
    small, *others = (guess // width for guess in _GUESSES.get(len(layer.kernel), _GUESSES[1]))
    if len(layer.sizes) == 2 and layer.sizes.count(None) == 1:  # It may be a long line of text, or a spectrogram.
        others = [guess // (width * (layer.sizes[0] or layer.sizes[1] or 1)) for guess in _GUESSES[1][1:]]
    return [max(size, _SMALLEST_GUESS) for size in (small, *others)]


def _shape(layer: Layer, guess: int) -> Shape:
    """A node that no schema has checked may have any attributes, so each is brought into range."""
    kernel = tuple(min(max(size or 1, 1), _LARGEST) for size in layer.kernel) or (1,)

    def fitted(values: Sequence[int | None], least: int, absent: int, count: int = len(kernel)) -> Ints:
        values = values if len(values) == count else (None,) * count
        return tuple(absent if value is None else min(max(value, least), _LARGEST) for value in values)

    strides, dilations, result = (
        fitted(layer.strides, 1, 1),
        fitted(layer.dilations, 1, 1),
        fitted(layer.sizes, 1, guess),
    )
    pads = fitted(layer.pads, 0, 0, 2 * len(kernel))
    sizes = []
    for axis, (size, taps, stride) in enumerate(zip(result, kernel, strides, strict=True)):
        ends, reach = pads[axis] + pads[axis + len(kernel)], (taps - 1) * dilations[axis] + 1
        sizes.append(-((reach - ends - size) // stride) + 1 if layer.transposed else size * stride - 1 + reach - ends)
    channels, filters = layer.channels or _USUAL_CHANNELS, layer.filters or _USUAL_CHANNELS
    groups = layer.groups if layer.groups > 0 and channels % layer.groups == 0 else 1
    inputs = tuple(max(size, 1) for size in sizes)
    return Shape(
        channels, filters, groups, kernel, strides, dilations, pads, layer.transposed, layer.batch or 1, inputs
    )


def _time(name: str, counts: Sequence[float]) -> float:
    return sum(rate * count for rate, count in zip(_RATES[name], counts, strict=True))


def _pass(elements: int) -> float:
    return _time("conversion", conversion_counts(elements))


_stock_counts = functools.lru_cache(4096)(stock_counts)


def _stock_time(shape: Shape, lanes: int, is_fixed: bool) -> float:
    return _time(*_stock_counts(shape, lanes, is_fixed))


@functools.lru_cache(4096)
def _our_time(shape: Shape, lanes: int, upsample: Ints, **properties: bool) -> float:
    try:
        return shape.estimates(lanes, upsample=upsample, **properties)[0].nanoseconds
    except (ValueError, TypeError):  # No tensor is that large.
        return _NEVER


def _our_kernel(layer: Layer, shape: Shape, lanes: int) -> float:
    time = _our_time(
        shape,
        lanes,
        layer.upsample,
        is_hand_made=layer.is_hand_made,
        is_fast=layer.is_fast,
        is_scaled="gain" in layer.before,
        is_mapped=bool({*layer.before} - {"concat", "gain", "pad", "upsample"}),
        is_rectified=layer.is_rectified,
    )
    if not layer.is_fixed:
        time += _PACKING[0] + _PACKING[1] * math.prod(shape.weights)
    return _MARGIN[0] * time + _MARGIN[1]


def _ours(layer: Layer, shape: Shape, lanes: int, rates: InModels) -> float:
    return _our_kernel(layer, shape, lanes) + rates.call + layer.strands_activation * rates.step * _pass(shape.outputs)


def _theirs(layer: Layer, shape: Shape, lanes: int, rates: InModels) -> float:
    """With the nodes that ours would absorb."""
    # Our norm node does all that comes before the resampling in one pass.
    resampling = {*layer.before} & {"pad", "upsample"}
    before = len(resampling) + bool({*layer.before} - resampling - _FOLDED)
    after = {*layer.after} - _FOLDED - (_FOLDED_IF_BLOCKED if layer.is_fixed and is_blocked(shape, lanes) else set())
    passes = before * _pass(shape.inputs) + len(after) * _pass(shape.outputs)
    passes += ("norm" in layer.before) * _NORM_CALL  # That would be a node of ours too.
    arithmetic = sum(_RATES[name][0] for name in layer.after if name in _RATES) * shape.outputs * _FITTED_LANES / lanes
    kernel, (*_, unhidden_weights) = _stock_counts(shape, lanes, layer.is_fixed)
    is_windowed = kernel == "blocked" or (kernel.startswith("unfolded") and max(shape.kernel) > 1)
    # They are cold for the first sample alone. With groups, ours waits too.
    waits = rates.cold * unhidden_weights / shape.batch * (is_windowed and shape.groups == 1)
    return _stock_time(shape, lanes, layer.is_fixed) + waits + rates.step * passes + arithmetic
