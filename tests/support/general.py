"""GeneralNorm, QuantizedNorm, GlobalResponseNorm and Activation: their oracle in float64 NumPy, and random calls."""

import math

import numpy as np

import reference
from ortnorm._ops import ACTIVATIONS, OPS
from support.calls import random_call

GENERAL = ["GeneralNorm", "QuantizedNorm", "GlobalResponseNorm", "Activation"]
GATES = ["sigmoid", "identity", "relu", "silu", "gelu", "gelu_tanh", "mish", "hard_swish"]
_SETS = {"layer": "LayerNorm", "group": "GroupNorm", "instance": "InstanceNorm", "batch": "BatchNorm"}


def standardize(x, axes, a):
    """`a` holds the attributes of the deviation."""
    count = math.prod(x.shape[axis] for axis in axes)
    mean, moment = reference.moments(x, axes, a["statistic"] != "square")
    weight = {"mean": 1, "sum": count, "unbiased": np.float64(count) / (count - 1)}[a["average"]]
    deviation = np.maximum(np.sqrt(moment * weight + a["epsilon"]), a["floor"]) + a["outer_epsilon"]
    if a["keep_zero"]:
        deviation = np.where(deviation == 0, 1, deviation)
    return (x - mean if a["statistic"] == "centered" else x) / deviation


def _along_channels(vector, x, a):
    return vector if a["channels_last"] or x.ndim < 2 else vector.reshape([-1] + [1] * (x.ndim - 2))


