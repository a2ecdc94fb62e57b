"""Rewrites the nodes that onnxruntime's CPU provider cannot run, before anything is fused."""

from ortnorm.fusion.repair._pass import may_need_repair, repair

__all__ = ["may_need_repair", "repair"]
