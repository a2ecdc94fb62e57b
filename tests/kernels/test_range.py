"""Sets at the ends of their type's range, where a difference from the mean or the inverse deviation overflows."""

import numpy as np
import pytest

import ortnorm
import reference
from ortnorm import _core
from ortnorm._ops import OPS
from reference import BFLOAT16
from support.calls import NORMS, random_call
from support.nodes import slots

LAST = {"channels_last": 1}
TRAINING = {"training_mode": 1}

# For each walk: the op, a shape, its attributes, and the axis along which sets differ.
WALKS = {
    "rows": ("LayerNorm", (9, 37), {}, 0),
    "rms rows": ("RMSNorm", (9, 37), {}, 0),
    "long rows": ("LayerNorm", (3, 100_000), {}, 0),
    "one axis": ("LayerNorm", (2, 19, 21), {"axis": 1, "single_axis": 1}, 2),
    "one tall axis": ("RMSNorm", (1100, 5), {"axis": 0, "single_axis": 1}, 1),
    "instances": ("InstanceNorm", (2, 5, 33), {}, 1),
    "instances, channels last": ("InstanceNorm", (2, 33, 5), LAST, 2),
    "groups": ("GroupNorm", (3, 6, 17), {"num_groups": 2}, 0),
    "groups, channels last": ("GroupNorm", (3, 17, 6), {"num_groups": 2, **LAST}, 0),
    "batch": ("BatchNorm", (3, 5, 33), TRAINING, 1),
    "batch, channels last": ("BatchNorm", (3, 33, 5), TRAINING | LAST, 2),
    "batch of rank 2": ("BatchNorm", (40, 5), TRAINING, 1),
}


def run(op, inputs, attributes, outputs=("Y",), out=None):
    wanted = [OPS[op].outputs.index(name) for name in outputs]
    return _core.run(op, slots(op, inputs), attributes, wanted, out, 2)


@pytest.mark.parametrize("walk", WALKS)
@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [
        (np.float32, 126),
        (np.float32, -147),
        (BFLOAT16, 126),
        (BFLOAT16, -131),
        *((np.float64, e) for e in (1022, 600, -600, -1072)),
    ],
)
def test_a_power_of_two_changes_nothing(isa, walk, dtype, exponent):
    """Every second set is scaled, exactly. The others keep their bits."""
    op, shape, attributes, axis = WALKS[walk]
    attributes = {**attributes, "epsilon": 0.0, "activation": "silu"}
    rng = np.random.default_rng(0)
    x = rng.choice([-3.0, -3.0, -2.0, 0.0, 3.0], shape)
    inputs = {"X": x.astype(dtype)}
    if "channels_last" in OPS[op].attributes:
        channels = shape[-1 if attributes.get("channels_last") else 1]
        names = ("scale", "bias", "mean", "var") if op == "BatchNorm" else ("scale", "bias")
        inputs.update({name: rng.uniform(0.5, 2, channels) for name in names})
    (plain,) = run(op, inputs, attributes)
    np.moveaxis(x, axis, 0)[::2] *= 2.0**exponent
    scaled = {**inputs, "X": x.astype(dtype)}
    (got,) = run(op, scaled, attributes)
    assert reference.error(got, reference.norm(op, inputs, **attributes)["Y"]) <= (
        1e-12 if dtype == np.float64 else 2e-6
    )
    np.testing.assert_array_equal(np.moveaxis(got, axis, 0)[1::2], np.moveaxis(plain, axis, 0)[1::2])
    np.testing.assert_array_equal(run(op, scaled, attributes, out=scaled["X"])[0], got)


@pytest.mark.parametrize("op", NORMS)
def test_every_fused_form(isa, op):
    for seed in range(60):
        inputs, _, attributes = random_call(op, np.random.default_rng(seed), 600)
        for name in ("X", "skip", "skip_bias"):
            if name in inputs:
                inputs[name] = (np.sin(inputs[name].astype(np.float64)) * 1.1e38).astype(np.float32)
        inputs["more"] = [
            (np.sin(part.astype(np.float64)) * 1.1e38).astype(np.float32) for part in inputs.pop("more", [])
        ]
        if not inputs["more"]:
            del inputs["more"]
        if "mean" in inputs:
            inputs.update(
                mean=np.sign(inputs["mean"]).astype(np.float64) * 3e38, var=inputs["var"].astype(np.float64) * 1e76
            )
        want = reference.norm(op, inputs, **attributes)["Y"]
        assert reference.error(run(op, inputs, attributes)[0], want) <= 2e-6, f"seed {seed}"


def test_the_statistics_are_rescued_too():
    x = np.array([[1.5e308, -1.5e308, -1.5e308]])
    _, mean, inv_std_dev = run("LayerNorm", {"X": x}, {"stash_type": 11}, ("Y", "Mean", "InvStdDev"))
    np.testing.assert_allclose([mean.item(), inv_std_dev.item()], [-0.5e308, 1e-308 / 2**0.5], rtol=1e-12)
    inputs = {"X": x.T, **dict.fromkeys(("scale", "bias", "mean", "var"), np.ones(1))}
    np.testing.assert_allclose(
        run("BatchNorm", inputs, {**TRAINING, "momentum": 0.0}, ("Y", "running_mean"))[1], -0.5e308
    )


def test_through_the_array_functions():
    np.testing.assert_allclose(ortnorm.layer_norm(np.float32([[3e38, -3e38, -3e38]]))[0, 0], 2**0.5, rtol=1e-6)
    np.testing.assert_allclose(ortnorm.rms_norm(np.float32([[1e-42, -1e-42]]), epsilon=0), [[1, -1]], rtol=1e-6)
