"""Data that breaks naive arithmetic, through every walk."""

import numpy as np
import pytest

import ortnorm
import reference
from reference import BFLOAT16

# Each takes sets as the rows of a matrix, and lays them out as the walk needs them.
WALKS = {
    "rows": lambda x, **k: ortnorm.layer_norm(x, np.ones(x.shape[1], x.dtype), **k),
    "groups": lambda x, **k: ortnorm.instance_norm(x[None], **k)[0],
    "channels last": lambda x, **k: ortnorm.instance_norm(x.T[None], channels_last=True, **k)[0].T,
    "one axis": lambda x, **k: ortnorm.layer_norm(x.T, axis=0, single_axis=True, **k).T,
    "batch": lambda x, **k: _train(x[None], **k)[0],
    "batch of rank 2": lambda x, **k: _train(x.T, **k).T,
}


def _train(x, **options):
    one, zero = np.ones(x.shape[1]), np.zeros(x.shape[1])
    return ortnorm.batch_norm(x, one, zero, zero, one, training_mode=True, **options)[0]


def error(walk, x, epsilon=1e-5):
    return reference.error(WALKS[walk](x, epsilon=epsilon), reference.norm("LayerNorm", {"X": x}, epsilon=epsilon)["Y"])


@pytest.fixture(params=WALKS)
def walk(request, isa):
    return request.param


@pytest.fixture(params=[3, 24, 1000, 40_001])
def noise(request):
    return np.random.default_rng(0).standard_normal((11, request.param))


@pytest.mark.parametrize("mean", [0, 1.3, 5, 1e4, -1e6])
def test_offset_data(walk, noise, mean):
    assert error(walk, (noise + mean).astype(np.float32)) <= 2e-6
    assert error(walk, noise + mean) <= 1e-15 * max(10, abs(mean))


def test_constant_sets_give_zero(walk, noise):
    values = np.array([0, 0.1, -1 / 3, 7, 1e4 + 0.3, 1e-20, 12345678, 1.1e12, -3e19, 1e30, 3e38])
    for dtype in (np.float32, BFLOAT16, np.float64):
        x = np.broadcast_to(values[:, None], noise.shape).astype(dtype)
        assert np.abs(WALKS[walk](x).astype(np.float64)).max() <= 1e-7


@pytest.mark.parametrize("outlier", [1e3, 1e8])
@pytest.mark.parametrize("mean", [0, 1e4])
def test_an_outlier_anywhere(walk, noise, mean, outlier):
    x = noise + mean
    x[range(len(x)), np.linspace(0, x.shape[1] - 1, len(x)).astype(int)] += outlier
    assert error(walk, x.astype(np.float32)) <= 2e-6


def test_few_distinct_values(walk, noise):
    """Their rounding errors all point one way."""
    for threshold in (-2, 0, 2):
        assert error(walk, np.where(noise > threshold, 0.7, 0.1).astype(np.float32)) <= 2e-6


@pytest.mark.parametrize(("scale", "epsilon"), [(1e25, 1e-5), (1e-25, 0)])
def test_squares_beyond_float32(walk, noise, scale, epsilon):
    assert error(walk, (noise * scale).astype(np.float32), epsilon) <= 2e-6


def test_16_bit_data_whose_squares_overflow(walk, noise):
    assert error(walk, (noise * 5000 + 30_000).astype(np.float16)) <= 2e-6


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_nan_stays_in_its_own_set(walk, noise, bad):
    x = noise.astype(np.float32)
    clean = WALKS[walk](x)
    x[4, -1] = x[9, 0] = bad
    got = WALKS[walk](x)
    assert np.isnan(got[[4, 9]]).all()
    np.testing.assert_array_equal(np.delete(got, [4, 9], 0), np.delete(clean, [4, 9], 0))


@pytest.fixture(scope="module")
def huge():
    x = np.random.default_rng(0).standard_normal((2, 1 << 24), np.float32)
    x[1] += 1e4
    return x, reference.norm("LayerNorm", {"X": x})["Y"].astype(np.float32)


def test_sets_of_16_million(walk, huge):
    x, want = huge
    assert np.abs(WALKS[walk](x) - want).max() <= 2e-6 * want.max()


def test_batch_norm_keeps_the_digits_of_a_float64_mean(isa):
    x = (np.random.default_rng(0).standard_normal((4, 3, 50)) + 1e4).astype(np.float32)
    inputs = {"X": x, "scale": np.ones(3), "bias": np.zeros(3), "mean": np.full(3, 1e4 + 1 / 3), "var": np.ones(3)}
    assert reference.error(ortnorm.batch_norm(*inputs.values()), reference.norm("BatchNorm", inputs)["Y"]) <= 2e-6


@pytest.mark.slow
@pytest.mark.parametrize("walk", ["layer", "group", "channels last", "pow"])
def test_a_tensor_past_2_to_the_31(walk):
    period = np.random.default_rng(0).standard_normal(4096).astype(np.float16)
    x = np.tile(period, (1 << 19) + 64).reshape(-1, 4096)
    want = reference.norm("LayerNorm", {"X": period})["Y"]
    if walk == "layer":
        ortnorm.layer_norm(x, out=x)
    elif walk == "pow":
        ortnorm.pow(x, 2, out=x)
        want = period.astype(np.float64) ** 2
    else:
        ortnorm.group_norm(x[None], 1, channels_last=walk != "group", out=x[None])
    assert reference.error(x[0], want) <= 2e-6
    assert all((x[row : row + 4096].view(np.uint16) == x[0].view(np.uint16)).all() for row in range(0, len(x), 4096))
