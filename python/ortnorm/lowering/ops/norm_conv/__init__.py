"""A convolution with the norm before it, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.norm_conv._describe import describe, with_rank
from ortnorm.lowering.ops.norm_conv._norm_conv import norm_conv

FAMILY = Family(
    ("GroupNormConv", "InstanceNormConv", "ChannelNormConv", "BatchNormConv", "ScaledConv", "Conv"),
    describe,
    norm_conv,
    {},
)

__all__ = ["FAMILY", "with_rank"]
