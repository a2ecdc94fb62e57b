"""`standard_ops=True`: each op takes all that the built-in did, and more."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import reference
from reference import BFLOAT16, FLOATS
from support.nodes import load, make_model, run, run_node

RNG = np.random.default_rng(0)


def random(*shape, dtype=np.float32):
    return RNG.uniform(0.5, 2, shape).astype(dtype)


def assert_close(got, want):
    assert reference.error(got, want) <= 2e-6


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("opset", "weights"), [(18, 3), (21, 6)])
def test_group_normalization(opset, weights, dtype):
    x, scale, bias = random(2, 6, 5, dtype=dtype), random(weights, dtype=dtype), random(weights, dtype=dtype)
    (got,) = run_node("GroupNormalization", [x, scale, bias], opset=opset, num_groups=3)
    inputs = {"X": x, "scale": np.repeat(scale, 6 // weights), "bias": np.repeat(bias, 6 // weights)}
    assert_close(got, reference.norm("GroupNorm", inputs, num_groups=3)["Y"])


@pytest.mark.parametrize("opset", [7, 21])
def test_instance_normalization(opset):
    inputs = {
        "X": random(2, 6, 5, dtype=np.float64),
        "scale": random(6, dtype=np.float64),
        "bias": random(6, dtype=np.float64),
    }
    (got,) = run_node("InstanceNormalization", list(inputs.values()), opset=opset)
    assert_close(got, reference.norm("InstanceNorm", inputs)["Y"])


@pytest.mark.parametrize("scale_shape", [(3, 4), (4,), (12,), (2, 1, 4)])
def test_layer_normalization(scale_shape):
    x, scale = random(2, 3, 4), random(*scale_shape)
    (got,) = run_node("LayerNormalization", [x, scale], axis=1)
    inputs = {"X": x, "scale": scale.reshape(3, 4) if scale_shape == (12,) else scale}
    assert_close(got, reference.norm("LayerNorm", inputs, axis=1)["Y"])


def test_batch_normalization_with_three_types():
    inputs = {"X": random(2, 3, 4, dtype=BFLOAT16), "scale": random(3), "bias": random(3)}
    inputs.update(mean=random(3, dtype=np.float64), var=random(3, dtype=np.float64))
    (got,) = run_node("BatchNormalization", list(inputs.values()), opset=15)
    assert_close(got, reference.norm("BatchNorm", inputs)["Y"])


@pytest.mark.parametrize(
    ("opset", "weights", "outputs", "attributes"),
    [(7, (3, 4), "y", {"spatial": 0}), (9, (3,), "yabcd", {}), (14, (3,), "yab", {"training_mode": 1})],
)
def test_older_batch_normalization_matches_the_built_in(opset, weights, outputs, attributes):
    feeds = {"x": random(2, 3, 4), **{name: random(*weights) for name in ("scale", "bias", "mean", "var")}}
    node = helper.make_node("BatchNormalization", list(feeds), list(outputs), **attributes)
    model = make_model([node], {name: (np.float32, value.shape) for name, value in feeds.items()}, outputs, opset)
    stock = onnxruntime.InferenceSession(model.SerializeToString())
    for got, want in zip(run(load(model, standard_ops=True), feeds), run(stock, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("last", "skip_form"), list(itertools.product((0, 1), ("full", "ones", "matrix"))))
def test_contrib_group_norms(last, skip_form):
    def per_channel(array):
        return array.reshape((-1, 1, 1, 6) if last else (-1, 6, 1, 1))

    x = random(2, 6, 6, 6, dtype=np.float16)
    scale, bias, skip_bias = random(6), random(6), random(6, dtype=np.float16)
    skip = random(*x.shape, dtype=np.float16) if skip_form == "full" else per_channel(random(2, 6, dtype=np.float16))
    attributes = {"domain": "com.microsoft", "groups": 2, "activation": 1, "channels_last": None if last else 0}
    meaning = {"num_groups": 2, "activation": "silu", "channels_last": last}
    inputs = {"X": x, "scale": scale, "bias": bias}
    assert_close(
        run_node("GroupNorm", [x, scale, bias], **attributes)[0], reference.norm("GroupNorm", inputs, **meaning)["Y"]
    )
    given = skip.reshape(2, 6) if skip_form == "matrix" else skip
    y, total = run_node("SkipGroupNorm", [x, scale, bias, given, skip_bias], ["Y", "S"], **attributes)
    want = reference.norm("GroupNorm", {**inputs, "skip": skip, "skip_bias": per_channel(skip_bias)}, **meaning)
    assert_close(y, want["Y"])
    assert_close(total, want["Sum"])


def test_other_ops_of_both_domains_stay_onnxruntime_s():
    nodes = [helper.make_node("Gelu", ["x"], ["a"], domain="com.microsoft"), helper.make_node("Neg", ["a"], ["y"])]
    x = random(5)
    (got,) = run(load(make_model(nodes, {"x": (np.float32, [5])}, ["y"]), standard_ops=True), {"x": x})
    assert_close(got, -reference.activate(x.astype(np.float64), "gelu"))
