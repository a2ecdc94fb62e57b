"""The one decomposition of each op, a folder for each family."""

from ortnorm.lowering.ops._decompose import decompose
from ortnorm.lowering.ops.norm import working_type

__all__ = ["decompose", "working_type"]
