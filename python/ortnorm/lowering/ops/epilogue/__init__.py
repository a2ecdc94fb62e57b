"""The elementwise steps after a norm, decomposed."""

from ortnorm.lowering.common import Family
from ortnorm.lowering.ops.epilogue._epilogue import (
    activated,
    activation,
    check_steps,
    describe,
    epilogue,
    prelu,
    widened,
)

FAMILY = Family(("Activation",), describe, activation, {})

__all__ = ["FAMILY", "activated", "check_steps", "epilogue", "prelu", "widened"]
