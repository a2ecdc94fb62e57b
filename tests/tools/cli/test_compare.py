import json
import math

import numpy as np
import pytest

from ortnorm._cli._compare import Comparison, difference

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


def test_a_lost_output_fails_and_the_result_is_strict_json():
    comparison = Comparison({}, {"a": A([1.0])}, {"a": A([1.0]), "b": A([1.0])}, 1e-4)
    result = json.loads(json.dumps(comparison.to_dict(), allow_nan=False))
    assert [output["ok"] for output in result["outputs"]] == [True, False]
    assert not result["ok"]
