"""Models that onnxruntime runs although their declared shapes mislead, or their sizes are degenerate."""

import numpy as np
import pytest

import ortnorm
from support.fusion import STANDARDIZE, assert_close, check, parse, random_feeds, session

GROUPS = "g = Reshape(x, split)  i = InstanceNormalization(g, one, zero)  shape = Shape(z)  n = Reshape(i, shape)"
WEIGHTS = {"split": [0, 2, -1], "one": np.ones(2, "f"), "zero": np.zeros(2, "f"), "w": (4, 1, 1)}
INSTANCES = STANDARDIZE.replace("[-1]", "[2, 3]")


def check_every_way(model, tolerance=1e-5, **given):
    """With the plugin, by function bodies, and lowered."""
    result, feeds = check(model, tolerance, **given), random_feeds(model, **given)
    want = session(model, optimize=False).run(None, feeds)
    assert_close(session(ortnorm.lower(result.model).model).run(None, feeds), want, tolerance)
    return result


@pytest.mark.parametrize("opset", [11, 17, 21])
@pytest.mark.parametrize("epilogue", ["y = Identity(n)", "y = Mul(n, w)", "r = Relu(n)  y = Neg(r)"])
@pytest.mark.parametrize("more", ["", ", float[1,4,2,2] x"], ids=["result", "data too"])
def test_stale_output_shapes(opset, epilogue, more):
    model = parse(
        f"(float[N,4,H,W] z) => (float[1,4,2,2] y{more}) {{ x = Neg(z) {GROUPS} {epilogue} }}", opset, **WEIGHTS
    )
    assert "GroupNorm" in check_every_way(model, z=(2, 4, 3, 5)).ops


@pytest.mark.parametrize(
    ("inputs", "norm", "shapes"),
    [
        ("float[B,T,8] x, float[B,1,8] m", STANDARDIZE, [(2, 3, 8), (2, 1, 8)]),
        ("float[B,4,H,W] x, float[B,4,1,1] m", INSTANCES, [(2, 4, 3, 3), (2, 4, 1, 1)]),
        ("float[B,D] x, float[D] m", STANDARDIZE, [(3, 8), (8,)]),
        ("float[B,C,H,W] x, float[C,1,1] m", INSTANCES, [(3, 4, 3, 3), (4, 1, 1)]),
    ],
    ids=["layer batch", "instance batch", "width", "channels"],
)
@pytest.mark.parametrize("lying", [0, 1], ids=["data", "modulation"])
def test_one_of_two_axes_of_one_name_is_1(inputs, norm, shapes, lying):
    given = [list(shape) for shape in shapes]
    given[lying][0 if lying else len(shapes[0]) - len(shapes[1])] = 1
    model = parse(f"({inputs}) => (float[] y) {{ {norm}  y = Mul(n, m) }}")
    assert len(check_every_way(model, x=tuple(given[0]), m=tuple(given[1])).ops) == 1


def test_a_widened_result_does_not_take_the_buffer_of_its_data():
    nodes = "x = Neg(z)  n = LayerNormalization(x, s)  p = Mul(n, m)  y = ReduceSum(p, last)"
    model = parse(f"(float[B,T,8] z, float[B,1,8] m) => (float[] y) {{ {nodes} }}", s=(8,), last=[-1])
    feeds = random_feeds(model, z=(1, 3, 8), m=(2, 1, 8))
    want = [np.concatenate([session(model).run(None, feeds | {"m": m[None]})[0] for m in feeds["m"]])]
    assert_close(ortnorm.InferenceSession(model).run(None, feeds), want, 1e-5)


@pytest.mark.parametrize("norm", [STANDARDIZE, STANDARDIZE.replace("Sub(x, mean)", "Identity(x)")])
def test_a_dynamic_axis_of_1_against_a_wider_scale(norm):
    text = f"(float[B,D] z) => (float[] y) {{ x = Neg(z) {norm}  p = Mul(n, s)  q = Add(p, s)  y = Neg(q) }}"
    assert check_every_way(parse(text, s=(8,)), z=(3, 1)).report.fused


@pytest.mark.parametrize("parts", ["x, z", "z, x"])
@pytest.mark.parametrize("declared", ["2,2,3", "A,B,C"])
@pytest.mark.parametrize("reader", ["BatchNormalization(c, s, s, s, s)", "InstanceNormalization(c, s, s)"])
def test_a_part_of_a_concat_that_turns_out_empty(parts, declared, reader):
    nodes = f"e = Neg(part)  z = Neg(e)  c = Concat<axis=1>({parts})  n = {reader}  y = Neg(n)"
    model = parse(f"(float[{declared}] x, float[P,Q,R] part) => (float[] y) {{ {nodes} }}", s=(2,))
    assert check_every_way(model, x=(2, 2, 3), part=(0, 0, 0)).report.fused
