"""The value of a constant, however an exporter dressed it up."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from ortnorm._graph import MAX_CONSTANT_ELEMENTS, attribute, read_tensor
from ortnorm.fusion.common._slices import slice_of
from ortnorm.fusion.common._view import CASTS, FLOATS, RESHAPES, View, broadcasts_to, covers, either_order, operand

Array = npt.NDArray[Any]

_MAX_DEPTH = 8  # Nodes. Room for the casts, reshapes and Expands that exporters put after a constant.
_MAX_JOINED = 2  # PyTorch joins the scales of a Resize from two vectors. More would multiply the work at each depth.
_ZERO = ir.Tensor(np.zeros(1, np.float32))
_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
}


def evaluate(view: View, value: ir.Value, depth: int = _MAX_DEPTH, limit: int = MAX_CONSTANT_ELEMENTS) -> Array | None:
    """The contents of `value`, or None if they are not fixed, or more than `limit` elements."""
    fact = view.strict[value]
    shape = [size for size in view.strict.shape(value) or () if isinstance(size, int)]
    if fact.shape is None or fact.dtype is None or len(shape) != len(fact.shape):
        return None
    if math.prod(size or 1 for size in shape) > limit:
        return None
    if fact.entries is not None and fact.dtype not in FLOATS:
        known = all(isinstance(entry, int) for entry in fact.entries)
        return np.array(fact.entries).reshape(shape) if known else None
    if (tensor := view.strict.stored_tensor(value)) is not None:
        return None if fact.dtype.is_string() else read_tensor(tensor, limit)
    node = value.producer()
    if node is None or depth == 0 or fact.dtype not in FLOATS:
        return None

    op = view.op(node)
    if op == "ConstantOfShape":
        arguments = [read_tensor(attribute(node, "value", _ZERO))]
    elif op in (*CASTS, *RESHAPES, "Expand"):
        arguments = [evaluate(view, operand(node), depth - 1, limit)]
    elif (op in _ARITHMETIC and shape in ([], [1])) or (
        op == "Concat" and len(shape) == 1 and len(node.inputs) <= _MAX_JOINED
    ):
        arguments = [evaluate(view, operand(node, index), depth - 1) for index in range(len(node.inputs))]
    else:
        return None
    arrays = [argument for argument in arguments if argument is not None]
    if len(arrays) != len(arguments):
        return None
    if op == "Concat":
        return np.concatenate([array.ravel() for array in arrays])
    with np.errstate(all="ignore"):
        array = _ARITHMETIC[op](*(a.astype(np.float64) for a in arrays)) if op in _ARITHMETIC else arrays[0]
        array = np.asarray(array).astype(fact.dtype.numpy())
    try:
        if op in RESHAPES:
            return array.reshape(shape)
        return np.broadcast_to(array.reshape(()) if array.size == 1 else array, shape)
    except ValueError:
        return None


def fill(view: View, value: ir.Value) -> float | None:
    """The one number that fills `value`, whose shape may be dynamic."""
    if value not in view.fills:
        view.fills[value] = _fill(view, value)
    return view.fills[value]


def _fill(view: View, value: ir.Value) -> float | None:
    for _ in range(_MAX_DEPTH):
        node = value.producer()
        op = view.op(node)
        if node is None or op not in (*CASTS, *RESHAPES, "Expand", "ConstantOfShape"):
            break
        if op == "ConstantOfShape":
            return _only_number(read_tensor(attribute(node, "value", _ZERO)))
        if op in CASTS and not covers(view.dtype(value), view.dtype(operand(node))):
            break
        value = operand(node)
    return _only_number(evaluate(view, value))


def _only_number(array: Array | None) -> float | None:
    if array is None or not array.size or array.dtype.kind == "c":
        return None
    first = array.flat[0]
    return (
        float(first) if first == array.flat[-1] and (array.size == 1 or not np.count_nonzero(array != first)) else None
    )


def scalar(view: View, value: ir.Value, beside: ir.Value | None = None) -> float | None:
    """The number in a constant of one element, or in one that repeats it within the shape of `beside`."""
    shape = view.shape(value)
    if shape is None:
        return None
    if all(size == 1 for size in shape) or (beside is not None and broadcasts_to(shape, view.shape(beside))):
        return fill(view, value)
    return None


def is_rounding_of(found: float, exact: float, dtype: ir.DataType) -> bool:
    """Whether `found` is `exact` after a few roundings to `dtype`."""
    return math.isclose(found, exact, rel_tol=2.0 ** (1 - dtype.mantissa_bitwidth))


def unchanged_operand(view: View, node: ir.Node) -> ir.Value | None:
    """The input that a node merely copies: an Identity, a cast to the same type, a whole Slice, a Mul or Div by 1."""
    op, result = view.op(node), node.outputs[0]
    if op in ("Identity", "Cast", "CastLike"):
        return operand(node) if view.dtype(result) and view.dtype(operand(node)) == view.dtype(result) else None
    if op == "Slice":
        return operand(node) if slice_of(view, result) and view.same_shape(operand(node), result) else None
    for value, other in either_order(node) if op in ("Mul", "Div") else ():
        if scalar(view, other) == 1 and len(view.shape(other) or ()) <= len(view.shape(value) or ()):
            return value
    return None
