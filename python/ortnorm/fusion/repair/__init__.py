"""Rewrites the nodes that onnxruntime's CPU provider cannot run, before anything is fused."""

from ortnorm.fusion.repair._pass import NEEDS_REPAIR, repair

__all__ = ["NEEDS_REPAIR", "repair"]
