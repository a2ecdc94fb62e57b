"""The oracle: each op of docs/operators.md in float64 NumPy, and the accuracy measure."""

import math

import ml_dtypes
import numpy as np

from ortnorm._ops import OPS

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(np.float32), np.dtype(np.float16), BFLOAT16, np.dtype(np.float64)]


def activate(y, name, alpha=0.01):
    if name == "relu":
        return np.maximum(y, 0)
    if name == "leaky_relu":
        return np.where(y < 0, alpha * y, y)
    if name == "silu":
        return y * np.exp(-np.logaddexp(0, -y))
    if name == "gelu":
        return y * 0.5 * np.vectorize(math.erfc, otypes=[float])(-y / math.sqrt(2))
    if name == "gelu_tanh":
        return y * 0.5 * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)))
    if name == "mish":
        return y * np.tanh(np.logaddexp(0, y))
    if name == "relu6":
        return np.clip(y, 0, 6)
    if name == "sigmoid":
        return np.exp(-np.logaddexp(0, -y))
    if name == "hard_sigmoid":
        return np.clip(alpha * y + 0.5, 0, 1)
    if name == "hard_swish":
        return y * np.clip(y / 6 + 0.5, 0, 1)
    assert name == "none", name
    return y


def moments(x, axes, centered=True):
    count = math.prod(x.shape[axis] for axis in axes)
    mean = (x if centered else np.zeros_like(x)).sum(axes, keepdims=True) / count
    if centered:  # A second pass makes the mean of a constant set exact.
        mean = mean + np.nan_to_num((x - mean).sum(axes, keepdims=True) / count)
    return mean, ((x - mean) ** 2).sum(axes, keepdims=True) / count


@np.errstate(all="ignore")
def norm(op, inputs, **attributes):
    """Every output of a norm by its name, from its inputs by theirs. `more` is a list."""
    a = {**OPS[op].attributes, **attributes}
    v = {name: value.astype(np.float64) for name, value in inputs.items() if name != "more" and value is not None}
    dtype = inputs["X"].dtype
    axis = -1 if a.get("channels_last") else 1
    x = np.concatenate([v["X"], *(p.astype(np.float64) for p in inputs["more"])], axis) if "more" in inputs else v["X"]
    if "skip" in v or "skip_bias" in v:
        wide = np.float64 if dtype == np.float64 else np.float32
        x = (x.astype(wide) + wide(v.get("skip", 0)) + wide(v.get("skip_bias", 0))).astype(dtype).astype(np.float64)
    results = {"Sum": x}

    def along_channels(vector):
        return vector if np.ndim(vector) == 0 or axis == -1 else vector.reshape([-1] + [1] * (x.ndim - 2))

    scale, bias = v.get("scale", 1.0), v.get("bias", 0.0)
    if op in ("LayerNorm", "RMSNorm"):
        first = a["axis"] % x.ndim
        mean, var = moments(x, (first,) if a["single_axis"] else tuple(range(first, x.ndim)), op == "LayerNorm")
        results.update(Mean=mean, InvStdDev=1 / np.sqrt(var + a["epsilon"]))
        y = (x - mean) * results["InvStdDev"]
    elif op.endswith("BatchNorm"):
        mean, var = along_channels(v["mean"]), along_channels(v["var"])
        if a["training_mode"]:
            mean, var = moments(x, tuple(k for k in range(x.ndim) if x.ndim == 1 or k != axis % x.ndim))
            results["running_mean"] = v["mean"] * a["momentum"] + mean.ravel() * (1 - a["momentum"])
            results["running_var"] = v["var"] * a["momentum"] + var.ravel() * (1 - a["momentum"])
        y = (x - mean) / np.sqrt(var + a["epsilon"])
        scale, bias = along_channels(scale), along_channels(bias)
    else:
        first = np.moveaxis(x, axis, 1)
        groups = a.get("num_groups", first.shape[1])
        grouped = first.reshape(len(x), groups, math.prod(first.shape[1:]) // max(groups, 1))
        mean, var = moments(grouped, (2,))
        y = np.moveaxis(((grouped - mean) / np.sqrt(var + a["epsilon"])).reshape(first.shape), 1, axis)
        scale, bias = along_channels(scale), along_channels(bias)
    y = (y * scale + bias) * v.get("mod_scale", 1.0) + v.get("mod_bias", 0.0)
    return {"Y": activate(y, a["activation"], a["alpha"]), **results}


def rounding(dtype):
    """The relative error of one rounding to a 16-bit type; 0 for the others."""
    return float(ml_dtypes.finfo(dtype).eps) / 2 if dtype.itemsize == 2 else 0


def error(got, want):
    """max|got - want| / max(1, max|want|), less one rounding to a 16-bit type. NaNs must be in the same places."""
    assert got.shape == want.shape
    allowed = rounding(got.dtype)
    got = got.astype(np.float64)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    got, want = got[~np.isnan(want)], want[~np.isnan(want)]
    return np.max(np.abs(got - want) - allowed * np.abs(want), initial=0) / np.max(np.abs(want), initial=1)
