import numpy as np
import pytest
from ml_dtypes import finfo

from reference import FLOATS

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]


def power(device, base, exponent):
    return device.run("Pow", {"X": base, "Y": exponent}, outputs=["Z"])["Z"]


@np.errstate(all="ignore")
def check(got, base, exponent):
    # An exponent array, because NumPy turns a scalar 0.5 into a square root.
    pair = [np.ascontiguousarray(x, np.float64) for x in np.broadcast_arrays(base, exponent)]
    want = np.power(*pair).astype(base.dtype).astype(np.float64)
    assert got.dtype == base.dtype
    got = got.astype(np.float64)
    # CUDA documents powf to 4 units in the last place, and pow to 2.
    np.testing.assert_allclose(got, want, rtol=float(finfo(base.dtype).eps) * (1 if base.itemsize == 2 else 4))
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("exponent", [2, 3, 0.5, -0.5, -1, 0, 1.7, -3, np.inf, np.nan])
def test_one_exponent_on_special_and_ordinary_values(device, exponent, dtype):
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, -2.5]
    base = np.concatenate([special, np.linspace(0.1, 9, 2500), special[:7]]).astype(dtype)
    exponent = np.array(exponent, np.float32)
    check(power(device, base, exponent), base, exponent)
    check(power(device, device.put_unaligned(base), exponent), base, exponent)


@pytest.mark.parametrize("exponent_type", FLOATS + INTEGERS, ids=str)
def test_every_pair_of_types_broadcasts(device, exponent_type):
    for exponent in np.arange(8).reshape(2, 1, 4).astype(exponent_type), np.array([3], exponent_type):
        whole = np.arange(-4, 5).reshape(9, 1)
        for dtype in FLOATS:
            base = (whole / 2).astype(dtype)
            check(power(device, base, exponent), base, exponent)
        for dtype in np.int32, np.int64:
            np.testing.assert_array_equal(power(device, whole.astype(dtype), exponent), whole ** exponent.astype(int))


def test_integer_powers_are_exact(device):
    got = power(device, np.array([3, -1, 2, 0]), np.array([39, -3, -1, -1]))
    assert got.tolist() == [3**39, -1, 0, 0]


def test_empty(device):
    assert power(device, np.ones((0, 3), np.float32), np.ones(3, np.int8)).shape == (0, 3)
