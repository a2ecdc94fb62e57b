"""The Shape pass."""

from ortnorm.fusion.shape._pass import fold_shape

__all__ = ["fold_shape"]
