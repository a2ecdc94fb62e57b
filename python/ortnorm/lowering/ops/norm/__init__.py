"""The norms, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.norm._describe import describe
from ortnorm.lowering.ops.norm._norm import norm, working_type

FAMILY = Family(
    ("GroupNorm", "ConcatGroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm", "BatchNorm", "ConcatBatchNorm"),
    describe,
    norm,
    {f"{op}alization": op for op in ("BatchNorm", "GroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm")},
)

__all__ = ["FAMILY", "norm", "working_type"]
