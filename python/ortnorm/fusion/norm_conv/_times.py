"""How long a convolution takes in our kernel and in onnxruntime's.

The unit is one multiply-add at the machine's peak. The constants are fitted to `benchmarks/layers.py` on AVX2. They do
not depend on the machine that runs the rewriter, since the file may be served from another.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

_PRODUCT = 1.25  # Both sides' matrix products run at four fifths of the peak.
_LANES = 8  # Both sides fill channels up to whole vectors.
_WIDEST_DILATION = 32  # of a line that is still cut into Winograd's tiles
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
        self._pixels = self._batch * math.prod(self._sizes)
        stride = max(math.prod(layer.strides), 1)
        self._input_pixels = self._pixels / stride if layer.transposed else self._pixels * stride
        self._is_nchwc = rank == 2 and not layer.transposed and not layer.float16

        self.has_own_layout = self._is_nchwc or layer.float16
        """Whether onnxruntime's kernel needs its tensors converted: to the blocked layout, or to float32."""
        self.convert_output = _NODE + _PASS * self._pixels * self._filters
        self.convert_input = _NODE + _PASS * self._input_pixels * self._channels
        if self._is_nchwc and self._channels < _LANES:
            self.convert_input = 0  # It has a kernel that reads a few plain channels.

    def multiplications(self) -> float:
        """Those of our kernel, without the lanes that it fills up."""
        return self._products_per_pair() * self._channels * self._filters

    def ours(self) -> float:
        channels, filters, taps = _whole(self._channels), _whole(self._filters), math.prod(self._kernel)
        weights = channels * filters * taps
        inputs = self._input_pixels * channels / (4 if "upsample" in self._layer.before else 1)
        elements = inputs + self._pixels * filters
        time = _PRODUCT * self._products_per_pair() * channels * filters
        if self._winograd() is not None:
            time += _WINOGRAD_ELEMENT * elements + _WINOGRAD_WEIGHT * weights
        else:
            columns = min(self._pixels, self._input_pixels) * channels * (taps - 1)
            time += _OUR_ELEMENT * elements + _OUR_COLUMN * columns
        return max(time, _WEIGHT * weights) + self._layer.strands_activation * (_NODE + _PASS * self._pixels * filters)

    def theirs(self) -> float:
        """With the nodes that ours would absorb, but without conversions."""
        layer, channels, filters = self._layer, self._channels, self._filters
        taps = math.prod(self._kernel)
        pixels = self._input_pixels if layer.transposed else self._pixels
        inputs, outputs = self._input_pixels * channels, self._pixels * filters
        time = _THEIR_ELEMENT * (inputs + outputs)
        if self._is_nchwc:
            channels, filters = channels if channels < _LANES else _whole(channels), _whole(filters)
            taps = math.prod(  # It skips taps that reach nothing but padding.
                min(kernel, 2 * size * stride - 1)
                for kernel, size, stride in zip(self._kernel, self._sizes, layer.strides, strict=False)
            )
        elif taps > 1:
            time += _THEIR_COLUMN * pixels * taps * (filters if layer.transposed else channels)
        weights = channels * filters * taps
        time = max(time + _PRODUCT * pixels * weights, _WEIGHT * weights)
        # Our norm node does all that comes before the resampling in one pass.
        resampling = {*layer.before} & {"pad", "upsample"}
        before = len(resampling) + bool({*layer.before} - resampling - {"relu"})
        after = len({*layer.after} - _FOLDED - ({"residual"} if self._is_nchwc else set()))
        return time + before * (_NODE + _PASS * inputs) + after * (_NODE + _PASS * outputs)

    def _winograd(self) -> tuple[tuple[int, ...], int] | None:
        """The size of a tile along the last axes, and its products. As in csrc/cpu/norm_conv/geometry.cc."""
        layer, kernel = self._layer, self._kernel
        if layer.is_hand_made:
            return None
        dense = [not layer.transposed and s == d == 1 for s, d in zip(layer.strides, layer.dilations, strict=False)]
        is_line = len(kernel) == 1 and not layer.transposed and layer.strides == (1,)
        if is_line and kernel[0] >= 3 and max(layer.dilations) <= _WIDEST_DILATION:
            tiles = [((9 - piece,), 8 * math.ceil(kernel[0] / piece)) for piece in (5, 4, 3)]
            return min(tiles, key=lambda tile: tile[1] / tile[0][0])
        if kernel[-2:] == (3, 3) and all(dense[-2:]):
            return (4, 4), 25 if "upsample" in layer.before else 36
        if kernel[-1:] in ((3,), (5,), (7,)) and all(dense[-1:]) and (len(kernel) < 3 or kernel[1] == 1):
            return (9 - kernel[-1],), 8
        return None

    def _products_per_pair(self) -> float:
        """For one input channel and one output channel."""
        if (winograd := self._winograd()) is None:
            return (self._input_pixels if self._layer.transposed else self._pixels) * math.prod(self._kernel)
        tile, products = winograd
        outer = len(self._kernel) - len(tile)
        tiles = math.prod(math.ceil(size / edge) for size, edge in zip(self._sizes[outer:], tile, strict=True))
        return self._batch * math.prod(self._sizes[:outer]) * math.prod(self._kernel[:outer]) * tiles * products


def _whole(channels: int) -> int:
    return math.ceil(channels / _LANES) * _LANES
