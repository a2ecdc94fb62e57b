"""Writes decompositions as standard ONNX, in place or as function bodies."""

from ortnorm.lowering.onnx._functions import attach_functions
from ortnorm.lowering.onnx._replace import split_convolutions, to_onnx

__all__ = ["attach_functions", "split_convolutions", "to_onnx"]
