"""The pass for matrix products with constant weights."""

from ortnorm.fusion.matmul._pass import MATMULS, fuse_matmul

__all__ = ["MATMULS", "fuse_matmul"]
