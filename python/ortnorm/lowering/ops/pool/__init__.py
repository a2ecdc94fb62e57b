"""GlobalAveragePool, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.pool._pool import describe, pool

FAMILY = Family(("GlobalAveragePool",), describe, pool, {})

__all__ = ["FAMILY", "pool"]
