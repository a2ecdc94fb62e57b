"""The convolution pass: read each convolution, see what it could absorb, let the cost model choose, emit."""

from ortnorm.fusion.norm_conv._pass import fuse_convolutions

__all__ = ["fuse_convolutions"]
