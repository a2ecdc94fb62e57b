"""Our Shape, and what onnxruntime is told of our outputs' shapes."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from ortnorm._ops import DOMAIN
from reference import BFLOAT16, FLOATS
from support.nodes import RUNTIME, load, make_model, run, run_op

recent = pytest.mark.skipif(RUNTIME < (1, 28), reason="needs onnxruntime 1.28")


@pytest.mark.parametrize("shape", [(), (5,), (2, 0, 4, 3)])
def test_shape_slices_as_python_does(shape):
    for start in (None, 0, 1, -1, 7, -(2**63)):
        for end in (None, 0, 2, -1, -7, 2**63 - 1):
            got = run_op("Shape", {"data": np.zeros(shape, np.float32)}, ["shape"], start=start, end=end)["shape"]
            assert got.dtype == np.int64
            assert got.tolist() == list(shape[start:end])


@pytest.mark.parametrize("dtype", [*FLOATS, bool, np.uint8, np.int16, np.uint32, np.int64], ids=str)
def test_shape_of_numbers(dtype):
    assert run_op("Shape", {"data": np.zeros((2, 3), dtype)}, ["shape"], start=1)["shape"].tolist() == [3]


@pytest.mark.parametrize(
    "name",
    [
        "STRING",
        "FLOAT8E4M3FN",
        "FLOAT8E5M2",
        *(pytest.param(name, marks=recent) for name in ("INT4", "UINT4", "FLOAT4E2M1")),
    ],
)
def test_shape_of_other_types(name):
    data = helper.make_tensor("data", getattr(TensorProto, name), [2, 3], [b"a"] * 6 if name == "STRING" else [1] * 6)
    model = make_model([helper.make_node("Shape", ["data"], ["y"], domain=DOMAIN)], {}, ["y"], initializers=[data])
    assert load(model).run(None, {})[0].tolist() == [2, 3]


@pytest.mark.parametrize("declared", [None, [None] * 3, ["n", 4, None], ["n", "c", "w"], [2, 4, 3]])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "want"),
    [
        ("GroupNorm", ["x"], {"num_groups": 2}, [2, 4, 3]),
        ("LayerNorm", ["x", "", "", "wide"], {}, [5, 2, 4, 3]),
        ("ConcatGroupNorm", ["x", *[""] * 6, "x"], {"num_groups": 2}, [2, 8, 3]),
        ("Pow", ["x", "wide"], {}, [5, 2, 4, 3]),
        ("Shape", ["x"], {"start": 1}, [2]),
    ],
)
def test_a_later_shape_is_right(declared, op, inputs, attributes, want):
    nodes = [helper.make_node(op, inputs, ["y"], domain=DOMAIN, **attributes), helper.make_node("Shape", ["y"], ["z"])]
    for wide in (None, [None, 1, 1, 1]):
        session = load(make_model(nodes, {"x": (np.float32, declared), "wide": (np.float32, wide)}, ["z"]))
        feeds = {"x": np.ones((2, 4, 3), np.float32), "wide": np.ones((5, 1, 1, 1), np.float32)}
        assert run(session, feeds)[0].tolist() == want


@recent
@pytest.mark.parametrize(("domain", "op"), [(DOMAIN, "LayerNorm"), ("", "LayerNormalization")])
def test_shapes_and_the_stash_type_are_inferred(domain, op):
    node = helper.make_node(op, ["x", "scale"], ["y", "mean"], domain=domain, axis=1, stash_type=TensorProto.BFLOAT16)
    model = make_model([node], {"x": (np.float16, ["n", 3, 4]), "scale": (np.float16, [3, 4])}, ["y", "mean"])
    session = load(model, standard_ops=True)
    assert [output.shape for output in session.get_outputs()] == [["n", 3, 4], ["n", 1, 1]]
    _, mean = run(session, {"x": np.full((2, 3, 4), 1.5, np.float16), "scale": np.ones((3, 4), np.float16)})
    np.testing.assert_array_equal(mean, np.full((2, 1, 1), 1.5, BFLOAT16), strict=True)


def test_running_in_place_spares_a_value_that_is_used_again():
    nodes = [
        helper.make_node("Neg", ["x"], ["a"]),
        helper.make_node("RMSNorm", ["a"], ["b"], domain=DOMAIN, epsilon=0.0),
        helper.make_node("RMSNorm", ["b"], ["c"], domain=DOMAIN, epsilon=0.0),
        helper.make_node("Add", ["a", "c"], ["y"]),
    ]
    session = load(make_model(nodes, {"x": (np.float32, [2, 40])}, ["y"]))
    np.testing.assert_array_equal(run(session, {"x": np.full((2, 40), -4, np.float32)})[0], 5)
