"""Convolutions in fast precision against float64, on every instruction set."""

import numpy as np
import pytest

from support.conv import BOUND, CONVS, oracle, plain_call
from support.fast import WORST, bits, check, error_in_other_units, results, worst_vectors

# The shape of X, the kernel, and attributes. Each has enough terms and filters to be rounded.
LAYERS = {
    "pointwise": ((2, 67, 9, 13), (1, 1), {}),
    "pointwise, several blocks": ((1, 301, 7, 7), (1, 1), {}),
    "pointwise, several boxes": ((1, 65, 2531), (1,), {}),
    "pointwise, whole strips": ((3, 64, 4, 4, 4), (1, 1, 1), {}),
    "1x1": ((2, 67, 9, 13), (1, 1), {}),
    "1x1, one place": ((17, 300, 1, 1), (1, 1), {}),
    "1x1, strided and padded": ((1, 65, 12, 11), (1, 1), {"strides": [2, 3], "pads": [1, 2, 0, 1]}),
    "3x3": ((2, 9, 17, 21), (3, 3), {}),
    "3x3, several blocks": ((1, 91, 7, 8), (3, 3), {}),
    "3x3, several boxes": ((1, 7, 40, 70), (3, 3), {"pad_mode": "reflect"}),
    "3x3, small samples": ((13, 8, 4, 5), (3, 3), {"pads": [2, 0, 0, 2]}),
    "3x3, strided": ((2, 11, 19, 22), (3, 3), {"strides": [2, 2]}),
    "3x3, dilated": ((1, 9, 15, 19), (3, 3), {"dilations": [2, 3], "pads": [2, 3] * 2}),
    "3x3, upsampled": ((1, 9, 7, 9), (3, 3), {"upsample": [3, 2], "pad_mode": "wrap"}),
    "7x7, strided": ((1, 3, 30, 31), (7, 7), {"strides": [2, 2]}),
    "3x3x3": ((2, 5, 5, 6, 7), (3, 3, 3), {"pad_mode": "edge"}),
    "2x3x3, strided": ((1, 6, 7, 6, 9), (2, 3, 3), {"strides": [2, 1, 2]}),
    "3 taps, causal": ((2, 21, 333), (3,), {"pads": [2, 0]}),
    "11 taps, strided": ((1, 25, 401), (11,), {"strides": [5]}),
}


@pytest.fixture(autouse=True)
def _with_its_algorithm(monkeypatch, request):
    layer = request.node.callspec.params.get("layer", "")
    monkeypatch.setenv("ORTNORM_CONV", "pointwise" if layer.startswith("pointwise") else "planar")


def bare_call(layer, filters=67):
    shape, kernel, attributes = LAYERS[layer]
    inputs, attributes = plain_call("Conv", shape, filters, kernel, **attributes)
    del inputs["B"], attributes["activation"]
    return inputs, attributes


@pytest.mark.parametrize(
    ("op", "layer"), [(op, layer) for i, op in enumerate(CONVS) for layer in [*LAYERS][i % 2 :: 2]]
)
def test_every_op_with_its_addends(isa, op, layer):
    shape, kernel, attributes = LAYERS[layer]
    seed = CONVS.index(op) // 2 + [*LAYERS].index(layer)
    rng, dtype = np.random.default_rng(seed), np.float16 if seed % 4 == 0 else np.float32
    inputs, attributes = plain_call(op, shape, 64 + seed, kernel, dtype, seed, **attributes)
    product = oracle(op, inputs, **attributes)["Y"].shape
    if seed % 2:
        inputs["residual"] = rng.standard_normal(product).astype(dtype)
        inputs["embedding"] = rng.standard_normal((*product[:2], *[1] * len(kernel))).astype(dtype)
        attributes["output_activation"] = "gelu"
    if seed % 3 == 0:
        inputs["X"] = np.split(inputs["X"][0], [2], 1)
    if "Norm" in op and seed % 3 == 1:
        inputs["skip"] = rng.standard_normal(shape).astype(dtype)
    check(isa, op, inputs, ["Y", "Sum"] if "skip" in inputs else ["Y"], **attributes)


