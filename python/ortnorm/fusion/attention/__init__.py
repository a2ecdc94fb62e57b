"""The attention pass."""

from ortnorm.fusion.attention._pass import fuse_attention

__all__ = ["fuse_attention"]
