"""Softmax, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.softmax._softmax import describe, softmax, softmax_along

FAMILY = Family(("Softmax",), describe, softmax, {})

__all__ = ["FAMILY", "softmax_along"]