def _norm(x, v, a):
    channel = x.ndim - 1 if a["channels_last"] else 1
    if a["sets"] == "layer":
        first = a["axis"] % x.ndim
        y = standardize(x, tuple(range(first, first + a["axis_count"] if a["axis_count"] else x.ndim)), a)
    elif "mean" in v:
        y = (x - _along_channels(v["mean"], x, a)) / np.sqrt(_along_channels(v["var"], x, a) + a["epsilon"])
    elif a["sets"] == "batch":
        y = standardize(x, tuple(axis for axis in range(x.ndim) if x.ndim == 1 or axis != channel), a)
    else:
        first = np.moveaxis(x, channel, 1)
        groups = a["num_groups"] if a["sets"] == "group" else first.shape[1]
        grouped = first.reshape(len(x), groups, math.prod(first.shape[1:]) // max(groups, 1))
        y = np.moveaxis(standardize(grouped, (2,), a).reshape(first.shape), 1, channel)
    for name, step in (("scale", np.multiply), ("bias", np.add)):
        if name in v:
            y = step(y, v[name] if a["sets"] == "layer" else _along_channels(v[name], x, a))
    return reference.activate(y * v.get("mod_scale", 1.0) + v.get("mod_bias", 0.0), a["activation"], a["alpha"])


def _response(x, v, a):
    channel = x.ndim - 1 if a["channels_last"] else 1
    norms = np.sqrt((x * x).sum(tuple(axis for axis in range(1, x.ndim) if axis != channel), keepdims=True))
    response = norms / (norms.sum(channel, keepdims=True) / x.shape[channel] + a["epsilon"])
    scale, bias = (_along_channels(v[name], x, a) if name in v else int(name == "scale") for name in ("scale", "bias"))
    return x * (1 + scale * response) + bias


def _tail(x, v, a):
    if "slope" in v:
        x = np.where(x < 0, x * v["slope"], x)
    elif "frequency" in v:
        x = x + v["amplitude"] * np.sin(v["frequency"] * x) ** 2
    elif a["gate"] != "none":
        value, gate = np.split(x, 2, a["gate_axis"])[:: -1 if a["gate_first"] else 1]
        name = a["gate"].replace("identity", "none")
        x = value * (np.exp(-np.logaddexp(0, -gate)) if name == "sigmoid" else reference.activate(gate, name))
    if "output_scale" in v:
        x = x * (v["output_scale"] + a["scale_offset"])
    x = x + v.get("output_bias", 0.0) + v.get("residual", 0.0)
    return reference.activate(x, a["output_activation"], a["output_alpha"])


@np.errstate(all="ignore")
def oracle(op, inputs, **attributes):
    """Every output by its name. QuantizedNorm's Y is clipped, but not yet rounded."""
    a = {**OPS[op].attributes, **attributes}
    v = {name: value.astype(np.float64) for name, value in inputs.items()}
    x, dtype = v["X"], inputs["X"].dtype
    if op == "Activation":
        return {"Y": _tail(x, v, a)}
    if op == "QuantizedNorm":
        x = ((x - v["x_zero_point"]) * v["x_scale"]).astype(np.float32).astype(np.float64)
        limits = np.iinfo(inputs["y_zero_point"].dtype)
        steps = np.nan_to_num(_norm(x, v, a) / v["y_scale"] + v["y_zero_point"], nan=limits.min)
        return {"Y": np.clip(steps, limits.min, limits.max)}
    addends = {name: inputs[name] for name in ("X", "skip", "skip_bias") if name in inputs}
    total = reference.norm("RMSNorm", addends)["Sum"]
    x = np.where(total < 0, total * v["input_slope"], total) if "input_slope" in v else total
    x = reference.activate(x, a["input_activation"], a["input_alpha"]).astype(dtype).astype(np.float64)
    return {"Y": _response(x, v, a) if op == "GlobalResponseNorm" else _tail(_norm(x, v, a), v, a), "Sum": total}


def check_general(op, inputs, results, attributes, note="", bound=2e-6):
    want = oracle(op, inputs, **attributes)
    for name, got in results.items():
        assert got.dtype == inputs.get("y_zero_point", inputs["X"]).dtype
        if op == "QuantizedNorm":  # Only what is within the bound of a tie may round the other way.
            assert got.shape == want[name].shape
            assert np.abs(got - want[name]).max(initial=0) <= 0.5 + 256 * 4 * bound, note
        else:
            assert reference.error(got, want[name]) <= (1e-12 if got.dtype == np.float64 else bound), f"{name} {note}"


def random_deviation(rng):
    """Never one that divides by zero, or by the rounding errors of a set of one."""
    options = {
        "statistic": ["centered", "uncentered", "square"],
        "average": ["mean", "unbiased", "sum"],
        "floor": [0.0, 0.0, 0.75],
        "outer_epsilon": [0.0, 0.125],
        "keep_zero": [0, 1],
    }
    return {name: values[rng.integers(len(values))] for name, values in options.items()}


def random_general(op, rng, limit, dtypes=reference.FLOATS):
    """Inputs by name, the outputs wanted, and attributes. X has at most about `limit` elements."""

    def pick(options):
        return options[rng.integers(len(options))]

    def chance(probability=0.3):
        return rng.random() < probability

    def eighths(shape, dtype=None):
        """A product of one with a 16-bit number is exact in float32, so that a head rounds once."""
        return np.asarray(rng.integers(-12, 13, shape) / 8).astype(dtype or pick(dtypes))

    def thinned(shape):
        return [1 if chance(0.4) else size for size in shape[pick([0, 0, rng.integers(len(shape) + 1)]) :]]

    sets = "instance" if op == "GlobalResponseNorm" else pick(list(_SETS))
    inputs, _, given = random_call(_SETS[sets], rng, limit)
    inputs = {name: value.astype(value.dtype if value.dtype in dtypes else dtypes[0]) for name, value in inputs.items()}
    shape = np.broadcast_shapes(*(inputs[name].shape for name in ("X", "skip", "skip_bias") if name in inputs))
    dtype = inputs["X"].dtype
    if "skip" not in OPS[op].inputs:
        inputs["X"] = np.broadcast_to(inputs["X"], shape).copy()
    given |= {"sets": sets, "axis_count": int(rng.integers(len(shape) - given.get("axis", 0) % len(shape) + 1))}
    if "mean" not in inputs or given["training_mode"]:
        inputs = {name: value for name, value in inputs.items() if name not in ("mean", "var")}
        given |= random_deviation(rng) if chance(0.7) else {}
    inputs = {name: value for name, value in inputs.items() if name in OPS[op].inputs}
    if op == "Activation":
        inputs["X"] = rng.standard_normal(shape).astype(dtype)

    if op == "QuantizedNorm":
        for side in "xy":
            limits = np.iinfo(pick([np.uint8, np.int8]))
            inputs[f"{side}_scale"] = np.array(pick([0.03, 0.11]), np.float32)
            inputs[f"{side}_zero_point"] = np.array(rng.integers(limits.min, limits.max + 1), limits.dtype)
        limits = np.iinfo(inputs["x_zero_point"].dtype)
        inputs["X"] = rng.integers(limits.min, limits.max + 1, shape).astype(limits.dtype)
    has_head = op in ("GeneralNorm", "GlobalResponseNorm") and chance(0.4)
    if has_head and op == "GeneralNorm" and chance(0.5):
        inputs["input_slope"] = eighths(thinned(shape))
    elif has_head:  # The others are inexact where they saturate, and a norm may magnify that.
        given.update(input_activation=pick(["relu", "leaky_relu"]), input_alpha=0.25)

    if "residual" in OPS[op].inputs and chance(0.8):
        shape, step = list(shape), pick(["none", "prelu", "snake", "gate", "gate"])
        even = [axis for axis, size in enumerate(shape) if size % 2 == 0]
        if step == "prelu":
            inputs["slope"] = eighths(thinned(shape))
        elif step == "snake" and given.get("statistic") != "uncentered" and "mean" not in inputs:
            inputs.update(frequency=eighths(thinned(shape)), amplitude=eighths(thinned(shape)))
        elif step == "gate" and even and given.get("statistic") != "uncentered" and "mean" not in inputs:
            axis = 1 if 1 in even and chance(0.6) else pick(even)
            given.update(gate=pick(GATES), gate_axis=axis - pick([0, len(shape)]), gate_first=pick([0, 1]))
            shape[axis] //= 2
        wider = [2 if size == 1 and chance(0.1) else size for size in shape]
        for name in ("output_scale", "output_bias", "residual"):
            inputs |= {name: eighths(pick([shape, thinned(wider)]))} if chance(0.4) else {}
        given.update(scale_offset=pick([0.0, 1.0]), output_alpha=0.5)
        given["output_activation"] = pick(ACTIVATIONS) if chance() else "none"
    outputs = ["Y"] + ["Sum"] * (op == "GeneralNorm" and not has_head and chance())
    return inputs, outputs, {name: value for name, value in given.items() if name in OPS[op].attributes}
