"""The Softmax pass."""

from ortnorm.fusion.softmax._pass import replace_softmax

__all__ = ["replace_softmax"]
