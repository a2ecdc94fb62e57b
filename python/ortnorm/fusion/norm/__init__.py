"""The norm pass. Its stages are folders: `recognise`, `classify`, `absorb`; then it emits the node."""

from ortnorm.fusion.norm._hazards import find_hazards, report_hazards, shield_hazards
from ortnorm.fusion.norm._pass import absorb_producer, decide_norms, fuse_norm
from ortnorm.fusion.norm.recognise import READERS, REDUCTIONS, looks_like_norm

__all__ = [
    "READERS",
    "REDUCTIONS",
    "absorb_producer",
    "decide_norms",
    "find_hazards",
    "fuse_norm",
    "looks_like_norm",
    "report_hazards",
    "shield_hazards",
]
