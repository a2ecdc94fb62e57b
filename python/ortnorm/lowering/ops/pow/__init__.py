"""Pow, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.pow._describe import describe
from ortnorm.lowering.ops.pow._pow import power

FAMILY = Family(("Pow",), describe, power, {"Pow": "Pow"})

__all__ = ["FAMILY"]
