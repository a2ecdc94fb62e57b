"""Reads a value as a statistic of some tensor: its mean, mean square, variance, deviation or inverse deviation."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.dims import Shape, Size, pad, product, ratio
from ortnorm.fusion.common import (
    ANY_RANK,
    CASTS,
    FLOATS,
    MAX_STEPS,
    RESHAPES,
    RefusalError,
    View,
    either_order,
    is_rounding_of,
    operand,
    optional_operand,
    permutation,
    scalar,
)
from ortnorm.fusion.norm.classify import runs
from ortnorm.fusion.norm.recognise import _transposes

REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceSumSquare", "GlobalAveragePool")
_SQUARING = ("ReduceSumSquare", "ReduceL2")
_MAX_RECENTRING = 3  # Keras centres twice; one more is to spare.
_MAX_STAGES = 4  # Reductions of one mean: an axis at a time over a group of a 3-D volume.
_LARGEST_FLOAT = 3.4e38  # What exporters write for a Clip with no upper bound.


class Moment(enum.Enum):
    MEAN = "mean"
    MEAN_SQUARE = "mean square"
    VARIANCE = "variance"


class Statistic(NamedTuple):
    """(max(sqrt(weight * terms * moment + epsilon), floor) + outer_epsilon) ** (2 * power).

    The moment is of `subject` over `groups`.
    """

    moment: Moment
    subject: ir.Value
    groups: runs.Runs
    shape: Shape
    layout: runs.Runs
    """Of the statistic's own elements: pooled where an Expand has repeated them."""
    types: frozenset[ir.DataType | None]
    """Every type that it was rounded to on the way."""
    any_rank: bool
    weight: float = 1.0
    terms: Size = 1
    """What a sum has yet to be divided by, when that is not a number."""
    epsilon: float = 0.0
    power: float = 1.0
    squares_by_pow: bool = False
    floor: float = 0.0
    outer_epsilon: float = 0.0
    is_unbiased: bool = False
    """Whether it has a further factor n / (n - 1), for a dynamic n."""

    @property
    def set_size(self) -> Size:
        return product(run.size for run in self.groups if not run.distinct)

    @property
    def is_bare(self) -> bool:
        return not (self.epsilon or self.floor or self.outer_epsilon)

    def lines_up_with(self, shape: Shape) -> bool:
        """Whether broadcasting it to `shape` gives each element the statistic of its own group."""
        return runs.broadcast(self.layout, self.shape, shape) == self.groups

    def average(self) -> str | None:
        """What its weight makes of the mean, as GeneralNorm names it. None for any other weight."""
        size = self.set_size
        weights = {"mean": 1.0} if self.terms == 1 else {}
        if isinstance(size, int) and size > 1 and self.terms == 1:
            weights["unbiased"] = size / (size - 1)
        if (rest := ratio(size, self.terms)) is not None and (isinstance(rest, int) or not rest.symbols):
            weights["sum"] = float(rest if isinstance(rest, int) else rest.coefficient)
        name = min(weights, key=lambda name: abs(weights[name] - self.weight), default=None)
        floats = [dtype for dtype in self.types if dtype is not None and dtype in FLOATS] or [ir.DataType.FLOAT]
        if name is None or not any(is_rounding_of(self.weight, weights[name], dtype) for dtype in floats):
            return None
        return ("unbiased" if name == "mean" else None) if self.is_unbiased else name

    def deviation(self) -> dict[str, float | str]:
        """As the attributes of GeneralNorm: epsilon, and those that differ from their defaults."""
        average = self.average()
        if average is None and self.terms != 1:
            raise RefusalError("the sum of squares is divided by something other than the number of its terms")
        if average is None:
            raise RefusalError(f"the {self.moment.value} is weighted by {self.weight:.6g}, where a norm has 1")
        numbers = {"epsilon": self.epsilon, "floor": self.floor, "outer_epsilon": self.outer_epsilon}
        attributes: dict[str, float | str] = {
            name: as_attribute(name, value) for name, value in numbers.items() if value or name == "epsilon"
        }
        if self.moment == Moment.MEAN_SQUARE:
            attributes["statistic"] = "square"
        return attributes if average == "mean" else {**attributes, "average": average}

    def is_plain(self, moment: Moment) -> bool:
        return self.moment == moment and self.power == 1 and self.is_bare and self.average() == "mean"

    def seen_from(self, view: View, x: ir.Value) -> Statistic | None:
        """As a statistic of `x`, if that is its subject or a transposed copy of the same tensor."""
        if view.origin(x) is self.subject:
            return self
        groups = _transposes.seen_from(view, x, self.subject, self.groups)
        return None if groups is None else self._replace(subject=view.origin(x), groups=groups)


