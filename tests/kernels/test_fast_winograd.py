"""Winograd's algorithm in fast precision against float64, on every instruction set."""

import numpy as np
import pytest

from support.conv import CONVS, oracle, plain_call
from support.fast import bits, error_in_other_units, results
from support.windows import DATA, LAYERS, largest_in_windows

ERROR = 8e-4  # relative L2, on random data
BOUND = 3e-3  # of the window's largest magnitude times the sum of the filter's magnitudes
NAMES = [name for name in LAYERS if name != "strided"]


@pytest.fixture(autouse=True)
def _with_winograd(monkeypatch):
    monkeypatch.setenv("ORTNORM_CONV", "winograd")


def layer(name, op="Conv", filters=35, channels=None):
    (batch, own, *sizes), kernel, attributes = LAYERS[name]
    return plain_call(op, (batch, channels or own + 31, *sizes), filters, kernel, activation="none", **attributes)


def checked(op, inputs, attributes, threads=(2, 7, 64)):
    got = results(op, inputs, **attributes)["Y"]
    for count in threads:
        assert bits(results(op, inputs, threads=count, **attributes)["Y"]) == bits(got), count
    return got, oracle(op, inputs, **attributes)["Y"]


def assert_rounded(isa, got, want):
    error = np.linalg.norm(got - want) / np.linalg.norm(want)
    assert error < 1e-5 if isa == "baseline" else 2e-5 < error < ERROR


@pytest.mark.parametrize("name", NAMES)
def test_every_transform(isa, name):
    assert_rounded(isa, *checked("Conv", *layer(name)))


@pytest.mark.parametrize(("channels", "filters"), [(32, 32), (33, 41), (47, 49), (128, 64), (129, 97), (300, 130)])
def test_widths_around_the_blocks_and_strips(isa, channels, filters):
    assert_rounded(isa, *checked("Conv", *layer("3x3, many channels", filters=filters, channels=channels)))


@pytest.mark.parametrize("op", CONVS)
def test_every_op_with_its_addends(isa, op):
    inputs, attributes = plain_call(op, (2, 64, 9, 11), 70, (3, 3))
    inputs["residual"] = np.random.default_rng(0).standard_normal((2, 70, 9, 11), np.float32)
    assert_rounded(isa, *checked(op, inputs, attributes | {"output_activation": "silu"}, [3]))


EXTREMES = {
    f"times 2^{power}": lambda rng, x, power=power: x * 2.0**power for power in (-120, -55, -33, -29, 38, 41, 52)
}
KINDS = DATA | EXTREMES


@pytest.mark.parametrize(
    ("name", "data"), [(name, data) for i, name in enumerate(NAMES) for data in [*KINDS][i % 4 :: 4]]
)
def test_an_error_is_bounded_by_its_window(isa, name, data):
    inputs, attributes = layer(name)
    inputs["X"][0] = KINDS[data](np.random.default_rng(2), inputs["X"][0]).astype(np.float32)
    inputs["B"][::2] = 0
    got, want = checked("Conv", inputs, attributes, [7])
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    along_filters = (-1, *[1] * (got.ndim - 2))
    gain = np.abs(inputs["W"]).reshape(len(inputs["W"]), -1).sum(1).reshape(along_filters)
    largest, bias = largest_in_windows("Conv", inputs, attributes), inputs["B"].reshape(along_filters)
    allowed = BOUND * largest * gain + (largest > 0) * np.spacing(np.abs(bias))  # Zeros must give the bias exactly.
    assert (np.abs(got[finite] - want[finite]) <= allowed[finite]).all()


@pytest.mark.parametrize("name", ["3x3", "3x3x3", "7 taps"])
def test_the_units_of_channels_and_filters_do_not_matter(isa, name):
    inputs, attributes = layer(name)
    assert error_in_other_units("Conv", inputs, **attributes) < 2 * ERROR


def test_whole_numbers_stay_exact(isa):
    inputs, attributes = layer("3x3")
    inputs = {"W": np.rint(inputs["W"] * 100), "X": [np.rint(inputs["X"][0] * 10)]}
    np.testing.assert_array_equal(*checked("Conv", inputs, attributes, []))
