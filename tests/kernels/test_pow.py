import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import ortnorm
import reference
from reference import FLOATS
from support.nodes import run_op

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
BASES = [*FLOATS, np.dtype(np.int32), np.dtype(np.int64)]


@pytest.mark.parametrize("base", BASES, ids=str)
def test_every_pair_of_types(base):
    for exponent in FLOATS + INTEGERS:
        x, y = np.arange(-4, 5).astype(base)[:, None], np.arange(5).astype(exponent)
        got = run_op("Pow", {"X": x, "Y": y}, ["Z"])["Z"]
        assert got.dtype == base
        np.testing.assert_array_equal(got.astype(np.float64), np.arange(-4, 5)[:, None] ** np.arange(5))


@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=5, min_side=0, max_side=4))
def test_broadcasting(shapes):
    rng = np.random.default_rng(0)
    x, y = (np.asarray(rng.uniform(0.5, 3, shape)) for shape in shapes.input_shapes)
    got, want = ortnorm.pow(x, y), np.asarray(x**y)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got, want, rtol=1e-15)


def test_tasks_that_start_inside_a_run():
    x, y = np.linspace(1, 2, 7 * 311).reshape(7, 1, 311), np.linspace(-2, 2, 53)[:, None]
    np.testing.assert_allclose(ortnorm.pow(x, y, threads=3), x**y, rtol=1e-15)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("exponent", [1, 2, 3, 4, 0.5, -0.5, -1, -2, 0, 2.5, -3, np.inf, np.nan])
@np.errstate(all="ignore")
def test_scalar_exponents_follow_c(isa, dtype, exponent):
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1]
    x = np.concatenate([special, np.linspace(-9, 9, 100), special]).astype(dtype)
    want = np.power(x.astype(np.float64), np.full(x.shape, exponent, np.float64))
    for count in (3, len(x)):
        got = ortnorm.pow(x[:count], np.float32(exponent))
        rounding = 5e-16 if dtype == np.float64 else 2.4e-7 + reference.rounding(dtype)
        np.testing.assert_allclose(
            got.astype(np.float64), want[:count], rtol=rounding, atol=1e-7 * (dtype == np.float16)
        )
        numbers = ~np.isnan(want[:count])
        np.testing.assert_array_equal(np.signbit(got.astype(np.float64))[numbers], np.signbit(want[:count])[numbers])


@pytest.mark.parametrize("exponent_type", [np.int64, np.uint8, np.float32])
def test_integer_powers_are_exact_and_wrap(exponent_type):
    for bits, base, exponent in itertools.product((32, 64), (3, -7, 2), (19, 22, 39, 63, 200)):
        got = ortnorm.pow(np.array(base, f"int{bits}"), exponent_type(exponent))
        assert int(got) == (base**exponent + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def test_integer_bases_with_negative_or_fractional_exponents():
    bases = np.array([1, -1, 2, -5, 0], np.int64)
    assert ortnorm.pow(bases, -3).tolist() == [1, -1, 0, 0, 0]
    assert ortnorm.pow(bases, np.iinfo(np.int64).min).tolist() == [1, 1, 0, 0, 0]
    assert ortnorm.pow(np.array([10, -10, 2**30], np.int32), 1.5).tolist() == [31, 0, 2**31 - 1]


def test_the_parity_of_a_huge_exponent_counts():
    assert ortnorm.pow(np.float32(-1), np.array([2**64 - 1, 2**64 - 2], np.uint64)).tolist() == [-1, 1]


@pytest.mark.parametrize("exponent_type", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_any_power_of_a_float_is_rounded_once(isa, exponent_type):
    rng = np.random.default_rng(0)
    anywhere = rng.integers(1, 0x7F800000, 50_000, np.uint32).view(np.float32)
    x = np.concatenate([anywhere, (1 + rng.normal(0, 1e-3, 50_001)).astype(np.float32)])
    y = (rng.uniform(-152, 130, x.size) / np.log2(x.astype(np.float64))).astype(exponent_type)
    got, want = ortnorm.pow(x, y), x.astype(np.float64) ** y.astype(np.float64)
    finite = np.isfinite(want.astype(np.float32))
    assert np.isposinf(got[~finite]).all()
    assert (np.abs(got - want) / np.spacing(want.astype(np.float32)))[finite].max() < 0.52


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@np.errstate(all="ignore")
def test_every_pair_of_special_values(isa, dtype):
    sizes = np.array([0, 0.5, 1, 2, 3, 2.0**52 + 1, 2.0**53 + 2, 1e300, 1e-300, np.inf, np.nan])
    y = np.concatenate([sizes, -sizes])
    x = y.astype(dtype)[:, None]
    got = ortnorm.pow(x, y).astype(np.float64)
    want = np.power(*np.broadcast_arrays(x.astype(np.float64), y)).astype(dtype).astype(np.float64)
    np.testing.assert_allclose(got, want, rtol=2 * reference.rounding(dtype) + 1e-7)
    np.testing.assert_array_equal(np.signbit(got)[~np.isnan(want)], np.signbit(want)[~np.isnan(want)])