def as_attribute(name: str, value: float) -> float:
    if not (0 <= value < 1e38 and math.isclose(float(np.float32(value)), value, rel_tol=2**-23)):
        raise RefusalError(f"{name} {value:g} does not fit a float attribute")
    return value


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
        result = _raised(_reduction(view, node, depth - 1), 0.5)
    elif op == "ReduceL1":
        raise RefusalError("it is an L1 norm")
    elif op in CASTS:
        result = read(view, operand(node), depth - 1)
    elif op in (*RESHAPES, "Expand", "Transpose"):
        result = _rearranged(view, node, read(view, operand(node), depth - 1))
    elif op in ("Sqrt", "Reciprocal"):
        result = _raised(read(view, operand(node), depth - 1), 0.5 if op == "Sqrt" else -1.0)
    elif op in ("Relu", "Clip", "Abs"):
        result = _clamped(read(view, operand(node), depth - 1), _floor(view, node))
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


def reduced_axes(view: View, node: ir.Node, shape: Shape, any_rank: bool) -> set[int]:
    rank = len(shape)
    axes = range(2, rank) if node.op_type == "GlobalAveragePool" else attribute(node, "axes", ())
    if (given := optional_operand(node, 1)) is not None and (axes := view.entries(given)) is None:
        raise RefusalError("the axes of the statistics are not constant")
    if not axes and (node.op_type == "GlobalAveragePool" or attribute(node, "noop_with_empty_axes", 0)):
        raise RefusalError("the statistics are over no axis")
    axes = axes or range(rank)
    if not all(isinstance(axis, int) and -rank <= axis < rank for axis in axes):
        raise RefusalError("the axes of the statistics are not constant, or out of range")
    if any_rank and (max(axes) >= 0 or not attribute(node, "keepdims", 1)):
        raise RefusalError("the rank of the data is unknown, and the axes of the statistics depend on it")
    return {axis % rank for axis in axes}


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
        result = _scaled(result, count)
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


def _raised(statistic: Statistic, exponent: float) -> Statistic:
    power = statistic.power * exponent
    if statistic.moment == Moment.MEAN:
        raise RefusalError("the statistic under the root is not a mean of squares")
    if abs(power) not in (0.5, 1) or (statistic.outer_epsilon and abs(power) == 1):
        raise RefusalError(f"the {statistic.moment.value} is raised to the power {power:g}")
    return statistic._replace(power=power)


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


def _clamped(statistic: Statistic, floor: float | None) -> Statistic:
    """Graphs also clamp a variance at zero against rounding. The exact one is never below it."""
    if floor is None or not floor >= 0 or statistic.moment == Moment.MEAN:
        raise RefusalError("the statistic is clamped in a way that no norm has")
    if floor == 0:
        return statistic
    if statistic.power < 0 or statistic.outer_epsilon:
        raise RefusalError("the statistic is clamped after it is inverted, or after epsilon is added to its root")
    return statistic._replace(floor=max(statistic.floor, floor ** (0.5 / statistic.power)))


def _scaled(statistic: Statistic, factor: Size | float, divide: bool = False) -> Statistic:
    if isinstance(factor, int | float):
        if not 2**-63 < factor < 2**63:
            raise RefusalError(f"the statistic is scaled by {factor}")
        factor = (1 / factor if divide else factor) ** (1 / statistic.power)
        return statistic._replace(
            weight=statistic.weight * factor,
            epsilon=statistic.epsilon * factor,
            floor=statistic.floor * math.sqrt(factor),
            outer_epsilon=statistic.outer_epsilon * math.sqrt(factor),
        )
    count = ratio(statistic.terms, factor) if divide else product((statistic.terms, factor))
    if count is None or not statistic.is_bare or statistic.power != 1:
        raise RefusalError("the sum is divided by a size that is not proved to be the number of its terms")
    if isinstance(count, int):
        return _scaled(statistic._replace(terms=1), count)
    rest = count._replace(coefficient=1) if count.symbols else 1
    return statistic._replace(weight=statistic.weight * float(count.coefficient), terms=rest)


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
        return _scaled(_raised(statistic, -1), amount)
    is_dynamic = not isinstance(amount, int | float)
    if op == "Div" and is_dynamic and amount == view.named.symbols.subtract(statistic.set_size, 1):
        if statistic.is_unbiased:
            raise RefusalError("the statistic is twice divided by one less than its count")
        return _scaled(statistic, statistic.set_size, divide=True)._replace(is_unbiased=True)
    if op in ("Mul", "Div"):
        return _scaled(statistic, amount, divide=op == "Div")
    if not isinstance(amount, int | float) or (op == "Pow" and index == 0):
        raise RefusalError(f"the statistics go through {op} with a size")
    if op == "Pow":
        return _raised(statistic, amount)
    if op == "Max":
        return _clamped(statistic, amount)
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
