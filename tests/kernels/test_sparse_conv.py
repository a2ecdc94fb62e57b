"""1x1 convolutions skip the zeros of their input, which must change nothing."""

import numpy as np
import pytest

from support.conv import check_conv, oracle, plain_call, run_conv


@pytest.fixture(autouse=True)
def pointwise(monkeypatch):
    monkeypatch.setenv("ORTNORM_CONV", "pointwise")


def sparse_call(op, shape, filters, dtype=np.float32, **attributes):
    inputs, attributes = plain_call(op, shape, filters, (1,) * len(shape[2:]), dtype, activation="none", **attributes)
    inputs["X"][0] *= np.random.default_rng(1).random(shape) < 0.2
    return inputs, attributes


@pytest.mark.parametrize("op", ["Conv", "ScaledConv"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("shape", "filters"),
    [
        ((1, 256, 7, 7), 128),
        ((2, 301, 17), 333),
        ((1, 130, 31, 29), 200),
        ((1, 1031, 4, 4), 448),
        ((1, 65, 3, 5, 7), 1000),
    ],
)
def test_against_float64_on_any_threads(isa, op, dtype, shape, filters):
    inputs, attributes = sparse_call(op, shape, filters, dtype, output_activation="silu")
    inputs["residual"] = np.random.default_rng(2).standard_normal((shape[0], filters, *shape[2:])).astype(dtype)
    inputs["X"] = np.split(inputs["X"][0], [41], 1)
    results = run_conv(op, inputs, **attributes)
    check_conv(op, inputs, results, attributes)
    for threads in (2, 7, 16):
        assert run_conv(op, inputs, threads=threads, **attributes)["Y"].tobytes() == results["Y"].tobytes()


@pytest.mark.parametrize("channels", [128, 200, 777])
def test_an_output_has_the_same_bits_among_dense_places(isa, channels):
    inputs, attributes = sparse_call("Conv", (1, channels, 53), 256)
    sparse = run_conv("Conv", inputs, **attributes)["Y"]
    kept = np.arange(53) % 13 == 0
    inputs["X"][0][..., ~kept] = 1
    assert run_conv("Conv", inputs, **attributes)["Y"][..., kept].tobytes() == sparse[..., kept].tobytes()


@pytest.mark.parametrize("name", ["X", "W", "mod_scale"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_reaches_its_outputs(isa, name, value):
    inputs, attributes = sparse_call("ScaledConv", (1, 256, 6, 6), 256)
    (inputs["X"][0] if name == "X" else inputs[name])[0, 100, 0, 0] = value
    got, want = run_conv("ScaledConv", inputs, **attributes)["Y"], oracle("ScaledConv", inputs, **attributes)["Y"]
    assert not np.isfinite(want).all()
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("plane", "strides"), [((29, 27), (2, 2)), ((3, 3), (2, 2)), ((999,), (3,)), ((5, 9, 8), (2, 1, 3))]
)
def test_with_strides(isa, plane, strides):
    inputs, attributes = sparse_call("Conv", (2, 150, *plane), 260, strides=strides)
    inputs["X"] = np.split(inputs["X"][0], [41], 1)
    results = run_conv("Conv", inputs, **attributes)
    check_conv("Conv", inputs, results, attributes)
    assert run_conv("Conv", inputs, threads=5, **attributes)["Y"].tobytes() == results["Y"].tobytes()
