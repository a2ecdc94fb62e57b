"""Matrix products with the norm before them, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.matmul._describe import describe
from ortnorm.lowering.ops.matmul._matmul import matmul

FAMILY = Family(("MatMul", "LayerNormMatMul", "RMSNormMatMul"), describe, matmul, {})

__all__ = ["FAMILY"]
