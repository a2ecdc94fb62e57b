"""Attention, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.attention._attention import attention
from ortnorm.lowering.ops.attention._describe import describe

FAMILY = Family(("Attention",), describe, attention, {})

__all__ = ["FAMILY"]
