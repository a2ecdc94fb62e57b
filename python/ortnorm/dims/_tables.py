"""Follows small constant tables of integers back to the vectors that they become.

A fact lists the entries of vectors alone, but PyTorch computes the amounts of a Pad by reshaping them into pairs,
reversing, transposing and flattening.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from ortnorm._graph import MAX_RANK
from ortnorm.dims._facts import Call, Fact, NotKnownError
from ortnorm.dims._layout_rules import slice_indices

_SAME_ORDER = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


class Tables:
    def __init__(self) -> None:
        self._arrays: dict[ir.Value | None, npt.NDArray[Any]] = {}

    def follow(self, node: ir.Node, call: Call, fact: Fact) -> Fact:
        """`fact`, of the first output of `node`, with its entries if it is a vector that comes from a table."""
        self._arrays.pop(node.outputs[0], None)  # A function's nodes are visited once for each call.
        if not fact.constant or fact.dtype != ir.DataType.INT64 or fact.entries is not None or fact.shape is None:
            return fact
        shape = tuple(size for size in fact.shape if isinstance(size, int))
        if (
            shape != fact.shape
            or math.prod(shape) > 2 * MAX_RANK
            or call.op not in (*_SAME_ORDER, "Slice", "Transpose")
        ):
            return fact
        try:
            array = _apply(call, self._input(node, call)).reshape(shape)
        except (NotKnownError, LookupError, TypeError, ValueError):
            return fact
        self._arrays[node.outputs[0]] = array
        return fact._replace(entries=tuple(array.ravel().tolist())) if array.ndim <= 1 else fact

    def _input(self, node: ir.Node, call: Call) -> npt.NDArray[Any]:
        array = self._arrays.get(node.inputs[0])
        if array is None:
            array = call.stored(0)
        if array is None:
            array = np.array(call.ints("", 0), np.int64)
        if array.dtype != np.int64:
            raise NotKnownError
        return array


def _apply(call: Call, array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    if call.op == "Transpose":
        return array.transpose(call.attr("perm"))
    if call.op == "Slice":
        starts, ends = call.ints("starts", 1) or [], call.ints("ends", 2) or []
        axes, steps = call.ints("axes", 3) or range(len(starts)), call.ints("steps", 4) or [1] * len(starts)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            array = array.take(np.array(slice_indices(array.shape[axis], start, end, step), int), axis)
    return array
