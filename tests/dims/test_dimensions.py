"""The public API, rule by rule."""

import numpy as np
import pytest

from ortnorm import dims
from ortnorm._errors import ModelError
from support.fusion import parse


def analyze(inputs, nodes, outputs="float[] y", **constants):
    return dims.analyze(parse(f"({inputs}) => ({outputs}) {{ {nodes} }}", 18, **constants))


@pytest.mark.parametrize(
    ("inputs", "nodes", "constants", "shape"),
    [
        ("float[B,1,8] x, float[T,1] z", "y = Add(x, z)", {}, ("B", "T", 8)),
        ("float[B,T] x, float[B,5] z", "y = Mul(x, z)", {}, ("B", 5)),
        ("float[B,3] x, float[B,4] z", "y = Concat<axis=-1>(x, z)", {}, ("B", 7)),
        ("float[B,T,8] x", "y = MatMul(x, w)", {"w": (8, 3)}, ("B", "T", 3)),
        ("float[B,T,8] x", "y = MatMul(x, w)", {"w": (8,)}, ("B", "T")),
        ("float[8,B] x", "y = Gemm<transA=1, transB=1>(x, w)", {"w": (3, 8)}, ("B", 3)),
        ("float[B,2,H,9] x", "y = Conv<pads=[1,0,1,0], strides=[1,2]>(x, w)", {"w": (5, 2, 3, 3)}, ("B", 5, "H", 4)),
        ("float[B,T,8] x", "y = Transpose<perm=[1,2,0]>(x)", {}, ("T", 8, "B")),
        ("float[B,T,8] x", "y = Reshape(x, s)", {"s": [0, -1, 2, 4]}, ("B", "T", 2, 4)),
        ("float[B,T] x, float[1,1] z", "s = Shape(x)  y = Expand(z, s)", {}, ("B", "T")),
        ("float[B,T,8] x", "s = Shape<start=1, end=-1>(x)  y = ConstantOfShape(s)", {}, ("T",)),
        ("float[B,T,8] x", "y, z = Split<axis=2, num_outputs=2>(x)", {}, ("B", "T", 4)),
        ("float[B,T,8] x", "y = Slice(x, a, b, c)", {"a": [0, -3], "b": [2**63 - 1, 99], "c": [1, 2]}, ("B", "T", 3)),
        ("float[B,3,5,8] x", "y = Resize(x, , s)", {"s": np.float32([1, 1, 2, 0.5])}, ("B", 3, 10, 4)),
        ("float[B,3,5,8] x", "y = Resize<axes=[-1]>(x, , , s)", {"s": [7]}, ("B", 3, 5, 7)),
        ("float[B,3,H] x, float[B,3,W] z", "s = Shape(z)  y = Resize(x, , , s)", {}, ("B", 3, "W")),
        ("float[B,3,8] x", "y = MaxPool<kernel_shape=[3], strides=[2], ceil_mode=1>(x)", {}, ("B", 3, 4)),
        ("float[B,3,8] x", "y = ConvTranspose<strides=[2]>(x, w)", {"w": (3, 5, 2)}, ("B", 5, 16)),
        ("float[B,8,2,3] x", "y = DepthToSpace<blocksize=2>(x)", {}, ("B", 2, 4, 6)),
        ("float[B,T,8] x", 'y = Einsum<equation="...c,dc">(x, w)', {"w": (3, 8)}, ("B", "T", 3)),
        ("float[B,T,8] x", 'y = Einsum<equation="btc->tb">(x)', {}, ("T", "B")),
        (
            "float[B,T,8] x",
            """s = Shape(x)  b = Gather(s, zero)  t = Slice(s, one, two)  rows = Mul(b, t)  again = Div(rows, t)
               target = Concat<axis=0>(t, again, rest)  y = Reshape(x, target)""",
            {"zero": [0], "one": [1], "two": [2], "rest": [-1]},
            ("T", "B", 8),
        ),
    ],
)
def test_shape(inputs, nodes, constants, shape):
    assert analyze(inputs, nodes, **constants).shape("y") == shape


