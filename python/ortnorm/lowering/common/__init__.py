"""What decompositions and writers share: a described call, the `Writer` protocol and the activations."""

from ortnorm.lowering.common._activations import activate, erf
from ortnorm.lowering.common._call import STANDARD, Call, NodeError, describe, refuse
from ortnorm.lowering.common._find import find_calls
from ortnorm.lowering.common._writer import T, Writer

__all__ = ["STANDARD", "Call", "NodeError", "T", "Writer", "activate", "describe", "erf", "find_calls", "refuse"]
