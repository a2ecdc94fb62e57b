"""Chooses the neighbours that go into a norm, and whether to take it at all."""

from ortnorm.fusion.norm.absorb._plan import Plan, make_plan
from ortnorm.fusion.norm.absorb._policy import BlockedLayoutError, check_worthwhile
from ortnorm.fusion.norm.absorb._prologue import absorb_prologue

__all__ = ["BlockedLayoutError", "Plan", "absorb_prologue", "check_worthwhile", "make_plan"]
