"""Our convolutions in a row, as one InvertedResidual."""

from ortnorm.fusion.block._pass import join_blocks

__all__ = ["join_blocks"]
