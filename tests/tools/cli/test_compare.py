import json
import math

import numpy as np
import pytest

from ortnorm._cli._compare import Comparison, difference
from ortnorm._cli._terminal import Terminal

A = np.array


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        (A([0.5]), A([0.25]), 0.25),
        (A([9.0, 1.0]), A([8.0, 1.0]), 0.125),
        (A([]), A([]), 0),
        (A(1.0), A(1.0), 0),
        (A([np.nan, np.inf, 1.0]), A([np.nan, np.inf, 1.0]), 0),
        (A([np.nan]), A([1.0]), math.inf),
        (A([1.0]), A([np.nan]), math.inf),
        (A([-np.inf]), A([np.inf]), math.inf),
        (A([[1.0]]), A([1.0]), math.inf),
        (A([3**39 + 1]), A([3**39]), math.inf),
        (A(["a"], object), A(["a"], object), 0),
        ([{1: 0.5}], [{1: 0.25}], 0.25),
        ([A([1.0])], [], math.inf),
    ],
)
def test_difference(got, want, error):
    assert difference(got, want).error == error


X = np.ones(1, np.float32)


def test_a_lost_output_fails_and_the_result_is_strict_json():
    comparison = Comparison({"a": X}, {"a": X, "b": X}, 1e-4, lambda: {"a": X, "b": X})
    result = json.loads(json.dumps(comparison.to_dict(), allow_nan=False))
    assert [output["ok"] for output in result["outputs"]] == [True, False]
    assert not result["ok"]
    assert result["sensitivity"] == 0


def test_a_model_that_magnifies_rounding_is_pointed_out(capsys):
    comparison = Comparison({"a": X - 1}, {"a": X}, 1e-4, lambda: {"a": X - 1})
    comparison.show(Terminal(as_json=False), every_output=False)
    assert not comparison.ok
    assert "The original itself moves by 1.0e+00" in capsys.readouterr().out


@pytest.mark.parametrize(("error", "ok"), [(0.2, True), (0.4, False)])
def test_a_quantized_model_is_judged_by_what_a_last_bit_does(error, ok):
    assert Comparison({"a": X + error}, {"a": X}, 5e-2, lambda: {"a": X + 0.1}, is_quantized=True).ok == ok
