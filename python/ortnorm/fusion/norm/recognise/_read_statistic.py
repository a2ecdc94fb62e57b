"""Reads a value as a statistic of some tensor: its mean, mean square, variance, deviation or inverse deviation."""

from __future__ import annotations

import math
from typing import NamedTuple

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.dims import Shape, Size, pad, product
from ortnorm.fusion.common import (
    ANY_RANK,
    CASTS,
    FLOATS,
    MAX_STEPS,
    RESHAPES,
    RefusalError,
    View,
    either_order,
    operand,
    optional_operand,
    permutation,
    reduced_axes,
    scalar,
)
from ortnorm.fusion.norm.classify import runs
from ortnorm.fusion.norm.recognise import _transposes
from ortnorm.fusion.norm.recognise._statistic import Moment, Statistic, clamped, raised, scaled

REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceSumSquare", "GlobalAveragePool")
_SQUARING = ("ReduceSumSquare", "ReduceL2")
_MAX_RECENTRING = 3  # Keras centres twice; one more is to spare.
_MAX_STAGES = 4  # Reductions of one mean: an axis at a time over a group of a 3-D volume.
_LARGEST_FLOAT = 3.4e38  # What exporters write for a Clip with no upper bound.


class Centred(NamedTuple):
    """`x` minus its mean."""

    x: ir.Value
    types: frozenset[ir.DataType | None]


def read(view: View, value: ir.Value, depth: int = MAX_STEPS) -> Statistic:
    """Raises RefusalError if `value` is no statistic."""
    node = value.producer()
    if node is None or depth <= 0:
        raise RefusalError("the divisor is not computed from statistics of the data")
    op = view.op(node)
    if op in REDUCTIONS:
        result = _reduction(view, node, depth - 1)
    elif op == "ReduceL2":
        result = raised(_reduction(view, node, depth - 1), 0.5)
    elif op == "ReduceL1":
        raise RefusalError("it is an L1 norm")
    elif op in CASTS:
        result = read(view, operand(node), depth - 1)
    elif op in (*RESHAPES, "Expand", "Transpose"):
        result = _rearranged(view, node, read(view, operand(node), depth - 1))
    elif op in ("Sqrt", "Reciprocal"):
        result = raised(read(view, operand(node), depth - 1), 0.5 if op == "Sqrt" else -1.0)
    elif op in ("Relu", "Clip", "Abs"):
        result = clamped(read(view, operand(node), depth - 1), _floor(view, node))
    elif op == "Sub":
        result = _difference(view, node, depth - 1)
    elif op in ("Add", "Mul", "Div", "Pow", "Max"):
        result = _with_number(view, node, depth - 1)
    elif op in ("DequantizeLinear", "QuantizeLinear"):
        raise RefusalError("it lies in a quantized region")
    else:
        raise RefusalError(f"the statistics pass through {node.op_type}")
    dtype = view.dtype(value)
    return result if dtype in result.types else result._replace(types=result.types | {dtype})


def read_mean(view: View, value: ir.Value, x: ir.Value, groups: runs.Runs, depth: int = MAX_STEPS) -> Statistic | None:
    """`value` as the mean of `x` over `groups`, lined up with `x`."""
    try:
        mean = read(view, value, depth).seen_from(view, x)
    except RefusalError:
        return None
    if mean is None or not mean.is_plain(Moment.MEAN) or mean.groups != groups:
        return None
    return mean if mean.lines_up_with(view.frame(x)) else None


