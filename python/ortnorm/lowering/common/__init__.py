"""What decompositions and writers share: a described call, the `Writer` protocol and the activations."""

from ortnorm.lowering.common._activations import activate, activate_natively, erf
from ortnorm.lowering.common._call import FLOATS, Call, NodeError, Typing, input_types, read_call, refuse
from ortnorm.lowering.common._family import Decomposition, Family
from ortnorm.lowering.common._writer import T, Window, Writer

__all__ = [
    "FLOATS",
    "Call",
    "Decomposition",
    "Family",
    "NodeError",
    "T",
    "Typing",
    "Window",
    "Writer",
    "activate",
    "activate_natively",
    "erf",
    "input_types",
    "read_call",
    "refuse",
]
