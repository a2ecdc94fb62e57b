"""What every pass works with: a view of the model, its constants, the steps after a tensor, and the editor."""

from ortnorm.fusion.common._activations import ACTIVATION_OPS, Activation, activation_before, find_activation
from ortnorm.fusion.common._constants import evaluate, fill, is_rounding_of, scalar, unchanged_operand
from ortnorm.fusion.common._editor import Editor, Replacement
from ortnorm.fusion.common._joins import MAX_PARTS, channel_parts, joins_channels
from ortnorm.fusion.common._measures import is_measurable, remeasure
from ortnorm.fusion.common._reductions import reduced_axes
from ortnorm.fusion.common._rewrite import Rewrite
from ortnorm.fusion.common._slices import slice_of
from ortnorm.fusion.common._slots import GENERALIZABLE, Slots, generalized, read_slots
from ortnorm.fusion.common._steps import Step, next_step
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
    permutation,
    use_count,
)
from ortnorm.fusion.common._weights import is_fixed, is_quantized

__all__ = [
    "ACTIVATION_OPS",
    "ANY_RANK",
    "CASTS",
    "FLOATS",
    "GENERALIZABLE",
    "MAX_KERNEL_RANK",
    "MAX_PARTS",
    "MAX_STEPS",
    "RESHAPES",
    "Activation",
    "Editor",
    "RefusalError",
    "Replacement",
    "Rewrite",
    "Slots",
    "Step",
    "View",
    "activation_before",
    "broadcasts_to",
    "channel_parts",
    "covers",
    "either_order",
    "evaluate",
    "fill",
    "find_activation",
    "generalized",
    "is_fixed",
    "is_measurable",
    "is_quantized",
    "is_rounding_of",
    "is_used",
    "joins_channels",
    "next_step",
    "operand",
    "optional_operand",
    "permutation",
    "read_slots",
    "reduced_axes",
    "remeasure",
    "scalar",
    "slice_of",
    "unchanged_operand",
    "use_count",
]
