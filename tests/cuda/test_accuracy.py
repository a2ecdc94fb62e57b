"""Data on which plain float arithmetic fails, and sizes that fill a GPU."""

import numpy as np
import pytest

import reference
from support.cuda_cases import BF16, F16, F32, F64, check, compare, inputs_for, normal

LAST = {"channels_last": 1}

# Sets that one tile holds and sets in pieces, alone in their tile and side by side.
LAYOUTS = {
    "rows": ("LayerNorm", (4, 1000), {}),
    "pieces": ("GroupNorm", (1, 4, 12000), {"num_groups": 2}),
    "columns": ("GroupNorm", (1, 100, 40), {"num_groups": 4, **LAST}),
    "columns in pieces": ("InstanceNorm", (1, 3000, 8), LAST),
}


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param]


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_a_mean_of_10000_deviations(device, layout, dtype):
    op, shape, attributes = layout
    inputs = inputs_for(op, shape, dtype, **attributes)
    inputs["X"] += 10_000
    check(device, op, inputs, attributes, bound=1e-5 if dtype == F64 else 2e-6)


@pytest.mark.parametrize(
    ("dtype", "value"), [(F32, 10000.1), (F32, -3e38), (F16, 60000), (BF16, 1e30), (F64, 1e10 + 0.1)], ids=str
)
def test_a_constant_set_gives_the_bias(device, layout, dtype, value):
    op, shape, attributes = layout
    inputs = inputs_for(op, shape, dtype, **attributes)
    inputs["X"][...] = value
    check(device, op, inputs, attributes)


@pytest.mark.parametrize(("dtype", "value"), [(F32, 1e4), (F32, -1e30), (F16, 60000), (BF16, 1e30)], ids=str)
@pytest.mark.parametrize("position", [0, 517, -1])
def test_an_outlier(device, layout, dtype, value, position):
    op, shape, attributes = layout
    inputs = inputs_for(op, shape, dtype, **attributes)
    inputs["X"].flat[position] = value
    check(device, op, inputs, attributes)


@pytest.mark.parametrize("size", [1e-30, 1e30])
@pytest.mark.parametrize("op", ["LayerNorm", "RMSNorm"])
def test_squares_beyond_float32(device, op, size):
    check(device, op, {"X": normal((3, 200)) * np.float32(size)}, {"epsilon": 0.0})


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize("size", [3e38, 1e-39, 1e-42])
def test_the_ends_of_the_range(device, layout, dtype, size):
    """Where sets share a tile, a quarter of them stay ordinary."""
    op, shape, attributes = layout
    inputs = inputs_for(op, shape, dtype, **attributes)
    ends = np.where(normal(shape) > 0.5, size, -size).astype(dtype)
    ordinary = np.arange(shape[-1]) < shape[-1] // 4 if attributes.get("channels_last") else False
    inputs["X"] = np.where(ordinary, inputs["X"], ends)
    check(device, op, inputs, attributes | {"epsilon": 0.0}, ["Y"])


@pytest.mark.parametrize("exponent", [1022, 600, 399, -401, -600, -1072])
def test_a_power_of_two_changes_nothing_in_float64(device, layout, exponent):
    """Where sets share a tile, a quarter of them stay ordinary."""
    op, shape, attributes = layout
    inputs, attributes = inputs_for(op, shape, F64, **attributes), attributes | {"epsilon": 0.0}
    x = np.random.default_rng(0).choice([-3.0, -3.0, -2.0, 0.0, 3.0], shape)
    ordinary = np.arange(shape[-1]) < shape[-1] // 4 if attributes.get("channels_last") else False
    got = device.run(op, inputs | {"X": np.where(ordinary, x, x * 2.0**exponent)}, attributes)
    compare(got, op, inputs | {"X": x}, attributes)