@pytest.mark.parametrize("layer", ["pointwise", "pointwise, several blocks"])
def test_a_gain_is_applied_before_rounding(isa, layer):
    shape, kernel, _ = LAYERS[layer]
    inputs, attributes = plain_call("ScaledConv", shape, 75, kernel, activation="none", output_activation="silu")
    inputs["X"][0][:, :9] *= 1e30
    inputs["mod_scale"][:, :9] *= 1e-30
    inputs["X"][0][0, 20, 3, 2:5] = np.inf
    check(isa, "ScaledConv", inputs, **attributes)


@pytest.mark.parametrize("layer", LAYERS)
def test_what_is_refused_reaches_only_the_outputs_that_read_it(isa, layer):
    inputs, attributes = bare_call(layer)
    clean, x = results("Conv", inputs, **attributes)["Y"], inputs["X"][0].copy()
    rng = np.random.default_rng(0)
    places = [0, *rng.integers(x[0].size, size=3), x.size - 1]
    x.flat[places] = [np.nan, np.inf, -np.inf, -1e30, 3e38]
    y = check(isa, "Conv", inputs | {"X": [x]}, **attributes)["Y"]
    marks = {"X": [np.float32(x != inputs["X"][0])], "W": np.ones_like(inputs["W"])}
    reads = oracle("Conv", marks, **attributes)["Y"] > 0
    assert bits(y[~reads]) == bits(clean[~reads])
    assert bits(y[reads]) == bits(results("Conv", inputs | {"X": [x]}, precision="full", **attributes)["Y"][reads])


