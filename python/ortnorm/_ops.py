"""The `ai.ortnorm` operator table. docs/operators.md gives the meaning; a test holds it equal to the library's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

DOMAIN = "ai.ortnorm"
VERSION = 1

ACTIVATIONS = ("none", "relu", "leaky_relu", "silu", "gelu", "gelu_tanh")


@dataclass(frozen=True)
class Op:
    """Slot names in order, and attribute defaults (None where there is no default).

    In a variadic op the last input slot takes one or more tensors.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, int | float | str | None]
    variadic: bool = False


_FUSED = ("skip", "skip_bias", "mod_scale", "mod_bias")
_NORM = ("X", "scale", "bias", *_FUSED)
_BATCH = ("X", "scale", "bias", "mean", "var", *_FUSED)
_BATCH_OUTPUTS = ("Y", "running_mean", "running_var", "Sum")

_COMMON: dict[str, int | float | str | None] = {"epsilon": 1e-5, "activation": "none", "alpha": 0.01}
_CHANNELS = {**_COMMON, "channels_last": 0}
_GROUPS = {**_CHANNELS, "num_groups": None}
_RUNNING = {**_CHANNELS, "momentum": 0.9, "training_mode": 0}
_AXES = {**_COMMON, "axis": -1, "single_axis": 0, "stash_type": 1}

OPS: Mapping[str, Op] = {
    "GroupNorm": Op(_NORM, ("Y", "Sum"), _GROUPS),
    "ConcatGroupNorm": Op((*_NORM, "more"), ("Y", "Sum"), _GROUPS, variadic=True),
    "InstanceNorm": Op(_NORM, ("Y", "Sum"), _CHANNELS),
    "LayerNorm": Op(_NORM, ("Y", "Mean", "InvStdDev", "Sum"), _AXES),
    "RMSNorm": Op(_NORM, ("Y", "Sum"), _AXES),
    "BatchNorm": Op(_BATCH, _BATCH_OUTPUTS, _RUNNING),
    "ConcatBatchNorm": Op((*_BATCH, "more"), _BATCH_OUTPUTS, _RUNNING, variadic=True),
    "Pow": Op(("X", "Y"), ("Z",), {}),
    "Shape": Op(("data",), ("shape",), {"start": 0, "end": None}),
}
