"""The fused activations, in float32 or float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from ortnorm._ops import ACTIVATIONS
from ortnorm.lowering.common._writer import T, Writer

_ERF_SCALE = 0.3  # With it, P of degree 7 reaches float32's rounding, and of degree 18 float64's.
_ERF_SATURATES = 6.0  # erfc(6) is below float64's rounding of 1


def activate(w: Writer[T], x: T, activation: str, alpha: float) -> T:
    return _FORMULAS[activation](w, x, alpha)  # type: ignore[no-any-return]


def activate_natively(w: Writer[T], x: T, activation: str, alpha: float) -> T:
    """In x's type, and by the target's own op where it has one, which a runtime can merge into the product before."""
    if activation == "none":
        return x
    native = w.native_activation(x, activation, alpha)
    return native or w.cast(activate(w, w.cast(x, ir.DataType.FLOAT), activation, alpha), w.dtype(x))


def _leaky_relu(w: Writer[T], x: T, alpha: float) -> T:
    """onnxruntime has no float64 LeakyRelu."""
    return w.op("Sub", w.op("Relu", x), _times(w, w.op("Relu", w.op("Neg", x)), alpha))


def _gelu(w: Writer[T], x: T, alpha: float) -> T:
    gate = erf(w, _times(w, x, math.sqrt(0.5)))
    return w.op("Mul", _times(w, x, 0.5), _plus(w, gate, 1))


def _gelu_tanh(w: Writer[T], x: T, alpha: float) -> T:
    """(1 + tanh(u)) / 2 = sigmoid(2u), with u = sqrt(2/pi) * (x + 0.044715 x^3)."""
    factor = 2 * math.sqrt(2 / math.pi)
    return _gated(w, x, w.op("Mul", x, _plus(w, _times(w, w.op("Mul", x, x), factor * 0.044715), factor)))


def _mish(w: Writer[T], x: T, alpha: float) -> T:
    """tanh(softplus(x)) = u / (2 - u), with s = sigmoid(x) and u = s (2 - s). onnxruntime has no float64 Softplus."""
    two = w.scalar(2, x)
    s = w.op("Div", w.scalar(1, x), _plus(w, w.op("Exp", w.op("Neg", x)), 1))
    u = w.op("Mul", s, w.op("Sub", two, s))
    return w.op("Mul", x, w.op("Div", u, w.op("Sub", two, u)))


def _between_zero_and(w: Writer[T], x: T, high: float) -> T:
    return w.op("Neg", w.at_least(w.op("Neg", w.op("Relu", x)), -high))


def _hard_sigmoid(w: Writer[T], x: T, alpha: float) -> T:
    return _between_zero_and(w, _plus(w, _times(w, x, alpha), 0.5), 1)


_FORMULAS: dict[str, Callable[[Writer[Any], Any, float], Any]] = {
    "none": lambda w, x, alpha: x,
    "relu": lambda w, x, alpha: w.op("Relu", x),
    "leaky_relu": _leaky_relu,
    "silu": lambda w, x, alpha: _gated(w, x, x),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "mish": _mish,
    "relu6": lambda w, x, alpha: _between_zero_and(w, x, 6),
    "sigmoid": lambda w, x, alpha: w.op("Sigmoid", x),
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda w, x, alpha: w.op("Mul", x, _hard_sigmoid(w, x, 1 / 6)),
}
if _missing := set(ACTIVATIONS) - _FORMULAS.keys():
    raise NotImplementedError(f"the library has activations with no decomposition: {sorted(_missing)}")


def _gated(w: Writer[T], x: T, gate: T) -> T:
    """x * sigmoid(gate)."""
    if w.dtype(x) == ir.DataType.DOUBLE:  # onnxruntime would fuse Mul and Sigmoid into a float32-only kernel
        return w.op("Div", x, _plus(w, w.op("Exp", w.op("Neg", gate)), 1))
    return w.op("Mul", x, w.op("Sigmoid", gate))


def erf(w: Writer[T], x: T) -> T:
    """The target's own, or else erf|x| = 1 - t * P(t) * exp(-x^2) with t = 1 / (1 + 0.3|x|).

    The absolute error is a few roundings of 1 in x's type.
    """
    if w.has_erf(w.dtype(x)):
        return w.op("Erf", x)
    size = w.op("Abs", x)
    t = w.op("Reciprocal", _plus(w, _times(w, size, _ERF_SCALE), 1))
    leading, *others = _erfc_polynomial(18 if w.dtype(x) == ir.DataType.DOUBLE else 7)
    product = _times(w, t, leading)
    for coefficient in others:
        product = w.op("Mul", _plus(w, product, coefficient), t)
    epilogue = w.op("Mul", product, w.op("Exp", w.op("Neg", w.op("Mul", x, x))))
    zero = w.scalar(0, x)
    positive, negative = (w.cast(w.op("Less", a, b), w.dtype(x)) for a, b in ((zero, x), (x, zero)))
    return w.op("Mul", w.op("Sub", positive, negative), w.op("Sub", w.scalar(1, x), epilogue))


@functools.cache
def _erfc_polynomial(degree: int) -> tuple[float, ...]:
    """P's coefficients, highest first, by interpolation at Chebyshev points."""

    def target(t: float) -> float:
        x = (1 / t - 1) / _ERF_SCALE
        return math.erfc(x) * math.exp(x * x) / t

    domain = [1 / (1 + _ERF_SCALE * _ERF_SATURATES), 1]
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(target), degree, domain)
    return tuple(float(c) for c in series.convert(kind=np.polynomial.Polynomial).coef[::-1])


def _times(w: Writer[T], x: T, factor: float) -> T:
    return w.op("Mul", x, w.scalar(factor, x))


def _plus(w: Writer[T], x: T, addend: float) -> T:
    return w.op("Add", x, w.scalar(addend, x))
