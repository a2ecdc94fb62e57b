"""Means and variances that survive float32, in two reductions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

import onnx_ir as ir

from ortnorm.lowering.common import Call, T, Writer

_TEXTBOOK = {"statistic": "centered", "average": "mean", "floor": 0, "outer_epsilon": 0, "keep_zero": 0}


def has_textbook_deviation(call: Call) -> bool:
    return all(call.get(name, value) == value for name, value in _TEXTBOOK.items())


@dataclass(frozen=True)
class Sets(Generic[T]):
    """The sets of elements that differ only along `axes`. Statistics keep those axes, with size 1."""

    w: Writer[T]
    call: Call
    rank: int
    axes: Sequence[int]

    def mean(self, x: T) -> T:
        if self.call.get("one_step"):
            return self.w.mean(x, self.axes)
        # Runtimes add a whole set into a few accumulators, which drift. An axis at a time keeps each sum short.
        for axis in self.axes if self.call.get("channels_last") else reversed(self.axes):
            x = self.w.mean(x, [axis])
        return x

    def mean_square(self, x: T) -> T:
        # Mul rather than Pow: onnxruntime's LayerNorm fusions, which are wrong for some shapes, look for Pow.
        return self.mean(self.w.op("Mul", x, x))

    def standardize(self, x: T) -> T:
        """For any deviation."""
        w, call = self.w, self.call
        dtype, statistic = w.dtype(x), call.get("statistic", "centered")
        if call.origin is None and call.get("average") == "sum":
            x = w.cast(x, ir.DataType.DOUBLE)  # LpNormalization is right where float32 squares overflow.
        spread = x if statistic == "square" else self.centre(x)[0]
        if has_textbook_deviation(call):
            return w.op("Mul", spread, self.inverse_root(self.mean_square(spread)))
        return w.cast(w.op("Div", spread if statistic == "centered" else x, self._deviation(spread)), dtype)

    def inverse_root(self, variance: T) -> T:
        w = self.w
        return w.op("Reciprocal", w.op("Sqrt", w.op("Add", variance, w.scalar(self.call["epsilon"], variance))))

    def _deviation(self, x: T) -> T:
        w, call = self.w, self.call
        moment = w.sum(w.op("Mul", x, x), self.axes) if call["average"] == "sum" else self.mean_square(x)
        if call["average"] == "unbiased":
            count = w.count(x, self.axes)
            moment = w.op("Div", w.op("Mul", moment, count), w.op("Sub", count, w.scalar(1, x)))
        root = w.op("Sqrt", w.op("Add", moment, w.scalar(call["epsilon"], x)) if call["epsilon"] else moment)
        if call["floor"]:
            root = w.at_least(root, call["floor"])
        if call["outer_epsilon"]:
            root = w.op("Add", root, w.scalar(call["outer_epsilon"], x))
        if call["keep_zero"]:
            is_zero = w.op("Not", w.op("Less", w.scalar(0, x), root))  # A NaN counts too, and stays one.
            root = w.op("Add", root, w.cast(is_zero, w.dtype(x)))
        return root

    def centre(self, x: T) -> tuple[T, tuple[T | None, T]]:
        """x - mean, and the mean in two parts for `join`: a pivot and the mean distance from it.

        Differences of nearby floats are exact. So a constant set centres to exact zeros, and a mean far above the
        standard deviation is never rounded to one float. No model's own norm has such a pivot.
        """
        pivot = None if self.call.origin else self._pivot(x)
        shifted = x if pivot is None else self.w.op("Sub", x, pivot)
        rest = self.mean(shifted)
        return self.w.op("Sub", shifted, rest), (pivot, rest)

    def join(self, pivot: T | None, rest: T) -> T:
        return rest if pivot is None else self.w.op("Add", self.w.fill_empty(pivot, self.rank, self.axes), rest)

    def _pivot(self, x: T) -> T:
        """The median of a set's first element, its last and zero: no worse than zero if one is an outlier."""
        w = self.w
        first = w.end(x, self.axes, last=False)
        if w.dtype(x) == ir.DataType.DOUBLE:  # has digits to spare, and no Min in onnxruntime at opset 7
            return first
        last = w.end(x, self.axes, last=True)
        zero = w.op("Sub", first, first)  # Min does not broadcast at opset 7
        return w.op("Max", w.op("Min", first, last), w.op("Min", w.op("Max", first, last), zero))
