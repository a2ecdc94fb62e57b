"""Softmax against float64, on every instruction set."""

import numpy as np
import pytest

import reference
from ortnorm import _core


def run(x, threads=1, **attributes):
    return _core.run("Softmax", [x], attributes, [0], None, threads)[0]


@np.errstate(invalid="ignore")
def oracle(x, axis):
    powers = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "shape", [(1, 16, 4, 2100), (3, 2, 37), (2, 5000, 33), (5, 7, 3), (2, 0, 9), (0, 3, 20)], ids=str
)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis(isa, shape, axis, dtype):
    x = np.random.default_rng(0).normal(100, 5, shape).astype(dtype)
    got = run(x, axis=axis)
    assert reference.error(got, oracle(x, axis)) <= 1e-6
    assert run(x, threads=5, axis=axis).tobytes() == got.tobytes()


def test_small_results_keep_their_digits(isa):
    x = np.stack([np.zeros(1000), np.linspace(-80, 0, 1000)]).astype(np.float32)
    np.testing.assert_allclose(run(x, axis=0), oracle(x, 0), rtol=1e-5)


def test_masks_and_values_that_are_not_finite(isa):
    lowest = np.finfo(np.float32).min
    columns = [
        [-np.inf] * 3,
        [0, np.inf, 1],
        [np.nan, 0, 1],
        [0, 1, np.nan],
        [2, -np.inf, 2],
        [lowest] * 3,
        [lowest, 0, 3e38],
    ]
    x = np.tile(np.float32(columns).T, 5)
    np.testing.assert_allclose(run(x, axis=0), oracle(x, 0), rtol=1e-6)


@pytest.mark.parametrize(("x", "message"), [(np.ones((2, 3)), "X has type float64"), (np.ones(3, "f"), "axis is 1")])
def test_errors(x, message):
    with pytest.raises((TypeError, ValueError), match=f"^Softmax: {message}"):
        run(x, axis=1)
