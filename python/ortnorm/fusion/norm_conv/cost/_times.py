"""How long a convolution of a model takes in our kernel and in onnxruntime's, in nanoseconds.

`benchmarks/cost.py` fits the rates. They do not depend on the machine that runs the rewriter, since the file may be
served from another. So a layer is judged for the vectors of both AVX2 and AVX-512, and the worse verdict counts.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Literal, NamedTuple

from ortnorm.fusion.norm_conv.cost._shape import Ints, Shape
from ortnorm.fusion.norm_conv.cost._stock import conversion_counts, is_blocked, stock_counts

_RATES: dict[str, list[float]] = json.loads(resources.files(__package__).joinpath("rates.json").read_text())
_LANES = (8, 16)
_MARGIN = 1.04  # Our time counts this many times, so that a close layer stays.
# A dynamic size may be any of these, by the number of spatial axes. The first is the usual one.
_GUESSES = {1: (1000, 20, 8000), 2: (32, 4, 14, 80), 3: (16, 4, 32)}
_COLD_START = 1500  # Between other nodes, ours finds less of its code in the cache than in the benchmark.
_USUAL_CHANNELS = 64
_LARGEST = 1 << 24  # Sizes past this would overflow, and change no verdict.
# What follows a convolution at no cost of its own in onnxruntime, or in our next norm.
_FOLDED = frozenset(("batch_norm", "scale", "bias", "skip", "relu", "relu6", "leaky_relu", "sigmoid", "hard_sigmoid"))
_FOLDED_IF_BLOCKED = frozenset(("residual", "hard_swish"))


@dataclass(eq=False)
class Layer:
    """One convolution of the model. None stands for a size that is dynamic or unknown."""

    state: Literal["candidate", "ours", "theirs"]
    """`ours` is one of our nodes already, and `theirs` cannot become one."""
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
    is_hand_made: bool = False
    """Whether its weights keep our kernel from Winograd's algorithm."""
    producers: list[Link] = field(default_factory=list)
    """The nearest convolutions whose results reach its data."""
    consumers: list[Link] = field(default_factory=list)
    """The nearest convolutions that its result reaches."""
    plain_input: bool = False
    """Whether some of its data is in the plain layout whoever runs the convolutions."""
    plain_output: bool = False
    """Whether something needs its result in the plain layout whoever runs the convolutions."""


class Link(NamedTuple):
    layer: Layer
    blocked: bool
    """Whether onnxruntime can keep every op on the way in its blocked layout. If not, a norm, a Pad or an activation
    on the way takes the tensor out of it."""


class Times:
    """The estimates for one layer. With a dynamic size they are means over its guesses, each scaled to the usual one."""

    def __init__(self, layer: Layer) -> None:
        shapes = list(dict.fromkeys(_shape(layer, guess) for guess in _GUESSES.get(len(layer.kernel), (1,))))
        usual = _stock_time(shapes[0], _LANES[0])
        shares = {shape: usual / _stock_time(shape, _LANES[0]) / len(shapes) for shape in shapes}
        self.stock = usual
        """In onnxruntime, without conversions."""
        self.has_own_layout = is_blocked(shapes[0], _LANES[0])
        """Whether onnxruntime's kernel needs its tensors reordered to the blocked layout."""
        self.convert_output = sum(share * _pass(shape.outputs) for shape, share in shares.items())
        self.convert_input = sum(share * _pass(shape.inputs) for shape, share in shares.items())
        if shapes[0].groups == 1 and shapes[0].channels < _LANES[0]:
            self.convert_input = 0  # It has a kernel that reads a few plain channels.
        self.extra = 0.0
        """How much longer a candidate takes as ours, with what it absorbs but without conversions."""
        if layer.state == "candidate":
            self.extra = max(sum(share * _extra(layer, shape, n) for shape, share in shares.items()) for n in _LANES)


def _shape(layer: Layer, guess: int) -> Shape:
    """A node that no schema has checked may have any attributes, so each is brought into range."""
    kernel = tuple(min(size or 1, _LARGEST) for size in layer.kernel) or (1,)

    def fitted(values: Sequence[int | None], least: int, absent: int, count: int = len(kernel)) -> Ints:
        values = values if len(values) == count else (None,) * count
        return tuple(absent if value is None else min(max(value, least), _LARGEST) for value in values)

    strides, dilations, result = fitted(layer.strides, 1, 1), fitted(layer.dilations, 1, 1), fitted(layer.sizes, 1, guess)
    pads = fitted(layer.pads, 0, 0, 2 * len(kernel))
    sizes = []
    for axis, (size, taps, stride) in enumerate(zip(result, kernel, strides, strict=True)):
        ends, reach = pads[axis] + pads[axis + len(kernel)], (taps - 1) * dilations[axis] + 1
        sizes.append(-((reach - ends - size) // stride) + 1 if layer.transposed else size * stride - 1 + reach - ends)
    channels, filters = layer.channels or _USUAL_CHANNELS, layer.filters or _USUAL_CHANNELS
    groups = layer.groups if layer.groups > 0 and channels % layer.groups == 0 else 1
    inputs = tuple(max(size, 1) for size in sizes)
    return Shape(channels, filters, groups, kernel, strides, dilations, pads, layer.transposed, layer.batch or 1, inputs)


def _time(name: str, counts: Sequence[float]) -> float:
    return sum(rate * count for rate, count in zip(_RATES[name], counts, strict=True))


def _pass(elements: int) -> float:
    return _time("conversion", conversion_counts(elements))


@functools.lru_cache(4096)
def _stock_time(shape: Shape, lanes: int) -> float:
    return _time(*stock_counts(shape, lanes))


@functools.lru_cache(4096)
def _our_time(shape: Shape, lanes: int, upsample: Ints, is_hand_made: bool) -> float:
    try:
        return min(time for time, _ in shape.estimates(lanes, upsample=upsample, is_hand_made=is_hand_made).values())
    except (ValueError, TypeError):  # No tensor is that large.
        return math.inf


def _extra(layer: Layer, shape: Shape, lanes: int) -> float:
    ours = _MARGIN * _our_time(shape, lanes, layer.upsample, layer.is_hand_made)
    ours += _COLD_START + layer.strands_activation * _pass(shape.outputs)
    # Our norm node does all that comes before the resampling in one pass.
    resampling = {*layer.before} & {"pad", "upsample"}
    before = len(resampling) + bool({*layer.before} - resampling - _FOLDED)
    after = {*layer.after} - _FOLDED - (_FOLDED_IF_BLOCKED if is_blocked(shape, lanes) else set())
    theirs = _stock_time(shape, lanes) + before * _pass(shape.inputs) + len(after) * _pass(shape.outputs)
    # What an activation's arithmetic takes more in onnxruntime than in our epilogue, on vectors of 8.
    theirs += sum(_RATES[name][0] for name in after & _RATES.keys()) * shape.outputs * _LANES[0] / lanes
    return ours - theirs
