"""Our convolutions in a row, as one InvertedResidual."""

from ortnorm.fusion.block._pass import join_blocks, suits_a_block

__all__ = ["join_blocks", "suits_a_block"]
