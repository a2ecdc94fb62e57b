"""Each op's one decomposition, and the writers that spell it in ONNX and in StableHLO."""

from ortnorm.lowering._functions import attach_functions
from ortnorm.lowering._onnx import to_onnx
from ortnorm.lowering._stablehlo import CustomCall, StableHLO, to_stablehlo

__all__ = ["CustomCall", "StableHLO", "attach_functions", "to_onnx", "to_stablehlo"]
