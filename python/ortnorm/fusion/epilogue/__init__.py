"""Takes the elementwise neighbours that only GeneralNorm, QuantizedNorm and Activation have slots for."""

from ortnorm.fusion.epilogue._openings import find_opening
from ortnorm.fusion.epilogue._pass import fuse_epilogues

__all__ = ["find_opening", "fuse_epilogues"]
