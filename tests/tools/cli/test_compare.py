import json
import math

import numpy as np
import onnxruntime
import pytest

from ortnorm._cli._compare import Comparison, difference
from ortnorm._cli._terminal import Terminal
from support.tool_models import parse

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


def session(body):
    return onnxruntime.InferenceSession(
        parse(f"g (float[1] x) => (float[1] a, float[1] b) {{ {body} }}").SerializeToString()
    )


def test_a_lost_output_fails_and_the_result_is_strict_json():
    x = np.ones(1, np.float32)
    comparison = Comparison({"a": x}, session("a = Abs(x) b = Abs(x)"), {"x": x}, 1e-4)
    result = json.loads(json.dumps(comparison.to_dict(), allow_nan=False))
    assert [output["ok"] for output in result["outputs"]] == [True, False]
    assert not result["ok"]
    assert result["sensitivity"] < 1e-6


def test_a_model_that_magnifies_rounding_is_pointed_out(capsys):
    x = np.ones(1, np.float32)
    comparison = Comparison({"a": x, "b": x - 1}, session("a = Abs(x) b = Floor(x)"), {"x": x}, 1e-4)
    comparison.show(Terminal(as_json=False), every_output=False)
    assert not comparison.ok
    assert "The original itself moves by 1.0e+00" in capsys.readouterr().out
