"""What static sizes make needless."""

from ortnorm.fusion.shape._pass import fold_shape
from ortnorm.fusion.shape._slices import drop_whole_slice

__all__ = ["drop_whole_slice", "fold_shape"]
