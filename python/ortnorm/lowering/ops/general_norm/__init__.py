"""The norms with other deviations and more neighbours, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.general_norm._describe import describe
from ortnorm.lowering.ops.general_norm._general import general_norm

FAMILY = Family(("GeneralNorm", "QuantizedNorm", "GlobalResponseNorm"), describe, general_norm, {})

__all__ = ["FAMILY", "general_norm"]
