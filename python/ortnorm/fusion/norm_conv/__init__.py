"""The convolution pass: read each convolution, see what it could absorb, let the cost model choose, emit."""

from ortnorm.fusion.norm_conv._pass import choose_convolutions, drop_unused_sums, fuse_convolution

__all__ = ["choose_convolutions", "drop_unused_sums", "fuse_convolution"]
