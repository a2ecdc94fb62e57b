"""The norms, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.norm._describe import data_rank, describe
from ortnorm.lowering.ops.norm._norm import joined_sum, norm, working_type
from ortnorm.lowering.ops.norm._statistics import has_textbook_deviation

FAMILY = Family(
    ("GroupNorm", "ConcatGroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm", "BatchNorm", "ConcatBatchNorm"),
    describe,
    norm,
    {f"{op}alization": op for op in ("BatchNorm", "GroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm")},
)

__all__ = ["FAMILY", "data_rank", "has_textbook_deviation", "joined_sum", "norm", "working_type"]
