"""The kernel and `lower` accept and refuse the same attributes, and read them alike."""

import numpy as np
import onnx
import pytest

import ortnorm
from ortnorm._ops import ACTIVATIONS, DOMAIN, OPS
from ortnorm.lowering.ops._families import _FAMILIES
from support.fusion import assert_close, session

VALUES = [0, 1, 2, -1, 10, 0.5, -0.5, float("nan"), float("inf"), "", "swish", "LeakyRelu", "tanh", "wrap"]
VALUES += ["sibling", "first_half", "fast"]
VALUES += [[1], [2], [0], [-1], [1, 1], [0.5], np.ones(1, "f")]
RNG = np.random.default_rng(0)
ARRAYS = {"X": RNG.normal(size=(2, 4, 4)), "more": RNG.normal(size=(2, 4, 4)), "W": RNG.normal(size=(4, 4, 2))}


def model_of(op, attributes):
    schema = OPS[op]
    vector = np.ones(8 if "more" in schema.inputs else 4)
    arrays = ARRAYS | {"W": ARRAYS["X"][0]} if schema.family == "matmul" else ARRAYS
    feeds = {name: arrays.get(name, vector).astype("f") for name in schema.inputs if name in schema.required}
    inputs = [name if name in feeds else "" for name in schema.inputs]
    if "num_groups" in schema.attributes:
        attributes = {"num_groups": 2, **attributes}
    node = onnx.helper.make_node(op, inputs, ["y"], domain=DOMAIN, **attributes)
    infos = [onnx.helper.make_tensor_value_info(name, 1, array.shape) for name, array in feeds.items()]
    graph = onnx.helper.make_graph([node], "graph", infos, [onnx.helper.make_tensor_value_info("y", 1, None)])
    imports = [onnx.helper.make_opsetid("", 18), onnx.helper.make_opsetid(DOMAIN, 1)]
    return onnx.helper.make_model(graph, opset_imports=imports, ir_version=8), feeds


def by_kernel(model, feeds):
    try:
        return session(model, plugin=True).run(None, feeds)
    except Exception as error:  # onnxruntime's errors have no base class of their own.
        assert type(error).__module__.startswith("onnxruntime")  # noqa: PT017
        return None


def by_lowering(model):
    try:
        return ortnorm.lower(model).model
    except ValueError:
        return None


@pytest.mark.parametrize(
    ("op", "name"),
    [
        (op, name)
        for op in ("LayerNorm", "ConcatBatchNorm", "GroupNormConv", "RMSNormMatMul")
        for name in OPS[op].attributes
    ],
)
def test_both_take_or_both_refuse(op, name):
    taken = 0
    for value in VALUES:
        if isinstance(value, int) and (name, value) in [("num_groups", 10), ("group", 2), ("group", 10)]:
            continue  # Whether groups divide the channels depends on the data.
        given = onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        model, feeds = model_of(op, {name: given})
        want, lowered = by_kernel(model, feeds), by_lowering(model)
        assert (want is None) == (lowered is None), value
        if lowered is not None:
            assert_close(session(lowered).run(None, feeds), want, 1e-5)
            taken += 1
    assert 0 < taken < len(VALUES)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_lowers_to_what_the_kernel_computes(activation):
    model, feeds = model_of("RMSNorm", {"activation": activation, "alpha": 0.2})
    assert_close(session(by_lowering(model)).run(None, feeds), by_kernel(model, feeds), 1e-5)


def test_every_op_has_a_decomposition():
    assert _FAMILIES.keys() == OPS.keys()
