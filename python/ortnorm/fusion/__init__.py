"""Finds the norms and convolutions in a model and replaces them with `ai.ortnorm` nodes."""

from ortnorm.fusion._rewriter import fuse, scan

__all__ = ["fuse", "scan"]
