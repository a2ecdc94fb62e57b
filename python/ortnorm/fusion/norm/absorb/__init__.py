"""Chooses the neighbours that go into a norm, and whether to take it at all."""

from ortnorm.fusion.norm.absorb._plan import Plan, make_plan
from ortnorm.fusion.norm.absorb._policy import BlockedLayoutError, check_worthwhile, convolutions_before
from ortnorm.fusion.norm.absorb._producer import with_producer

__all__ = ["BlockedLayoutError", "Plan", "check_worthwhile", "convolutions_before", "make_plan", "with_producer"]