def read_centred(view: View, value: ir.Value, groups: runs.Runs, depth: int = MAX_STEPS) -> Centred | None:
    """`value` as a tensor of the same shape minus its mean over `groups`. Centring twice is centring once."""
    result = None
    for _ in range(_MAX_RECENTRING):
        casts = view.upstream(value, reshapes=False, rounding=True)
        node = view.made_by(casts[-1], "Sub", "Add")
        for x, other in either_order(node) if node else ():
            negation = view.made_by(other, "Neg")
            if (negation is None) != (view.op(node) == "Sub"):
                continue
            if mean := read_mean(view, operand(negation) if negation else other, x, groups, depth // 2):
                result = Centred(x, mean.types.union(map(view.dtype, casts), result.types if result else ()))
                value = x
                break
        else:
            break
    return result


def _squared(view: View, value: ir.Value) -> tuple[ir.Value, set[ir.DataType | None]] | None:
    """The value whose square `value` is, and the types in between."""
    path = view.upstream(value, rounding=True)
    node = view.made_by(path[-1], "Pow", "Mul")
    if node is None:
        return None
    a, b = operand(node, 0), operand(node, 1)
    if node.op_type == "Pow":
        is_square = scalar(view, b, beside=a) == 2 and len(view.shape(b) or ()) <= _least_rank(view.frame(a))
    else:
        is_square = view.upstream(a, reshapes=False)[-1] is view.upstream(b, reshapes=False)[-1]
    if is_square and (absolute := view.made_by(a, "Abs")):
        a = operand(absolute)
    return (a, set(map(view.dtype, path))) if is_square else None


def _least_rank(shape: Shape) -> int:
    return 1 if shape is ANY_RANK else len(shape)


def _reduction(view: View, node: ir.Node, depth: int) -> Statistic:
    # mean(mean(x, a), b) is the mean over a and b.
    stages = [node]
    while len(stages) < _MAX_STAGES and stages[0].op_type not in _SQUARING:
        inner = view.made_by(operand(stages[0]), *REDUCTIONS)
        if inner is None or view.sole_reader(inner.outputs[0]) is None:
            break
        stages.insert(0, inner)
    data = operand(stages[0])
    frame = view.frame(data)
    pooled: set[int] = set()
    remaining = list(range(len(frame)))
    count: Size = 1
    for stage in stages:
        shape = tuple(1 if axis in pooled else frame[axis] for axis in remaining)
        axes = reduced_axes(view, stage, shape, frame is ANY_RANK)
        if stage.op_type in ("ReduceSum", *_SQUARING):
            count = product((count, *(shape[axis] for axis in axes)))
        pooled |= {remaining[axis] for axis in axes}
        if not attribute(stage, "keepdims", 1):
            remaining = [axis for index, axis in enumerate(remaining) if index not in axes]
    shape = tuple(1 if axis in pooled else frame[axis] for axis in remaining)

    groups, layout = runs.pooled_over(frame, pooled), runs.pooled_over(shape, ())
    square: tuple[ir.Value, set[ir.DataType | None]] | None = (data, set())
    for value, sets in () if stages[0].op_type in _SQUARING else _transposes.before(view, data, groups):
        if square := _squared(view, value):
            data, groups = value, sets
            break
    base, types = square or (data, set())
    moment = Moment.MEAN_SQUARE if square else Moment.MEAN
    result = Statistic(moment, view.origin(base), groups, shape, layout, frozenset(types), frame is ANY_RANK)
    if square and view.made_by(data, "Pow"):
        result = result._replace(squares_by_pow=True)
    if count != 1:
        result = scaled(result, count)
    return _as_variance(view, result, base, depth) if square else result


def _as_variance(view: View, statistic: Statistic, base: ir.Value, depth: int) -> Statistic:
    """The mean square or variance of centred data is the variance of the data."""
    for value, groups in _transposes.before(view, base, statistic.groups):
        path = view.upstream(value, rounding=True)
        if (centred := read_centred(view, path[-1], groups, depth)) is not None:
            types = statistic.types.union(centred.types, map(view.dtype, path))
            return statistic._replace(
                moment=Moment.VARIANCE, subject=view.origin(centred.x), groups=groups, types=types
            )
    return statistic


def _rearranged(view: View, node: ir.Node, statistic: Statistic) -> Statistic:
    shape = view.shape(node.outputs[0])
    layout: runs.Runs | None = statistic.layout
    if shape is not None and node.op_type == "Expand":
        layout = runs.broadcast(statistic.layout, statistic.shape, shape)
    elif node.op_type == "Transpose":
        perm = permutation(view, node)
        layout = None if perm is None else _transposes.permuted(statistic.layout, statistic.shape, perm)
    if shape is None or layout is None or statistic.any_rank:
        raise RefusalError(f"the shape of the statistics after {node.op_type} is unknown")
    return statistic._replace(shape=shape, layout=layout)


def _floor(view: View, node: ir.Node) -> float | None:
    """The lower bound of a clamp that has no upper bound."""
    if node.op_type != "Clip":
        return 0.0
    low, high = (optional_operand(node, index) for index in (1, 2))
    upper = attribute(node, "max", math.inf) if high is None else scalar(view, high)
    if upper is None or upper < _LARGEST_FLOAT:
        return None
    lower: float | None = attribute(node, "min") if low is None else scalar(view, low)
    return lower


def number(view: View, value: ir.Value, beside: ir.Value) -> Size | float | None:
    """A constant of one element, or a size cast to float, perhaps less one."""
    if (constant := scalar(view, value, beside)) is not None:
        return constant
    less = view.made_by(view.origin(value), "Sub")
    if less is not None and view.dtype(less.outputs[0]) in FLOATS and scalar(view, operand(less, 1)) == 1:
        size = _cast_size(view, operand(less))
        return None if size is None else view.named.symbols.subtract(size, 1)
    return _cast_size(view, value)


def _cast_size(view: View, value: ir.Value) -> Size | None:
    cast = view.made_by(view.origin(value), "Cast", "CastLike")
    entries = view.entries(operand(cast)) if cast and view.dtype(cast.outputs[0]) in FLOATS else None
    return entries[0] if entries and len(entries) == 1 else None


def _with_number(view: View, node: ir.Node, depth: int) -> Statistic:
    op = node.op_type
    for index in (1, 0) if len(node.inputs) == 2 else ():
        amount = number(view, operand(node, index), operand(node, 1 - index))
        if amount is not None:
            break
    else:
        raise RefusalError(f"the statistics go through {op} with an operand that is not a constant number")
    statistic = read(view, operand(node, 1 - index), depth)
    rank = len(view.shape(operand(node, index)) or ())
    if statistic.any_rank and rank > 1:
        raise RefusalError("the rank of the data is unknown, and a constant may raise it")
    if rank > len(statistic.shape):
        statistic = statistic._replace(shape=pad(statistic.shape, rank))

    if op == "Div" and index == 0:
        return scaled(raised(statistic, -1), amount)
    is_dynamic = not isinstance(amount, int | float)
    if op == "Div" and is_dynamic and amount == view.named.symbols.subtract(statistic.set_size, 1):
        if statistic.is_unbiased:
            raise RefusalError("the statistic is twice divided by one less than its count")
        return scaled(statistic, statistic.set_size, divide=True)._replace(is_unbiased=True)
    if op in ("Mul", "Div"):
        return scaled(statistic, amount, divide=op == "Div")
    if not isinstance(amount, int | float) or (op == "Pow" and index == 0):
        raise RefusalError(f"the statistics go through {op} with a size")
    if op == "Pow":
        return raised(statistic, amount)
    if op == "Max":
        return clamped(statistic, amount)
    if amount < 0:
        raise RefusalError(f"epsilon is negative: {amount:g}")
    if statistic.power == 0.5:
        return statistic._replace(outer_epsilon=statistic.outer_epsilon + amount)
    if amount != 0 and (statistic.power != 1 or statistic.floor):
        raise RefusalError("epsilon is added to an inverse, or after a clamp under the root")
    return statistic._replace(epsilon=statistic.epsilon + amount)


def _difference(view: View, node: ir.Node, depth: int) -> Statistic:
    """E[x^2] - E[x]^2. Keras takes both of data that is already centred."""
    square = _squared(view, operand(node, 1))
    if square is None:
        raise RefusalError("something other than the squared mean is subtracted from the statistic")
    second, mean = read(view, operand(node, 0), depth // 2), read(view, square[0], depth // 2)
    mean = mean.seen_from(view, second.subject) or mean
    subject = mean.subject
    if second.moment == Moment.VARIANCE and (centred := read_centred(view, subject, mean.groups, depth)):
        subject = view.origin(centred.x)
    elif second.moment != Moment.MEAN_SQUARE:
        raise RefusalError("the variance is not a mean square minus a squared mean")
    alike = (second.subject, second.groups, second.layout) == (subject, mean.groups, mean.layout)
    alike &= view.shape(operand(node, 0)) == view.shape(operand(node, 1))
    if not (alike and second.is_plain(second.moment) and mean.is_plain(Moment.MEAN)):
        raise RefusalError("the mean square and the squared mean are not of the same data and axes")
    return second._replace(moment=Moment.VARIANCE, types=second.types | mean.types | square[1])
