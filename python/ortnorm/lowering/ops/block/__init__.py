"""InvertedResidual, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.block._block import block, describe

FAMILY = Family(("InvertedResidual",), describe, block, {})

__all__ = ["FAMILY"]
