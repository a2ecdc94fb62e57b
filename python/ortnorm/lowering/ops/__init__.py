"""The one decomposition of each op, a folder for each family."""

from ortnorm.lowering.ops._families import STANDARD, decompose, describe
from ortnorm.lowering.ops.norm import working_type

__all__ = ["STANDARD", "decompose", "describe", "working_type"]
