"""Writes a model as a StableHLO module."""

from ortnorm.lowering.stablehlo._module import CustomCall, StableHLO, to_stablehlo

__all__ = ["CustomCall", "StableHLO", "to_stablehlo"]
