"""Inputs for the CUDA norm tests, and their comparison with the oracle."""

import numpy as np

import reference
from ortnorm._ops import OPS

F32, F16, BF16, F64 = reference.FLOATS


def normal(shape, dtype=F32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def inputs_for(op, shape, dtype=F32, seed=0, **attributes):
    """X, and every parameter of the unfused op."""
    if op in ("LayerNorm", "RMSNorm"):
        axis = attributes.get("axis", -1) % len(shape)
        extent = (shape[axis],) + (1,) * (len(shape) - axis - 1) if attributes.get("single_axis") else shape[axis:]
    else:
        extent = 1 if len(shape) == 1 else shape[-1 if attributes.get("channels_last") else 1]
    inputs = {"X": normal(shape, dtype, seed), "scale": normal(extent, dtype, 1), "bias": normal(extent, dtype, 2)}
    if op.endswith("BatchNorm"):
        inputs |= {"mean": normal(extent, dtype, 3), "var": (0.5 + normal(extent, F32, 4) ** 2).astype(dtype)}
    return inputs


def all_outputs(op, inputs, attributes):
    names = [name for name in OPS[op].outputs if attributes.get("training_mode") or not name.startswith("running")]
    return [name for name in names if name != "Sum" or {"skip", "skip_bias", "more"} & set(inputs)]


def compare(got, op, inputs, attributes, bound=2e-6):
    want = reference.norm(op, inputs, **attributes)
    for name, value in got.items():
        exact = inputs["X"].dtype == value.dtype == F64
        assert reference.error(value, want[name]) <= (bound * 1e-6 if exact else bound), name


def check(device, op, inputs, attributes, outputs=None, bound=2e-6):
    """Runs the op, and holds each output to the bound; to a millionth of it where all is float64."""
    got = device.run(op, inputs, attributes, outputs or all_outputs(op, inputs, attributes))
    compare(got, op, inputs, attributes, bound)
    return got


def _widening(op, attributes, **shapes):
    inputs = {name: normal(shape, F32, seed) for seed, (name, shape) in enumerate(shapes.items())}
    if op.endswith("BatchNorm"):
        inputs = inputs_for(op, (1, 6)) | inputs
    if "more" in inputs:
        inputs["more"] = [inputs["more"]]
    return op, inputs, attributes


WIDENING = {
    "a scale for each of two samples": _widening("LayerNorm", {}, X=(1, 5, 24), scale=(2, 1, 24), bias=(24,)),
    "with a sum": _widening("LayerNorm", {}, X=(1, 5, 24), skip=(5, 24), skip_bias=(24,), mod_bias=(3, 1, 1)),
    "a normalized axis of 1": _widening("LayerNorm", {}, X=(7, 1), scale=(40,), bias=(40,)),
    "two axes at once": _widening("RMSNorm", {}, X=(1, 7, 1), scale=(40,), mod_scale=(2, 1, 1)),
    "an inner axis": _widening("RMSNorm", {"axis": 1, "single_axis": 1}, X=(2, 7, 1), scale=(7, 9)),
    "groups": _widening("GroupNorm", {"num_groups": 2}, X=(1, 6, 50), scale=(6,), mod_scale=(3, 6, 1)),
    "joined": _widening("ConcatGroupNorm", {"num_groups": 2}, X=(1, 2, 300), more=(1, 4, 300), mod_bias=(2, 6, 1)),
    "one channel": _widening("InstanceNorm", {"channels_last": 1}, X=(2, 50, 1), mod_scale=(5,)),
    "given statistics": _widening("BatchNorm", {}, X=(1, 6, 50), mod_scale=(2, 6, 1)),
    "training": _widening("BatchNorm", {"training_mode": 1}, X=(1, 6, 50), mod_bias=(2, 1, 1)),
    "to nothing": _widening("LayerNorm", {}, X=(1, 24), skip=(24,), mod_scale=(0, 24)),
}
"""Calls in which a parameter is longer than an axis of size 1."""
