"""The general norms and Activation against the oracle."""

import numpy as np
import pytest

import reference
from support.general import GENERAL, check_general, oracle, random_general

L2 = {"statistic": "square", "average": "sum", "epsilon": 0.0}
WALKS = [{}, {"axis": 1, "axis_count": 1}, {"sets": "instance", "channels_last": 1}, {"sets": "batch"}]


@pytest.mark.parametrize("op", GENERAL)
def test_random_calls(device, op):
    for seed in range(60 if op == "GeneralNorm" else 20):
        inputs, outputs, attributes = random_general(op, np.random.default_rng(seed), 20_000 if seed < 3 else 400)
        check_general(op, inputs, device.run(op, inputs, attributes, outputs), attributes, f"seed {seed}")


@pytest.mark.parametrize("walk", WALKS, ids=str)
@pytest.mark.parametrize(("dtype", "power"), [("f4", 126), ("f4", -140), ("f8", 1000), ("f8", -1060)])
def test_an_l2_norm_at_the_ends_of_the_range_and_of_zeros(device, walk, dtype, power):
    plain = np.random.default_rng(0).choice([-3.0, -2.0, 1.0, 2.0], (3, 9, 21))
    attributes = {**L2, **walk, "keep_zero": 1}
    for x in (plain, plain * 0):
        got = device.run("GeneralNorm", {"X": (x * 2.0**power).astype(dtype)}, attributes)["Y"]
        want = oracle("GeneralNorm", {"X": x}, **attributes)["Y"]
        assert reference.error(got, want) <= (1e-12 if dtype == "f8" else 2e-6)
