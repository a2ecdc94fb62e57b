"""The kernels on arrays. docs/operators.md gives each one's formula.

PyTorch tensors on the CPU, parameters included, are read in place and give NumPy arrays.
With `x` a PyTorch or CuPy array on a CUDA device they run there, and give arrays of that kind: see docs/gpu.md.

Arguments that they share:
    activation: "relu", "leaky_relu" (with slope `alpha`), "silu", "gelu", "gelu_tanh", "mish", "relu6", "sigmoid",
        "hard_sigmoid" (with slope `alpha`) or "hard_swish".
    out: An array of the result's shape and type to write it to. It may be `x`, or overlap any input.
    threads: The most threads to use; by default, one for each processor. The result does not depend on it.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ortnorm import _core, _cuda_arrays

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "pow", "rms_norm"]

Array = NDArray[Any]

_REAL_ATTRIBUTES = ("epsilon", "alpha", "momentum")


def group_norm(
    x: ArrayLike,
    num_groups: int,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    epsilon: float = 1e-5,
    channels_last: bool = False,
    activation: str | None = None,
    alpha: float = 0.01,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Normalizes each sample's `num_groups` groups of channels. `scale` and `bias` have one value a channel."""
    return _run(
        "GroupNorm",
        (x, scale, bias),
        1,
        out,
        threads,
        num_groups=num_groups,
        epsilon=epsilon,
        channels_last=channels_last,
        activation=activation,
        alpha=alpha,
    )[0]


def instance_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    epsilon: float = 1e-5,
    channels_last: bool = False,
    activation: str | None = None,
    alpha: float = 0.01,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Normalizes each channel of each sample."""
    return _run(
        "InstanceNorm",
        (x, scale, bias),
        1,
        out,
        threads,
        epsilon=epsilon,
        channels_last=channels_last,
        activation=activation,
        alpha=alpha,
    )[0]


@overload
def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = ...,
    bias: ArrayLike | None = ...,
    *,
    axis: int = ...,
    epsilon: float = ...,
    single_axis: bool = ...,
    activation: str | None = ...,
    alpha: float = ...,
    return_stats: Literal[False] = ...,
    out: Array | None = ...,
    threads: int | None = ...,
) -> Array: ...
@overload
def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = ...,
    bias: ArrayLike | None = ...,
    *,
    axis: int = ...,
    epsilon: float = ...,
    single_axis: bool = ...,
    activation: str | None = ...,
    alpha: float = ...,
    return_stats: Literal[True],
    out: Array | None = ...,
    threads: int | None = ...,
) -> tuple[Array, ...]: ...
def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    single_axis: bool = False,
    activation: str | None = None,
    alpha: float = 0.01,
    return_stats: bool = False,
    out: Array | None = None,
    threads: int | None = None,
) -> Array | tuple[Array, ...]:
    """Normalizes over the axes from `axis` on, or over that one alone. `scale` and `bias` broadcast with `x`.

    With `return_stats`, gives the result, then the mean and the inverse standard deviation in float32.
    """
    results = _run(
        "LayerNorm",
        (x, scale, bias),
        3 if return_stats else 1,
        out,
        threads,
        axis=axis,
        epsilon=epsilon,
        single_axis=single_axis,
        activation=activation,
        alpha=alpha,
    )
    return tuple(results) if return_stats else results[0]


def rms_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    single_axis: bool = False,
    activation: str | None = None,
    alpha: float = 0.01,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Divides by the root mean square over the axes from `axis` on. As in ONNX, the result has the scale's type."""
    return _run(
        "RMSNorm",
        (x, scale),
        1,
        out,
        threads,
        axis=axis,
        epsilon=epsilon,
        single_axis=single_axis,
        activation=activation,
        alpha=alpha,
    )[0]


@overload
def batch_norm(
    x: ArrayLike,
    scale: ArrayLike,
    bias: ArrayLike,
    mean: ArrayLike,
    var: ArrayLike,
    *,
    epsilon: float = ...,
    momentum: float = ...,
    training_mode: Literal[False] = ...,
    channels_last: bool = ...,
    activation: str | None = ...,
    alpha: float = ...,
    out: Array | None = ...,
    threads: int | None = ...,
) -> Array: ...
@overload
def batch_norm(
    x: ArrayLike,
    scale: ArrayLike,
    bias: ArrayLike,
    mean: ArrayLike,
    var: ArrayLike,
    *,
    epsilon: float = ...,
    momentum: float = ...,
    training_mode: Literal[True],
    channels_last: bool = ...,
    activation: str | None = ...,
    alpha: float = ...,
    out: Array | None = ...,
    threads: int | None = ...,
) -> tuple[Array, ...]: ...
def batch_norm(
    x: ArrayLike,
    scale: ArrayLike,
    bias: ArrayLike,
    mean: ArrayLike,
    var: ArrayLike,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
    channels_last: bool = False,
    activation: str | None = None,
    alpha: float = 0.01,
    out: Array | None = None,
    threads: int | None = None,
) -> Array | tuple[Array, ...]:
    """Normalizes each channel by `mean` and `var`.

    With `training_mode`, uses the batch's own statistics, and gives the result, then the new running mean and variance.
    """
    results = _run(
        "BatchNorm",
        (x, scale, bias, mean, var),
        3 if training_mode else 1,
        out,
        threads,
        epsilon=epsilon,
        momentum=momentum,
        training_mode=training_mode,
        channels_last=channels_last,
        activation=activation,
        alpha=alpha,
    )
    return tuple(results) if training_mode else results[0]


def pow(x: ArrayLike, y: ArrayLike, *, out: Array | None = None, threads: int | None = None) -> Array:
    """`x` to the power `y`, broadcast, in the type of `x`."""
    return _run("Pow", (x, y), 1, out, threads)[0]


def _run(
    op: str, inputs: Sequence[ArrayLike | None], outputs: int, out: Array | None, threads: int | None, **attributes: Any
) -> list[Array]:
    count = 0 if threads is None else _integer(op, "threads", threads)
    if threads is not None and count < 1:
        raise ValueError(f"{op}: threads is {threads}, but it must be positive")
    values = {name: _attribute(op, name, value) for name, value in attributes.items()}
    if _cuda_arrays.on_cuda(inputs[0]):
        return _cuda_arrays.run(op, inputs, values, range(outputs), out)
    return _core.run(op, [*map(_on_host, inputs)], values, range(outputs), out, min(count, 1 << 16))


def _on_host(value: Any) -> Any:
    """NumPy converts neither a PyTorch tensor that requires a gradient, nor one of bfloat16. This copies neither."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    if value.dtype != torch.bfloat16:
        return value.detach()
    import ml_dtypes

    return np.asarray(value.detach().view(torch.int16)).view(ml_dtypes.bfloat16)


def _attribute(op: str, name: str, value: Any) -> int | float | str:
    if name == "activation":
        if value is None or isinstance(value, str):
            return value or "none"
        raise TypeError(f"{op}: activation is {value!r}, but it must be a name or None")
    if name not in _REAL_ATTRIBUTES:
        return _integer(op, name, value)
    if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
        raise TypeError(f"{op}: {name} is {value!r}, but it must be a number")
    return float(value)


def _integer(op: str, name: str, value: Any) -> int:
    try:
        number = int(value) if isinstance(value, np.bool_) else operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} is {value!r}, but it must be an integer") from None
    if not -(1 << 63) <= number < 1 << 63:
        raise ValueError(f"{op}: {name} is {number}, but it must fit in 64 bits")
    return number
