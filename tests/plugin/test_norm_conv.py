"""The norms with a convolution in a session: constant weights, shapes, and the standard Conv as a second oracle."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import reference
from ortnorm._ops import DOMAIN
from support.conv import CONVS, check_conv, conv_calls, conv_slots, oracle, plain_call, run_conv
from support.nodes import RUNTIME, load, make_model, run


def model_of(op, inputs, attributes, outputs=("Y",), constant=False):
    """The model, and its feeds."""
    values = conv_slots(op, inputs)
    names = ["" if value is None else f"input{index}" for index, value in enumerate(values)]
    feeds = {name: value for name, value in zip(names, values, strict=True) if name}
    weights = [numpy_helper.from_array(feeds.pop("input0"), "input0")] if constant else []
    node = helper.make_node(op, names, outputs, domain=DOMAIN, **attributes)
    return make_model([node], {k: (v.dtype, v.shape) for k, v in feeds.items()}, outputs, initializers=weights), feeds


@pytest.mark.parametrize("op", CONVS)
@settings(max_examples=25)
@given(st.data())
def test_random_calls_with_constant_and_fed_weights(op, data):
    inputs, outputs, attributes = data.draw(conv_calls(op))
    direct = run_conv(op, inputs, outputs, **attributes)
    for constant in (True, False):
        model, feeds = model_of(op, inputs, attributes, outputs, constant)
        session = load(model, threads=2)
        results = dict(zip(outputs, run(session, feeds), strict=True))
        check_conv(op, inputs, results, attributes)
        assert results["Y"].tobytes() == direct["Y"].tobytes()
        if RUNTIME >= (1, 24) and all(value.ndim for value in feeds.values()):
            assert tuple(session.get_outputs()[0].shape) == results["Y"].shape


def test_weights_that_a_feed_overrides_are_not_kept():
    inputs, attributes = plain_call("Conv", (1, 4, 9, 9), 4, (3, 3))
    model, feeds = model_of("Conv", inputs, attributes)
    model.graph.initializer.append(numpy_helper.from_array(np.zeros_like(inputs["W"]), "input0"))
    session = load(model)
    for factor in (1, -2):
        inputs["W"] = feeds["input0"] = inputs["W"] * factor
        check_conv("Conv", inputs, {"Y": session.run(None, feeds)[0]}, attributes)


@pytest.mark.parametrize("fed", [None, "scale", "bias", "mean", "var"])
@pytest.mark.parametrize("smallest", [1, 1e-44])
def test_a_batch_norm_keeps_only_maps_that_are_constant(fed, smallest):
    inputs, attributes = plain_call("BatchNormConv", (2, 5, 4, 4), 4, (3, 3))
    attributes["epsilon"] = 0.0
    inputs["var"][1] *= smallest
    model, feeds = model_of("BatchNormConv", inputs, attributes)
    names = {slot: name for slot in inputs for name in feeds if feeds[name] is inputs[slot]}
    for slot in {"scale", "bias", "mean", "var"} - {fed}:
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(names[slot]), names[slot]))
        model.graph.input.remove(next(value for value in model.graph.input if value.name == names[slot]))
    session = load(model)
    for _ in range(2):
        inputs["X"][0] *= -2
        if fed:
            inputs[fed] *= 3
        check_conv("BatchNormConv", inputs, {"Y": session.run(None, feeds)[0]}, attributes)


def test_one_session_serves_many_sizes_at_once():
    calls = [plain_call("InstanceNormConv", (1, 6, size, 30), 5, (3, 3)) for size in (1, 4, 17, 40)]
    model, feeds = model_of("InstanceNormConv", *calls[0], constant=True)
    data = model.graph.input[-1]
    data.type.tensor_type.shape.dim[2].dim_param = "height"
    session = load(model, threads=2)
    if RUNTIME >= (1, 24):
        assert session.get_outputs()[0].shape == [1, 5, "height", 30]

    def serve(call):
        inputs = {**calls[0][0], "X": call[0]["X"]}
        check_conv(
            "InstanceNormConv", inputs, {"Y": session.run(None, {**feeds, data.name: inputs["X"][0]})[0]}, call[1]
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, calls * 5, timeout=120))


def test_it_never_runs_in_place():
    """Its first input, W, has the shape of Y here, and nothing else needs it."""
    inputs, attributes = plain_call("Conv", (16, 16, 3, 3), 16, (3, 3))
    nodes = [
        helper.make_node("Neg", ["minus_w"], ["w"]),
        helper.make_node("Conv", ["w", "b", "", "", "x"], ["y"], domain=DOMAIN, **attributes),
        helper.make_node("Neg", ["y"], ["minus_y"]),
    ]
    feeds = {"minus_w": -inputs["W"], "b": inputs["B"], "x": inputs["X"][0]}
    session = load(make_model(nodes, {k: (v.dtype, v.shape) for k, v in feeds.items()}, ["minus_y"]))
    check_conv("Conv", inputs, {"Y": -run(session, feeds)[0]}, attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"pads": [0, 1, 2, 3], "strides": [2, 1], "dilations": [1, 2]},
        {"pads": [0, 1, 2, 1], "strides": [2, 3], "output_padding": [1, 2], "transposed": 1},
    ],
)
def test_the_oracle_agrees_with_onnxruntime(attributes):
    inputs, attributes = plain_call("Conv", (2, 3, 7, 8), 4, (3, 2), activation="none", **attributes)
    standard = {name: value for name, value in attributes.items() if name not in ("activation", "transposed")}
    node = helper.make_node(
        "ConvTranspose" if "transposed" in attributes else "Conv", ["x", "w", "b"], ["y"], **standard
    )
    feeds = {"x": inputs["X"][0], "w": inputs["W"], "b": inputs["B"]}
    stock = run(load(make_model([node], {k: (v.dtype, v.shape) for k, v in feeds.items()}, ["y"])), feeds)[0]
    assert reference.error(stock, oracle("Conv", inputs, **attributes)["Y"]) <= 1e-6


@pytest.mark.parametrize(
    ("weights", "attributes", "message"),
    [
        ((4, 4), {}, r"W has shape \[4,4\].*3, 4 or 5"),
        ((4, 0, 3, 3), {}, "W has shape.*at least 1"),
        ((4, 4, 3, 3), {"strides": [1, 1, 1]}, "strides is for 3 spatial axes"),
        ((4, 4, 3, 3), {"strides": [1.0, 1.0]}, "strides is empty or of another type"),
        ((4, 4, 3, 3), {"alpha": [1, 2]}, r"alpha is \[1,2\].*number"),
    ],
)
def test_a_bad_node_with_constant_weights_does_not_load(weights, attributes, message):
    inputs = {"W": np.ones(weights, np.float32), "X": [np.ones((1, 4, 5, 5), np.float32)]}
    with pytest.raises(Exception, match=f"Conv: {message}"):
        load(model_of("Conv", inputs, attributes, constant=True)[0])
