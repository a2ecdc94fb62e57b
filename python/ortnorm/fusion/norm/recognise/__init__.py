"""Finds a norm, as one node or spelled out in primitives."""

from ortnorm.fusion.norm.recognise._nodes import READERS
from ortnorm.fusion.norm.recognise._read_statistic import REDUCTIONS
from ortnorm.fusion.norm.recognise._response import Response, recognise_response
from ortnorm.fusion.norm.recognise._spelled import (
    SOURCE,
    explain_root,
    is_root,
    looks_like_norm,
    match_spelled,
    recognise_spelled,
)

__all__ = [
    "READERS",
    "REDUCTIONS",
    "SOURCE",
    "Response",
    "explain_root",
    "is_root",
    "looks_like_norm",
    "match_spelled",
    "recognise_response",
    "recognise_spelled",
]
