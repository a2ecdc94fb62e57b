"""Pow for every pair of types, from a Pow that takes two floats of one type."""

from __future__ import annotations

import math
from collections.abc import Mapping

import onnx_ir as ir

from ortnorm.lowering.common import Call, T, Writer

_FITS_FLOAT32 = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def power(w: Writer[T], call: Call, inputs: Mapping[str, T]) -> dict[str, T]:
    return {"Z": _power(w, inputs["X"], inputs["Y"], call["exponent_bits"])}


def _power(w: Writer[T], base: T, exponent: T, exponent_bits: int | None) -> T:
    """`exponent_bits`, when given, promises a whole exponent in [0, 2 ** exponent_bits)."""
    base_type, exponent_type = w.dtype(base), w.dtype(exponent)
    if base_type.is_integer():
        if exponent_bits is not None:
            result = _integer_power(w, base, exponent, exponent_bits, signed=False)
        elif exponent_type.is_integer():
            result = _integer_power(w, base, exponent, exponent_type.bitwidth, exponent_type.is_signed())
        else:
            result = _real_power_of_integer(w, base, exponent)
        return w.cast(result, base_type)
    if not exponent_type.is_integer():
        narrow = base_type in _FITS_FLOAT32 and exponent_type in _FITS_FLOAT32
        return w.cast(_float_power(w, base, exponent, narrow), base_type)
    bits = exponent_bits or exponent_type.bitwidth
    if bits <= 53:
        return w.cast(_float_power(w, base, exponent, base_type in _FITS_FLOAT32 and bits <= 24), base_type)
    # No float holds the exponent's last bit, which decides the sign: x^e = x^(e - r) * x^r with r in {-1, 0, 1}.
    _, odd = _halve(w, exponent)
    wide = w.cast(base, ir.DataType.DOUBLE)
    parts = (_float_power(w, wide, part, narrow=False) for part in (w.op("Sub", exponent, odd), odd))
    return w.cast(w.op("Mul", *parts), base_type)


def _float_power(w: Writer[T], base: T, exponent: T, narrow: bool) -> T:
    work = ir.DataType.FLOAT if narrow else ir.DataType.DOUBLE
    return w.op("Pow", w.cast(base, work), w.cast(exponent, work))


def _real_power_of_integer(w: Writer[T], base: T, exponent: T) -> T:
    """Exact where the exponent is whole. Elsewhere truncated and saturating, with 0 for NaN."""
    real = w.cast(exponent, ir.DataType.DOUBLE)
    truncated = w.cast(real, ir.DataType.INT64)
    distance = w.op("Abs", w.op("Sub", real, w.cast(truncated, ir.DataType.DOUBLE)))
    in_range = w.op("Less", w.op("Abs", real), w.scalar(2.0**63, real))
    whole = w.op("And", in_range, w.op("Not", w.op("Less", w.scalar(0, real), distance)))

    value = _float_power(w, base, real, narrow=False)
    largest = 2 ** (w.dtype(base).bitwidth - 1) - 1
    saturates = w.op("Less", w.scalar(math.nextafter(largest, 0), real), value)
    fits = w.op("And", w.op("Not", saturates), w.op("Less", w.scalar(-2, real), value))

    def only(condition: T, x: T) -> T:  # Where arrives in opset 9
        return w.op("Mul", w.cast(condition, ir.DataType.INT64), w.cast(x, ir.DataType.INT64))

    inexact = w.op("Add", only(fits, value), only(saturates, w.scalar(largest, truncated)))
    exact = _integer_power(w, base, truncated, 64, signed=True)
    return w.op("Add", only(whole, exact), only(w.op("Not", whole), inexact))


def _halve(w: Writer[T], x: T) -> tuple[T, T]:
    """Quotient and remainder of a division by 2 that rounds toward zero."""
    half = w.op("Div", x, w.scalar(2, x))
    return half, w.op("Sub", x, w.op("Add", half, half))


def _integer_power(w: Writer[T], base: T, exponent: T, bits: int, signed: bool) -> T:
    """Square and multiply in int64: exact, and wrapping around on overflow.

    A negative exponent gives the true value rounded toward zero, and 0 for a base of 0.
    """
    square = w.cast(base, ir.DataType.INT64)
    one = w.scalar(1, square)
    if w.dtype(exponent) != ir.DataType.UINT64:
        exponent = w.cast(exponent, ir.DataType.INT64)

    result = None
    if signed:
        real = w.cast(exponent, ir.DataType.FLOAT)
        size = w.op("Abs", w.cast(base, ir.DataType.FLOAT))
        negative = w.op("Less", real, w.scalar(0, real))
        large = w.op("Less", w.scalar(1, size), size)
        result = w.cast(w.op("Not", w.op("And", negative, large)), ir.DataType.INT64)
    for step in range(bits):
        exponent, bit = _halve(w, exponent)
        bit = w.cast(w.op("Abs", bit) if signed else bit, ir.DataType.INT64)
        if step:
            square = w.op("Mul", square, square)
        factor = w.op("Add", w.op("Mul", w.op("Sub", square, one), bit), one)
        result = factor if result is None else w.op("Mul", result, factor)
    assert result is not None
    return result
