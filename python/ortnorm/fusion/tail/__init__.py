"""Takes the elementwise neighbours that only GeneralNorm, QuantizedNorm and Activation have slots for."""

from ortnorm.fusion.tail._pass import fuse_tails

__all__ = ["fuse_tails"]
