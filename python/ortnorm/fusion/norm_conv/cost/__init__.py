"""The cost model: which convolutions are faster as ours, in the model that they are in."""

from ortnorm.fusion.norm_conv.cost._choice import choose
from ortnorm.fusion.norm_conv.cost._describe import EVERY_CONVOLUTION, describe_layers

__all__ = ["EVERY_CONVOLUTION", "choose", "describe_layers"]
