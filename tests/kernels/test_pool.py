"""GlobalAveragePool against float64, on every instruction set."""

import numpy as np
import pytest

import reference
from ortnorm import _core


def run(x, threads=1):
    return _core.run("GlobalAveragePool", [x], {}, [0], None, threads)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "shape", [(2, 1151, 7, 7), (1, 3, 1001, 1003), (3, 5, 1), (1, 70, 3, 16, 16), (0, 3, 4), (2, 0, 4)], ids=str
)
def test_any_shape(isa, shape, dtype):
    x = np.random.default_rng(0).normal(100, 5, shape).astype(dtype)
    got = run(x)
    assert reference.error(got, x.mean(tuple(range(2, x.ndim)), np.float64, keepdims=True)) <= 1e-6
    assert run(x, threads=5).tobytes() == got.tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_every_short_plane_has_the_same_mean_alone_and_among_others(isa, dtype):
    for size in range(1, 530):
        x = np.random.default_rng(size).normal(100, 5, (1, size % 7 + 2, size)).astype(dtype)
        got = run(x)
        assert reference.error(got, x.mean(2, np.float64, keepdims=True)) <= 1e-6
        assert run(x[:, -1:]) == got[:, -1:]


def test_what_is_not_finite_stays_in_its_plane(isa):
    x = np.ones((1, 6, 21), np.float32)
    x[0, 1, 0], x[0, 3, -1], x[0, 4, :2] = np.nan, np.inf, [np.inf, -np.inf]
    np.testing.assert_array_equal(run(x).ravel(), [1, np.nan, 1, np.inf, np.nan, 1])
    assert np.isnan(run(x[..., :0])).all()


@pytest.mark.parametrize(
    ("x", "message"), [(np.ones((1, 2, 3)), "X has type float64"), (np.ones((2, 3), "f"), "X has shape")]
)
def test_errors(x, message):
    with pytest.raises((TypeError, ValueError), match=f"^GlobalAveragePool: {message}"):
        run(x)
