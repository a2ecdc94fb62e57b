"""Each output of a convolution depends on its own window alone, whatever else its Winograd tile holds."""

import numpy as np
import pytest

from ortnorm import _core
from support.conv import oracle, plain_call, run_conv
from support.windows import DATA, LAYERS, holes, largest_in_windows

BOUND = 5e-5  # of the window's largest magnitude times the sum of the filter's magnitudes


@pytest.fixture(autouse=True)
def _with_winograd(monkeypatch):
    monkeypatch.setenv("ORTNORM_CONV", "winograd")


def layer(name, **more):
    shape, kernel, attributes = LAYERS[name]
    return plain_call("Conv", shape, 19, kernel, **{"activation": "none", **attributes, **more})


def check_windows(op, inputs, attributes):
    got = run_conv(op, inputs, **attributes)["Y"]
    for threads in (2, 7, 64):
        np.testing.assert_array_equal(run_conv(op, inputs, threads=threads, **attributes)["Y"], got)
    want = oracle(op, inputs, **attributes)["Y"]
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    along_filters = (-1, *[1] * (got.ndim - 2))
    gain = np.abs(inputs["W"]).reshape(len(inputs["W"]), -1).sum(1).reshape(along_filters)
    largest, bias = largest_in_windows(op, inputs, attributes), inputs["B"].reshape(along_filters)
    rounding = (largest > 0) * np.spacing(np.abs(bias))  # So a window of zeros must give the bias exactly.
    allowed = BOUND * largest * gain + rounding
    assert (np.abs(got[finite] - want[finite]) <= allowed[finite]).all()


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("name", LAYERS)
def test_an_error_is_bounded_by_its_window(isa, name, data):
    inputs, attributes = layer(name)
    inputs["X"][0] = DATA[data](np.random.default_rng(2), inputs["X"][0]).astype(np.float32)
    inputs["B"][::2] = 0
    check_windows("Conv", inputs, attributes)


@pytest.mark.parametrize("name", ["3x3", "3x3x3", "7 taps"])
def test_windows_are_those_after_the_norm_and_activation(isa, name):
    shape, kernel, attributes = LAYERS[name]
    inputs, attributes = plain_call("BatchNormConv", shape, 19, kernel, activation="relu", **attributes)
    inputs["scale"] = np.abs(inputs["scale"]) + 0.1
    inputs["X"][0] = np.where(holes(np.random.default_rng(2), shape), np.float32(-1e4), inputs["X"][0])
    assert (largest_in_windows("BatchNormConv", inputs, attributes) == 0).any()
    check_windows("BatchNormConv", inputs, attributes)


@pytest.mark.parametrize("name", ["3x3", "3x3x3", "7 taps"])
def test_a_channel_in_large_units_does_not_hide_the_holes_of_the_others(isa, name):
    inputs, attributes = layer(name)
    (x,), rng = inputs["X"], np.random.default_rng(2)
    x[:, 1:] *= np.where(holes(rng, x.shape), np.float32(1), np.float32(1e4))
    inputs["B"][:] = 0
    want = oracle("Conv", inputs, **attributes)["Y"]
    allowed = BOUND * largest_in_windows("Conv", inputs, attributes) * np.abs(inputs["W"][0]).sum()
    x[:, 0] *= 2**14
    inputs["W"][:, 0] /= 2**14
    assert (np.abs(run_conv("Conv", inputs, **attributes)["Y"] - want) <= allowed).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("most", "unit"), [(1, 1), (1000, 1), (8, 1 / 16)])
@pytest.mark.parametrize("name", LAYERS)
def test_whole_numbers_stay_exact(isa, name, most, unit, dtype):
    inputs, attributes = layer(name)
    rng = np.random.default_rng(2)
    weights = (rng.integers(-most, most + 1, inputs["W"].shape) * unit).astype(dtype)
    inputs = {"W": weights, "X": [rng.integers(-3, 4, inputs["X"][0].shape).astype(dtype)]}
    with np.errstate(over="ignore"):
        want = oracle("Conv", inputs, **attributes)["Y"].astype(dtype)
    np.testing.assert_array_equal(run_conv("Conv", inputs, **attributes)["Y"], want)


@pytest.mark.parametrize("name", ["3x3", "3x3x3", "5x5", "7 taps"])
def test_a_masked_tap_is_not_read(isa, name):
    """PixelCNN's filters ignore the future: its values must not move a single bit."""
    inputs, attributes = layer(name, pad_mode="constant")
    inputs["W"][..., inputs["W"].shape[-1] // 2 :] = 0
    before = run_conv("Conv", inputs, **attributes)["Y"]
    inputs["X"][0][..., 10:] *= 3
    np.testing.assert_array_equal(run_conv("Conv", inputs, **attributes)["Y"][..., :11], before[..., :11])


def trained():
    return np.random.default_rng(0).standard_normal((16, 8, 3, 3)).astype(np.float32)


@pytest.mark.parametrize(
    ("where", "value", "is_direct"),
    [
        pytest.param(np.s_[3, 2], 0, False, id="a pruned kernel"),
        pytest.param(np.s_[3], 0, False, id="a pruned filter"),
        pytest.param(np.s_[:, 1:4], 0, False, id="pruned channels"),
        pytest.param(np.s_[3], 1 / 9, False, id="a mean"),
        pytest.param(np.s_[3], 1, True, id="a filter that counts"),
        pytest.param(np.s_[3, :, 0, 1], 0, True, id="a zero tap"),
        pytest.param(np.s_[3, :4], 0, True, id="half the channels ignored"),
        pytest.param(np.s_[3], np.exp(-np.arange(9.0)).reshape(3, 3), True, id="one sign, fading"),
        pytest.param(np.s_[3, 2, 1, 1], np.inf, True, id="an infinity"),
        pytest.param(np.s_[3, 2, 1, 1], np.nan, True, id="a NaN"),
    ],
)
def test_which_filters_are_summed_directly(where, value, is_direct):
    weights = trained()
    weights[where] = value
    assert _core.needs_direct_sums(weights) == _core.needs_direct_sums(weights.astype(np.float16)) == is_direct
