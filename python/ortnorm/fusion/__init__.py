"""Finds the norms and convolutions in a model and replaces them with `ai.ortnorm` nodes."""

from ortnorm.fusion._precision import is_fast, set_precision
from ortnorm.fusion._rewriter import fuse, scan

__all__ = ["fuse", "is_fast", "scan", "set_precision"]
