"""The elementwise steps after a norm, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.tail._tail import activated, activation, check_steps, describe, prelu, tail, widened

FAMILY = Family(("Activation",), describe, activation, {})

__all__ = ["FAMILY", "activated", "check_steps", "prelu", "tail", "widened"]