@pytest.mark.parametrize(("rest", "outlier"), [(0, 1000), (-1000, 0), (-1000, 1000), (-1000, -500)])
def test_float64_sets_that_span_the_range(device, rest, outlier):
    """Most pieces are measured with another power of two than the one that decides."""
    x = normal((1, 300_000), F64)
    wide = x * 2.0**rest
    wide[0, 517] = 2.0**outlier
    got = device.run("LayerNorm", {"X": wide}, {"epsilon": 0.0})
    compare(got, "LayerNorm", {"X": wide * 2.0**-outlier}, {"epsilon": 0.0})


@pytest.mark.parametrize("exponent", [1022, -1000])
@pytest.mark.parametrize("op", ["LayerNorm", "RMSNorm"])
def test_the_float64_statistics_are_those_of_the_data(device, op, exponent):
    x, attributes = np.array([[3.0, -3.0, -2.0]]), {"epsilon": 0.0, "stash_type": 11}
    want = reference.norm(op, {"X": x}, **attributes)
    powers = {"Y": 0, "Mean": exponent, "InvStdDev": -exponent} if op == "LayerNorm" else {"Y": 0}
    got = device.run(op, {"X": x * 2.0**exponent}, attributes, list(powers))
    for name, power in powers.items():
        np.testing.assert_allclose(got[name], want[name] * 2.0**power, rtol=1e-12)


def test_float64_constants_at_the_end_of_the_range(device):
    np.testing.assert_array_equal(device.run("LayerNorm", {"X": np.full((2, 700), -1.7e308)})["Y"], 0)
    inputs = {"X": np.full((1, 1), 1.5e308), "scale": np.ones(1), "bias": np.zeros(1)}
    got = device.run("BatchNorm", inputs | {"mean": np.full(1, -1.5e308), "var": np.full(1, 1e300)})
    np.testing.assert_allclose(got["Y"], 3e158, rtol=1e-12)


def test_a_given_mean_at_the_end_of_the_range(device):
    inputs = inputs_for("BatchNorm", (2, 4, 16))
    inputs.update(X=np.sign(inputs["X"]) * np.float32(3e38), mean=np.full(4, -3e38, F32), var=np.full(4, 1e30, F32))
    check(device, "BatchNorm", inputs, {})


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nan_stays_in_its_own_set(device, layout, value):
    op, shape, attributes = layout
    inputs = inputs_for(op, shape, F32, **attributes)
    inputs["X"].flat[5] = value
    assert 0 < np.isnan(check(device, op, inputs, attributes, ["Y"])["Y"]).mean() <= 0.5


def test_an_infinity_zeroes_the_rest_of_an_rms_row(device):
    got = device.run("RMSNorm", {"X": np.array([[1, np.inf, 2, 3]], F32)})
    np.testing.assert_array_equal(got["Y"], [[0, np.nan, 0, 0]])


def test_given_statistics_far_from_zero(device):
    inputs = inputs_for("BatchNorm", (2, 4, 16), F64)
    inputs["mean"] += 10_000
    check(device, "BatchNorm", inputs | {"X": normal((2, 4, 16)) + np.float32(10_000)}, {})


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "attributes"),
    [
        ("GroupNorm", (1, 4, 2048, 2048), F32, {"num_groups": 1}),
        ("LayerNorm", (136, 16384), F32, {}),
        ("RMSNorm", (4100, 1024), BF16, {}),
        ("GroupNorm", (2, 320, 64, 64), F16, {"num_groups": 32, "activation": "silu"}),
        ("GroupNorm", (2, 64, 64, 320), F16, {"num_groups": 32, "activation": "silu", **LAST}),
        ("LayerNorm", (8, 768, 16, 32), F32, {"axis": 1, "single_axis": 1}),
        ("BatchNorm", (16, 28, 28, 192), F32, {"training_mode": 1, **LAST}),
    ],
    ids=str,
)
def test_large_tensors(device, op, shape, dtype, attributes):
    inputs = inputs_for(op, shape, dtype, **attributes)
    inputs["X"] += dtype.type(10_000 if dtype == F32 else 1)
    check(device, op, inputs, attributes)
