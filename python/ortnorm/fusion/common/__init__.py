"""What every pass works with: a view of the model, its constants and activations, and the editor."""

from ortnorm.fusion.common._activations import Activation, find_activation
from ortnorm.fusion.common._constants import evaluate, fill, is_rounding_of, scalar
from ortnorm.fusion.common._editor import Editor, Replacement, Rewrite
from ortnorm.fusion.common._view import (
    ANY_RANK,
    CASTS,
    FLOATS,
    MAX_KERNEL_RANK,
    MAX_STEPS,
    RESHAPES,
    RefusalError,
    View,
    broadcasts_to,
    covers,
    either_order,
    is_used,
    operand,
    optional_operand,
    use_count,
)

__all__ = [
    "ANY_RANK",
    "CASTS",
    "FLOATS",
    "MAX_KERNEL_RANK",
    "MAX_STEPS",
    "RESHAPES",
    "Activation",
    "Editor",
    "RefusalError",
    "Replacement",
    "Rewrite",
    "View",
    "broadcasts_to",
    "covers",
    "either_order",
    "evaluate",
    "fill",
    "find_activation",
    "is_rounding_of",
    "is_used",
    "operand",
    "optional_operand",
    "scalar",
    "use_count",
]
