"""Follows small tables of known numbers back to the vectors of integers that they become.

A fact lists the entries of integer vectors alone. But PyTorch computes the amounts of a Pad by reshaping them into
pairs, reversing, transposing and flattening, and timm computes TensorFlow's SAME padding in floats. Only exact
arithmetic is followed, on which every runtime agrees.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from ortnorm._graph import MAX_RANK
from ortnorm.dims._facts import Call, Fact, NotKnownError
from ortnorm.dims._layout_rules import slice_indices

_Array = npt.NDArray[Any]

_TYPES = (ir.DataType.INT64, ir.DataType.FLOAT)
_SAME_ORDER = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_ARITHMETIC = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Ceil": np.ceil,
    "Floor": np.floor,
}
_OF_FLOATS = frozenset((*_ARITHMETIC, "Clip", "Concat"))
_OPS = _OF_FLOATS | {*_SAME_ORDER, "Slice", "Transpose"}
_FRACTIONS = 1 << 8  # With multiples of this part of 1, up to _LARGEST, float64 computes any of those without rounding.
_LARGEST = 1 << 16


class Tables:
    def __init__(self) -> None:
        self._arrays: dict[ir.Value | None, _Array] = {}

    def follow(self, node: ir.Node, call: Call, fact: Fact) -> Fact:
        """`fact`, of the first output of `node`, with its entries if it is a vector that comes from a table."""
        self._arrays.pop(node.outputs[0], None)  # A function's nodes are visited once for each call.
        if (
            call.op not in _OPS
            or fact.dtype not in _TYPES
            or fact.shape is None
            or None not in (fact.entries or [None])
        ):
            return fact
        shape = tuple(size for size in fact.shape if isinstance(size, int))
        is_float = fact.dtype == ir.DataType.FLOAT
        if shape != fact.shape or math.prod(shape) > 2 * MAX_RANK or (call.op in _OF_FLOATS and not is_float):
            return fact
        try:
            array = _apply(call, functools.partial(self._input, node, call)).reshape(shape)
            array = _exact(array) if is_float else array.astype(np.int64)
        except (NotKnownError, LookupError, TypeError, ValueError):
            return fact
        self._arrays[node.outputs[0]] = array
        return fact._replace(entries=tuple(array.ravel().tolist())) if array.ndim <= 1 and not is_float else fact

    def _input(self, node: ir.Node, call: Call, index: int) -> _Array:
        array = self._arrays.get(node.inputs[index])
        if array is None:
            array = call.stored(index)
        if array is None:
            array = np.array(call.ints("", index), np.int64)
        if call.fact(index).dtype not in _TYPES:
            raise NotKnownError
        return array if array.dtype == np.int64 else _exact(array)


def _exact(array: _Array) -> _Array:
    """In float64, if float32 holds it too."""
    array = array.astype(np.float64)
    if not (np.abs(array) <= _LARGEST).all() or (array * _FRACTIONS % 1).any():
        raise NotKnownError
    return array


def _apply(call: Call, operand: Callable[[int], _Array]) -> _Array:
    array = operand(0)
    if call.op in _ARITHMETIC:
        others = [operand(index) for index in range(1, len(call.inputs))]
        # A runtime may divide by multiplying with the reciprocal, which is exact for a power of two.
        if len(others) > 1 or (call.op == "Div" and (np.abs(np.frexp(others[0])[0]) != 0.5).any()):
            raise NotKnownError
        return np.asarray(_ARITHMETIC[call.op](array, *others))
    if call.op == "Clip":
        low = operand(1) if call.has(1) else call.attr("min", -math.inf)
        return np.asarray(np.clip(array, low, operand(2) if call.has(2) else call.attr("max", math.inf)))
    if call.op == "Concat":
        return np.concatenate([operand(index) for index in range(len(call.inputs))], call.attr("axis"))
    if call.op == "Transpose":
        return array.transpose(call.attr("perm"))
    if call.op == "Slice":
        starts, ends = call.ints("starts", 1) or [], call.ints("ends", 2) or []
        axes, steps = call.ints("axes", 3) or range(len(starts)), call.ints("steps", 4) or [1] * len(starts)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            array = array.take(np.array(slice_indices(array.shape[axis], start, end, step), int), axis)
    return array