@pytest.mark.parametrize("op", ["BatchNormConv", "ChannelNormConv", "GroupNormConv"])
def test_a_nan_beside_a_norm_and_addends(isa, op):
    inputs, attributes = plain_call(op, (2, 64, 9, 11), 70, (3, 3))
    rng = np.random.default_rng(1)
    inputs["skip"], inputs["residual"] = (rng.standard_normal((2, n, 9, 11), np.float32) for n in (64, 70))
    inputs["X"][0][1, 5, 4, 10] = inputs["residual"][0, 3, 2, 1] = np.nan
    check(isa, op, inputs, ["Y", "Sum"], **attributes)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_window_of_zeros_gives_the_bias(isa, layer):
    inputs, attributes = bare_call(layer)
    (x,) = inputs["X"]
    x[..., : x.shape[-1] // 2] = x[1:] = inputs["W"][5] = 0
    inputs["B"] = np.linspace(-1, 1, 67, dtype=np.float32)
    y = np.moveaxis(check(isa, "Conv", inputs, **attributes)["Y"], 1, -1)
    is_empty = oracle("Conv", {"X": [abs(x)], "W": np.ones_like(inputs["W"][:1])}, **attributes)["Y"][:, 0] == 0
    assert is_empty.any()
    assert (y[is_empty] == inputs["B"]).all()
    assert (y[..., 5] == inputs["B"][5]).all()


def side_by_side(windows, filters, taps):
    """A 1-D call whose windows and filters are those rows."""
    x = windows.reshape(len(windows), -1, taps).transpose(1, 0, 2).reshape(1, -1, len(windows) * taps)
    return {"X": [np.float32(x)], "W": np.float32(filters.reshape(len(filters), -1, taps))}


@pytest.mark.parametrize(("depth", "taps"), [(64, 1), (255, 3), (256, 1), (256, 4), (512, 2), (1001, 7)])
def test_equal_vectors_and_single_large_elements(isa, depth, taps):
    vectors = worst_vectors(depth)
    check(isa, "Conv", side_by_side(vectors, vectors, taps), bound=WORST, strides=[taps])


@pytest.mark.parametrize("of_weights", [-49, 0, 29])
def test_windows_of_every_magnitude(isa, of_weights):
    vectors = worst_vectors(256)
    powers = np.arange(-149, 128 - max(of_weights, 0))
    windows = np.ldexp(vectors[np.arange(len(powers)) % len(vectors)], powers[:, None])
    inputs = side_by_side(windows, np.ldexp(vectors, of_weights), 2)
    check(isa, "Conv", inputs, bound=WORST, rounds=None if of_weights > 0 else True, strides=[2])


@pytest.mark.parametrize(("first", "factor"), [(0, 1e-42), (0, 1e-20), (-1, 1e20), (-1, np.nan)])
def test_filters_out_of_range_stay_in_float32(isa, first, factor):
    inputs, attributes = bare_call("3x3")
    inputs["W"][first:] *= factor
    check(isa, "Conv", inputs, rounds=False, **attributes)


def test_dead_filters_do_not_keep_the_others_from_rounding(isa):
    inputs, attributes = bare_call("3x3")
    inputs["W"][3] *= 1e-20
    want = check(isa, "Conv", inputs, **attributes)["Y"]
    inputs["W"][4] *= 1e-40
    y = results("Conv", inputs, **attributes)["Y"]
    assert abs(y[:, 4]).max() < 1e-38
    np.testing.assert_allclose(y[:, 5:], want[:, 5:], rtol=0, atol=1e-3)
    assert (bits(y) == bits(results("Conv", inputs, precision="full", **attributes)["Y"])) == (isa == "baseline")


@pytest.mark.parametrize("layer", ["1x1", "pointwise", "3x3, several blocks", "11 taps, strided"])
def test_the_units_of_channels_and_filters_do_not_matter(isa, layer):
    inputs, attributes = bare_call(layer)
    assert error_in_other_units("Conv", inputs, **attributes) < 5e-4


def test_nothing_is_left_of_an_earlier_call(isa):
    (inputs, attributes), (earlier, its_attributes) = bare_call("3x3, small samples"), bare_call("3x3, several boxes")
    want = check(isa, "Conv", inputs, **attributes)["Y"]
    for value in (np.nan, 1e14):
        results("Conv", earlier | {"X": [np.full_like(earlier["X"][0], value)]}, **its_attributes)
        assert bits(results("Conv", inputs, **attributes)["Y"]) == bits(want)


HAND_MADE = {
    "sum": np.ones_like,
    "whole numbers": lambda w: np.rint(w * 100),
    "sixteenths": lambda w: np.rint(w * 100) / 16,
    "causal": lambda w: w * [1, 1, 0],
    "one channel": lambda w: w * np.eye(len(w))[2, :, None, None],
    "fading": lambda w: w**4,
}


@pytest.mark.parametrize("kind", HAND_MADE)
def test_a_hand_made_filter_keeps_its_layer_in_float32(isa, kind):
    inputs, attributes = bare_call("3x3")
    inputs["X"], inputs["W"][-1] = [np.rint(inputs["X"][0] * 100)], HAND_MADE[kind](inputs["W"][-1])
    y = check(isa, "Conv", inputs, rounds=False, **attributes)["Y"]
    if not np.any(inputs["W"][-1] * 16 % 1):
        np.testing.assert_array_equal(y[:, -1], oracle("Conv", inputs, **attributes)["Y"][:, -1])


@pytest.mark.parametrize(
    ("channels", "filters", "attributes"),
    [(3, 64, {}), (64, 31, {}), (64, 128, {"group": 2}), (64, 64, {"transposed": 1})],
)
def test_other_layers_stay_in_float32(isa, channels, filters, attributes):
    inputs, attributes = plain_call("Conv", (1, channels, 9, 9), filters, (3, 3), **attributes)
    y = results("Conv", inputs, **attributes)["Y"]
    assert bits(y) == bits(results("Conv", inputs, precision="full", **attributes)["Y"])
    np.testing.assert_allclose(y, oracle("Conv", inputs, **attributes)["Y"], rtol=0, atol=BOUND)


@pytest.mark.parametrize("layer", LAYERS)
def test_threads_do_not_change_which_algorithm_is_taken(isa, layer, monkeypatch):
    monkeypatch.delenv("ORTNORM_CONV")
    inputs, attributes = bare_call(layer, 128)
    check(isa, "Conv", inputs, bound=WORST, rounds=None, **attributes)
