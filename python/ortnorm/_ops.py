"""The `ai.ortnorm` operator table, as the library defines it. docs/operators.md gives the meaning."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ortnorm import _core

DOMAIN = "ai.ortnorm"
VERSION = 1


@dataclass(frozen=True)
class Op:
    """Slot names in order, and attribute defaults (None where there is no default).

    In a variadic op the last input slot takes one or more tensors.
    """

    family: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, object]
    variadic: bool
    required: frozenset[str]
    """The inputs that cannot be left out."""

    @property
    def fixed_inputs(self) -> tuple[str, ...]:
        """The slots that take one tensor each."""
        return self.inputs[:-1] if self.variadic else self.inputs


OPS: Mapping[str, Op] = {
    schema["name"]: Op(
        schema["family"],
        tuple(slot["name"] for slot in schema["inputs"]),
        tuple(slot["name"] for slot in schema["outputs"]),
        {attribute["name"]: attribute["default"] for attribute in schema["attributes"]},
        schema["inputs"][-1]["variadic"],
        frozenset(slot["name"] for slot in schema["inputs"] if not slot["optional"]),
    )
    for schema in _core.schemas()
    if schema["domain"] == DOMAIN
}
CONVOLUTION_OPS = frozenset(name for name, op in OPS.items() if op.family == "norm_conv")
"""Those that hold one convolution."""
BLOCK = "InvertedResidual"
STAGES = ("expand", "depthwise", "squeeze", "excite", "project")
"""Its convolutions, in order."""
ATTENTION_OPS = frozenset(name for name, op in OPS.items() if op.family == "attention")
PRODUCT_OPS = frozenset(name for name, op in OPS.items() if op.family == "matmul")
MATMUL_OPS = PRODUCT_OPS | ATTENTION_OPS
"""Those that the option `matmuls` governs."""
CPU_OPS = CONVOLUTION_OPS | MATMUL_OPS | {BLOCK, "Softmax", "GlobalAveragePool"}
"""Those that have no CUDA kernel."""
NORM_OPS = frozenset(name for name, op in OPS.items() if op.family in ("norm", "general_norm"))
"""Those that are a norm and its elementwise neighbours, with no convolution or matrix product."""
ACTIVATIONS = tuple(_core.activations())


def holds_norm(op: str) -> bool:
    return op in NORM_OPS or (op in CONVOLUTION_OPS | PRODUCT_OPS and "epsilon" in OPS[op].attributes)
