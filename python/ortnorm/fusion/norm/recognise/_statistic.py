"""A statistic of a tensor, as a formula, and what arithmetic on it gives."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ortnorm.dims import Shape, Size, product, ratio
from ortnorm.fusion.common import (
    FLOATS,
    RefusalError,
    View,
    is_rounding_of,
)
from ortnorm.fusion.norm.classify import runs
from ortnorm.fusion.norm.recognise import _transposes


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


def raised(statistic: Statistic, exponent: float) -> Statistic:
    power = statistic.power * exponent
    if statistic.moment == Moment.MEAN:
        raise RefusalError("the statistic under the root is not a mean of squares")
    if abs(power) not in (0.5, 1) or (statistic.outer_epsilon and abs(power) == 1):
        raise RefusalError(f"the {statistic.moment.value} is raised to the power {power:g}")
    return statistic._replace(power=power)


def clamped(statistic: Statistic, floor: float | None) -> Statistic:
    """Graphs also clamp a variance at zero against rounding. The exact one is never below it."""
    if floor is None or not floor >= 0 or statistic.moment == Moment.MEAN:
        raise RefusalError("the statistic is clamped in a way that no norm has")
    if floor == 0:
        return statistic
    if statistic.power < 0 or statistic.outer_epsilon:
        raise RefusalError("the statistic is clamped after it is inverted, or after epsilon is added to its root")
    return statistic._replace(floor=max(statistic.floor, floor ** (0.5 / statistic.power)))


def scaled(statistic: Statistic, factor: Size | float, divide: bool = False) -> Statistic:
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
        return scaled(statistic._replace(terms=1), count)
    rest = count._replace(coefficient=1) if count.symbols else 1
    return statistic._replace(weight=statistic.weight * float(count.coefficient), terms=rest)
