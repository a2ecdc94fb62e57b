"""The norms, decomposed."""

from ortnorm.lowering.ops.norm._norm import norm, working_type

__all__ = ["norm", "working_type"]
