"""Rows that are handled many at a time, and bfloat16 rounded two vectors at a time."""

import numpy as np
import pytest

import ortnorm
import reference
from reference import BFLOAT16, FLOATS


def _within_bound(got, want):
    return reference.error(got, want) <= 2e-6 + reference.rounding(got.dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("weights_per_row", [False, True])
def test_every_narrow_width(isa, dtype, weights_per_row):
    rng = np.random.default_rng(0)
    for width in range(2, 19):
        x = rng.normal(3, 2, (601, width)).astype(dtype)
        scale, bias = rng.uniform(0.5, 1.5, (2, *x.shape[1 - weights_per_row :])).astype(dtype)
        want = reference.norm("LayerNorm", {"X": x, "scale": scale, "bias": bias})["Y"]
        assert _within_bound(ortnorm.layer_norm(x, scale, bias), want), width
        want = reference.norm("RMSNorm", {"X": x, "scale": scale})["Y"]
        assert _within_bound(ortnorm.rms_norm(x, scale), want), width


@pytest.mark.parametrize("width", [2, 3, 5, 8, 15, 49])
@pytest.mark.parametrize("activation", ["none", "silu"])
def test_a_row_has_the_same_bits_among_any_neighbours(isa, width, activation):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((70, width)) + rng.choice([0, 1e4], (70, 1))).astype(np.float32)
    x[9, 0], x[20], x[41] = np.nan, 0.1, 1e30 * x[41]
    scale = rng.uniform(0.5, 1.5, width).astype(np.float32)
    alone = np.concatenate([ortnorm.layer_norm(row[None], scale, scale, activation=activation) for row in x])
    np.testing.assert_array_equal(ortnorm.layer_norm(x, scale, scale, activation=activation), alone)


@np.errstate(invalid="ignore")
@pytest.mark.parametrize("among", [None, 1e-39, np.nan])
def test_bfloat16_results_round_to_even(isa, among):
    """A subnormal or a NaN sends its whole vector another way."""
    upper = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    exact = (upper | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).view(np.float32).ravel()
    if among is not None:
        exact = np.insert(exact, np.arange(0, exact.size, 13), among)
    got = ortnorm.layer_norm(np.zeros(exact.size, BFLOAT16), np.ones_like(exact), exact)
    assert got.dtype == BFLOAT16
    np.testing.assert_array_equal(got.astype(np.float32), exact.astype(BFLOAT16).astype(np.float32))
