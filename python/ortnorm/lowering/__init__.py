"""Each op's one decomposition, and the writers that spell it in ONNX and in StableHLO."""

from ortnorm.lowering.onnx import attach_functions, split_convolutions, to_onnx
from ortnorm.lowering.stablehlo import CustomCall, StableHLO, to_stablehlo

__all__ = ["CustomCall", "StableHLO", "attach_functions", "split_convolutions", "to_onnx", "to_stablehlo"]
