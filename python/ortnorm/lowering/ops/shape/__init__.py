"""Shape, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.shape._shape import describe, shape

FAMILY = Family(("Shape",), describe, shape, {"Shape": "Shape"})

__all__ = ["FAMILY"]
