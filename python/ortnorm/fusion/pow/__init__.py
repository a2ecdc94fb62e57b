"""The Pow pass."""

from ortnorm.fusion.pow._pass import replace_pow

__all__ = ["replace_pow"]
