"""Bad input in a session: an error that names the op, the value and the rule, and a session that still works."""

import numpy as np
import pytest
from onnx import helper

from ortnorm._ops import DOMAIN
from support.nodes import load, make_model, run, run_op


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


X = {"X": ones(2, 6, 4)}
BATCH = {**X, **dict.fromkeys(("scale", "bias", "mean", "var"), ones(6))}


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("GroupNorm", X, {"num_groups": 4}, "X has 6 channels.*num_groups, 4.*must divide"),
        ("GroupNorm", X, {"num_groups": -2}, "num_groups is -2.*positive"),
        ("GroupNorm", X, {"num_groups": 2.0}, "num_groups is 2.*integer"),
        ("GroupNorm", X, {}, "num_groups is missing"),
        ("GroupNorm", X, {"num_groups": 2, "activation": "snail"}, "activation is 'snail'.*silu"),
        ("GroupNorm", X, {"num_groups": 2, "epsilon": -1.0}, "epsilon is -1.*negative"),
        ("GroupNorm", X, {"num_groups": 2, "channels_last": 2}, "channels_last is 2.*0 or 1"),
        ("GroupNorm", {**X, "scale": ones(2)}, {"num_groups": 2}, r"scale has shape \[2\].*\[6\]"),
        ("GroupNorm", {"X": ones(6)}, {"num_groups": 2}, r"X has shape \[6\].*rank must be 2"),
        ("InstanceNorm", {**X, "bias": ones(6, dtype=np.int32)}, {}, "bias has type int32"),
        ("InstanceNorm", {**X, "skip": ones(5)}, {}, r"skip has shape \[5\].*broadcast"),
        ("InstanceNorm", {**X, "mod_scale": ones(4)}, {}, "mod_scale has shape.*batch and channel axes only"),
        ("ConcatGroupNorm", {**X, "more": [ones(2, 6, 5)]}, {"num_groups": 2}, r"a joined input has shape \[2,6,5\]"),
        ("LayerNorm", X, {"axis": 3}, r"axis is 3.*\[-3, 2\]"),
        ("LayerNorm", X, {"stash_type": 7}, "stash_type is 7"),
        ("RMSNorm", {**X, "scale": ones(6)}, {}, r"scale has shape \[6\].*broadcast"),
        ("BatchNorm", {**BATCH, "var": ones(5)}, {}, r"var has shape \[5\]"),
        ("BatchNorm", BATCH, {"outputs": ["Y", "running_mean"]}, "training_mode is 0"),
        ("Pow", {**X, "Y": ones(4, dtype=bool)}, {"outputs": ["Z"]}, "the exponent has type bool"),
    ],
)
def test_message(op, inputs, options, message):
    with pytest.raises(Exception, match=f"{op}: {message}"):
        run_op(op, inputs, **options)


@pytest.mark.skipif(np.__version__ < "2", reason="this NumPy has no array of rank 33")
def test_a_rank_past_the_limit():
    with pytest.raises(Exception, match=r"InstanceNorm: X has rank 33.*at most 32"):
        run_op("InstanceNorm", {"X": ones(*[1] * 33)})


def test_the_session_survives():
    node = helper.make_node("GroupNorm", ["x"], ["y"], domain=DOMAIN, num_groups=4)
    session = load(make_model([node], {"x": (np.float32, None)}, ["y"]))
    with pytest.raises(Exception, match="must divide"):
        run(session, {"x": ones(1, 6, 3)})
    np.testing.assert_array_equal(run(session, {"x": ones(1, 8, 3)})[0], np.zeros((1, 8, 3)))
