"""The pooling pass."""

from ortnorm.fusion.pool._pass import POOLS, replace_pool

__all__ = ["POOLS", "replace_pool"]
