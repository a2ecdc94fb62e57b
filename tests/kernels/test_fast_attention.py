"""Attention in fast precision, against float64 and against full precision."""

import numpy as np
import pytest

import reference
from support.attention import oracle, plain_call
from support.nodes import run_directly

BOUND = 1e-3


def attend(inputs, threads=1, precision="fast", **attributes):
    return run_directly("Attention", inputs, threads=threads, precision=precision, **attributes)["Y"]


def check(inputs, **attributes):
    """Whether any of it was rounded."""
    got = attend(inputs, **attributes)
    assert reference.error(got, oracle(inputs, **attributes)) <= BOUND
    assert attend(inputs, 5, **attributes).tobytes() == got.tobytes()
    return got.tobytes() != attend(inputs, precision="full", **attributes).tobytes()


@pytest.mark.parametrize("sizes", [(128, 128, 48, 48), (131, 199, 49, 67), (257, 385, 64, 64), (140, 130, 256, 255)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_it_rounds(isa, sizes, dtype):
    assert check(plain_call((2,), *sizes, dtype)) == (isa != "baseline")


@pytest.mark.parametrize("sizes", [(127, 200, 64, 64), (200, 127, 64, 64), (200, 200, 47, 64), (130, 130, 64, 257)])
def test_other_sizes_stay_in_float32(isa, sizes):
    assert not check(plain_call((), *sizes))


def test_transposed_operands(isa):
    inputs = {name: x.T.copy() for name, x in plain_call((), 150, 201, 50, 70).items()}
    assert check(inputs, **{f"{name}_axes": [1, 0] for name in "qkvy"}) == (isa != "baseline")


@pytest.mark.parametrize("offset", [3, 10, 300])
def test_keys_with_a_large_common_part(isa, offset):
    inputs = plain_call((), 130, 300, 64, 64)
    inputs["K"] += offset
    check(inputs)


def test_what_a_mask_hides_does_not_count(isa):
    inputs = plain_call((), 130, 300, 64, 64) | {"mask": np.float32(np.where(np.arange(300) % 7, 0, -np.inf))}
    inputs["K"][::7], inputs["V"][::7] = 1e9, -1e9
    check(inputs)


@pytest.mark.parametrize("name", ["Q", "K", "V"])
@pytest.mark.parametrize("value", [np.nan, 1e30])
def test_values_out_of_range(isa, name, value):
    inputs = plain_call((2,), 130, 300, 64, 64)
    inputs[name][1, 77, 5] = value
    got, want = attend(inputs), oracle(inputs)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    ordinary = abs(want) < 100
    assert reference.error(got[ordinary], want[ordinary]) <= BOUND


def test_zeros_stay_zeros(isa):
    inputs = plain_call((), 130, 300, 64, 64)
    inputs["V"][:, 9] = 0
    assert not attend(inputs)[:, 9].any()