def test_products_commute_and_sums_too():
    nodes = """t = Transpose(x)  a = Flatten<axis=2>(x)  b = Flatten<axis=2>(t)
        c = Concat<axis=0>(p, q)  y = Concat<axis=0>(q, p)"""
    found = analyze("float[H,W] x, float[H] p, float[W] q", nodes)
    assert found.same_shape("a", "b")
    assert found.same_shape("c", "y")
    assert not found.same_dim("a", 0, "y", 0)


def test_equal_sizes_stay_equal_when_resized_alike():
    nodes = "t = Relu(x)  y = Resize(x, , s)  z = Resize(t, , s)"
    assert analyze("float[B,3,H] x", nodes, s=np.float32([1, 1, 0.7])).same_shape("y", "z")


@pytest.mark.parametrize("size", ["?", "None", "unk"])
def test_unknown_sizes_are_not_equal(size):
    found = analyze(f"float[{size},{size}] x", "y = Relu(x)")
    assert found.same_dim("x", 0, "y", 0)
    assert not found.same_dim("x", 0, "y", 1)


def test_broadcast_of_two_unknowns_equals_neither():
    found = analyze("float[B] x, float[T] z", "a = Add(x, z)  y = Mul(a, x)")
    assert not found.same_shape("a", "x")
    assert not found.same_shape("a", "z")
    assert found.same_shape("a", "y")


def test_concat_and_matmul_prove_their_inputs_equal():
    found = analyze("float[B,H] x, float[T,H] z, float[W,3] w", "a = Concat<axis=1>(x, z)  y = MatMul(x, w)")
    assert found.same_dim("x", 0, "z", 0)
    assert found.same_dim("x", -1, "w", 0)


def test_branch_that_may_not_run_proves_nothing_outside():
    nodes = """y = If(c) <then_branch = a () => (float[] j) { j = Concat<axis=1>(x, z) },
                          else_branch = b () => (float[] k) { k = Identity(x) }>"""
    found = analyze("float[B,2] x, float[T,2] z, bool c", nodes)
    assert not found.same_dim("x", 0, "z", 0)
    assert found.same_dim("x", 0, "y", 0)
    assert not found.same_dim("x", 1, "y", 1)


def test_unknown_rank_switches_off_nothing_else():
    found = analyze("float[] u, float[B,4] x", "a = Add(u, x)  s = Shape(x)  b = Reshape(a, s)  y = Relu(b)")
    assert found.shape("a") is None
    assert not found.same_shape("a", "u")
    assert found.same_shape("y", "x")


def test_output_names_count_and_value_info_does_not():
    model = parse("(float[B] x) => (float[B] y, float[] z) <float[B] h> { y = local.f(x)  h = local.g(x)  z = Neg(h) }")
    found = dims.analyze(model)
    assert found.same_shape("x", "y")
    assert not found.same_shape("x", "z")


def test_overridable_initializer_is_no_constant():
    assert analyze("float[6] x, int64[2] s", "y = Reshape(x, s)", s=[2, 3]).shape("y") == ("y[0]", "y[1]")


def test_classes_list_the_dynamic_axes():
    found = analyze("float[B,T,2] x", "y = Flatten(x)")
    assert found.classes() == {"B": [("x", 0), ("y", 0)], "T": [("x", 1)], "y[1]": [("y", 1)]}


def test_every_kind_of_source(tmp_path):
    model = parse("(float[B] x) => (float[] y) { y = Neg(x) }")
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    assert {dims.analyze(source).shape("y") for source in (model, path, str(path), path.read_bytes())} == {("B",)}


def test_wrong_name_or_axis():
    found = analyze("float[B] x", "y = Neg(x)")
    with pytest.raises(ModelError, match="no tensor named 'z'"):
        found.shape("z")
    with pytest.raises(ModelError, match="has no axis 1"):
        found.same_dim("x", 1, "y", 0)
