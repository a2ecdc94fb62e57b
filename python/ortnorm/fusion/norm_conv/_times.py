"""How long a convolution takes in our kernel and in onnxruntime's.

The unit is one multiply-add at the machine's peak. The constants are fitted to `benchmarks/layers.py` on AVX2. They do
not depend on the machine that runs the rewriter, since the file may be served from another.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ortnorm import _core

_PRODUCT = 1.25  # Both sides' matrix products run at four fifths of the peak.
_LANES = 8  # Both sides fill channels up to whole vectors.
_NODE = 100_000  # A node's own overhead, about 2 microseconds.
# For each element:
_PASS = 25  # a reorder, a cast, or any node that reads and writes a tensor
_THEIR_ELEMENT = 22  # of input and of output
_THEIR_COLUMN = 35  # of the matrix that onnxruntime unfolds outside its blocked layout
_OUR_ELEMENT = 23  # of input and of output, in a direct product
_OUR_COLUMN = 4  # of the windows that a direct product gathers
_WINOGRAD_ELEMENT = 45
_WINOGRAD_WEIGHT = 12  # to transform it
_WEIGHT = 20  # to read it from memory, which no layer can beat
# A dynamic size is taken to be this, by the number of spatial axes.
_USUAL_SIZE = {1: 1024, 2: 32, 3: 16}
_USUAL_CHANNELS = 64
# What follows a convolution at no cost of its own in onnxruntime, or in our next norm.
_FOLDED = frozenset(("batch_norm", "scale", "bias", "skip", "relu"))


@dataclass(eq=False)
class Layer:
    """One convolution of the model. None stands for a size that is dynamic or unknown."""

    state: Literal["candidate", "ours", "theirs"]
    """`ours` is one of our nodes already, and `theirs` cannot become one."""
    channels: int | None
    filters: int | None
    kernel: tuple[int | None, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int
    transposed: bool
    float16: bool
    batch: int | None
    sizes: tuple[int | None, ...]
    """The spatial sizes of its result."""
    before: tuple[str, ...] = ()
    """What a candidate would absorb on its input side: concat, norm, an activation's name, upsample, pad."""
    after: tuple[str, ...] = ()
    """And on its output side: batch_norm, scale, bias, embedding, residual, skip, an activation's name."""
    resampling: dict[str, Any] = field(default_factory=dict)
    """The attributes that its node would have for padding and upsampling."""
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
    """The estimates for one layer."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._channels = layer.channels or _USUAL_CHANNELS
        self._filters = layer.filters or _USUAL_CHANNELS
        self._kernel = tuple(size or 1 for size in layer.kernel)
        rank = len(self._kernel)
        sizes = layer.sizes if len(layer.sizes) == rank else (None,) * rank
        self._sizes = tuple(size or _USUAL_SIZE.get(rank, 1) for size in sizes)
        self._batch = layer.batch or 1
        self._places = self._batch * math.prod(self._sizes)
        stride = max(math.prod(layer.strides), 1)
        self._input_places = self._places / stride if layer.transposed else self._places * stride
        self._is_nchwc = rank == 2 and not layer.transposed and not layer.float16

        self.has_own_layout = self._is_nchwc or layer.float16
        """Whether onnxruntime's kernel needs its tensors converted: to the blocked layout, or to float32."""
        self.convert_output = _NODE + _PASS * self._places * self._filters
        self.convert_input = _NODE + _PASS * self._input_places * self._channels
        if self._is_nchwc and self._channels < _LANES:
            self.convert_input = 0  # It has a kernel that reads a few plain channels.

    def multiplications(self) -> float:
        """Those of our kernel, without the lanes that it fills up."""
        return self._products_per_pair() * self._channels * self._filters

    def ours(self) -> float:
        channels, filters, taps = _whole(self._channels), _whole(self._filters), math.prod(self._kernel)
        weights = channels * filters * taps
        inputs = self._input_places * channels / (4 if "upsample" in self._layer.before else 1)
        elements = inputs + self._places * filters
        time = _PRODUCT * self._products_per_pair() * channels * filters
        if self._winograd is not None:
            time += _WINOGRAD_ELEMENT * elements + _WINOGRAD_WEIGHT * weights
        else:
            columns = min(self._places, self._input_places) * channels * (taps - 1)
            time += _OUR_ELEMENT * elements + _OUR_COLUMN * columns
        return max(time, _WEIGHT * weights) + self._layer.strands_activation * (_NODE + _PASS * self._places * filters)

    def theirs(self) -> float:
        """With the nodes that ours would absorb, but without conversions."""
        layer, channels, filters = self._layer, self._channels, self._filters
        taps = math.prod(self._kernel)
        places = self._input_places if layer.transposed else self._places
        inputs, outputs = self._input_places * channels, self._places * filters
        time = _THEIR_ELEMENT * (inputs + outputs)
        if self._is_nchwc:
            channels, filters = channels if channels < _LANES else _whole(channels), _whole(filters)
            taps = math.prod(  # It skips taps that reach nothing but padding.
                min(kernel, 2 * size * stride - 1)
                for kernel, size, stride in zip(self._kernel, self._sizes, layer.strides, strict=False)
            )
        elif taps > 1:
            time += _THEIR_COLUMN * places * taps * (filters if layer.transposed else channels)
        weights = channels * filters * taps
        time = max(time + _PRODUCT * places * weights, _WEIGHT * weights)
        # Our norm node does all that comes before the resampling in one pass.
        resampling = {*layer.before} & {"pad", "upsample"}
        before = len(resampling) + bool({*layer.before} - resampling - {"relu"})
        after = len({*layer.after} - _FOLDED - ({"residual"} if self._is_nchwc else set()))
        return time + before * (_NODE + _PASS * inputs) + after * (_NODE + _PASS * outputs)

    @functools.cached_property
    def _winograd(self) -> tuple[int, int, int] | None:
        """The height and width of our kernel's tiles, and the products that one takes. None for direct sums."""
        layer = self._layer
        if layer.is_hand_made:
            return None
        attributes = {"strides": layer.strides, "dilations": layer.dilations, "transposed": int(layer.transposed)}
        return _core.winograd_tile(self._kernel, {**attributes, **layer.resampling})

    def _products_per_pair(self) -> float:
        """For one input channel and one output channel."""
        if self._winograd is None:
            return (self._input_places if self._layer.transposed else self._places) * math.prod(self._kernel)
        tile_height, tile_width, products = self._winograd
        *outer, height, width = (1, *self._sizes)
        tiles = math.ceil(height / tile_height) * math.ceil(width / tile_width)
        return self._batch * math.prod(outer) * tiles * products


def _whole(channels: int) -> int:
    return math.ceil(channels / _LANES) * _LANES
