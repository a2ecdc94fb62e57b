"""A convolution's sizes, and the time of our kernel on them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ortnorm import _core

Ints = tuple[int, ...]


class Estimate(NamedTuple):
    algorithm: str
    nanoseconds: float
    counts: list[float]
    """What that time follows from. The first is of vector multiply-adds."""


class Shape(NamedTuple):
    channels: int
    filters: int
    groups: int
    kernel: Ints
    strides: Ints
    dilations: Ints
    pads: Ints
    """In ONNX's order: every axis's start, then every end."""
    transposed: bool
    batch: int
    sizes: Ints
    """The spatial sizes of its input, after any upsampling."""

    @property
    def result(self) -> Ints:
        ends = (a + b for a, b in zip(self.pads, self.pads[len(self.kernel) :], strict=False))
        axes = zip(self.sizes, self.kernel, self.strides, self.dilations, ends, strict=True)
        if self.transposed:
            return tuple((size - 1) * stride + taps - pads for size, taps, stride, _, pads in axes)
        return tuple((size + pads - (taps - 1) * gap - 1) // stride + 1 for size, taps, stride, gap, pads in axes)

    @property
    def inputs(self) -> int:
        return self.batch * self.channels * math.prod(self.sizes)

    @property
    def outputs(self) -> int:
        return self.batch * self.filters * math.prod(self.result)

    @property
    def weights(self) -> Ints:
        matrix = (self.channels, self.filters) if self.transposed else (self.filters, self.channels // self.groups)
        return (*matrix, *self.kernel)

    @property
    def attributes(self) -> dict[str, Any]:
        """Those that the standard node has too."""
        return {"strides": self.strides, "dilations": self.dilations, "pads": self.pads, "group": self.groups}

    def estimates(
        self,
        lanes: int,
        *,
        upsample: Ints = (),
        is_hand_made: bool = False,
        is_fast: bool = False,
        is_scaled: bool = False,
        is_mapped: bool = False,
        is_rectified: bool = False,
    ) -> list[Estimate]:
        """For each of our algorithms that is for it. A node takes the first."""
        upsample = upsample or (1,) * len(self.kernel)
        x = (
            self.batch,
            self.channels,
            *(-(-size // factor) for size, factor in zip(self.sizes, upsample, strict=True)),
        )
        attributes = {**self.attributes, "upsample": upsample, "transposed": int(self.transposed)}
        attributes["precision"] = "fast" if is_fast else "full"
        found = _core.conv_estimates(
            x, self.weights, attributes, lanes, is_hand_made, is_scaled, is_mapped, is_rectified
        )
        return [Estimate(*each) for each in found]
