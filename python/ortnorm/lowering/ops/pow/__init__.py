"""Pow, decomposed."""

from ortnorm.lowering.ops.pow._pow import power

__all__ = ["power"]
