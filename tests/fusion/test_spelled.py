"""Spellings that the random ones do not reach, and the reasons given for look-alikes."""

import numpy as np
import pytest

from support.fusion import STANDARDIZE, check, parse, rewrite

IO = "(float[B,T,8] x) => (float[B,T,8] y)"


@pytest.mark.parametrize(
    "shift",
    [
        "mk = Mul(mean, k)  shift = Sub(b, mk)",
        "minus = Neg(mean)  mk = Mul(minus, k)  shift = Add(mk, b)",
    ],
)
def test_tensorflow_centres_last(shift):
    body = STANDARDIZE.replace("n = Div(d, std)", "inverse = Reciprocal(std)")
    model = parse(f"{IO} {{ {body} k = Mul(inverse, w)  xk = Mul(x, k)  {shift}  y = Add(xk, shift) }}", w=(8,), b=(8,))
    assert check(model).ops == ["LayerNorm"]


def test_statistics_taken_on_a_flat_view():
    text = """(float[B,4,H,W] x) => (float[B,4,H,W] y) {
        flat = Reshape(x, rows)  m = ReduceMean<axes=[2]>(flat)  dflat = Sub(flat, m)
        v = ReduceSumSquare<axes=[2], keepdims=0>(dflat)
        shape = Shape<start=2>(flat)  count = Cast<to=1>(shape)  var = Div(v, count)
        shifted = Add(var, eps)  root = Sqrt(shifted)  std = Unsqueeze(root, last)
        mean = Reshape(m, column)  d = Sub(x, mean)  y = Div(d, std) }"""
    assert check(parse(text, rows=[0, 0, -1], last=[2, 3], column=[0, 0, 1, 1])).ops == ["InstanceNorm"]


def test_group_statistics_repeated_to_channels():
    text = """(float[B,H,8] x) => (float[B,H,8] y) {
        g = Reshape(x, split)  m = ReduceMean<axes=[1,3]>(g)  dg = Sub(g, m)  sq = Mul(dg, dg)
        v = ReduceMean<axes=[1,3]>(sq)
        m4 = Expand(m, four)  mean = Reshape(m4, joined)  v4 = Expand(v, four)  var = Reshape(v4, joined)
        shifted = Add(var, eps)  std = Sqrt(shifted)  d = Sub(x, mean)  y = Div(d, std) }"""
    constants = {"split": [0, 0, 2, 4], "four": [4], "joined": [0, 1, 8]}
    result = check(parse(text, **constants))
    assert (result.ops, result.attributes["num_groups"]) == (["GroupNorm"], 2)

    tiled = text.replace("m4 = Expand(m, four)", "row = Reshape(m, pair)  m4 = Expand(row, tall)")
    assert not check(parse(tiled, **constants, pair=[0, 1, 1, 2], tall=[4, 1])).report.fused


def test_constants_expanded_to_the_shape_of_their_partner():
    text = f"""{IO} {{ full = Shape(x)  twos = Expand(two, full)  square = Pow(x, twos)
        m = ReduceMean<axes=[-1]>(square)  small = Shape(m)  epsilons = Expand(eps, small)  shifted = Add(m, epsilons)
        rms = Sqrt(shifted)  ones = ConstantOfShape<value=float[1]{{1}}>(small)  inverse = Div(ones, rms)
        spread = Expand(inverse, full)  n = Mul(x, spread)  ws = Expand(w, full)  y = Mul(n, ws) }}"""
    assert check(parse(text, two=2.0, w=(8,))).ops == ["RMSNorm"]


def test_keras_layer_norm_by_way_of_batch_normalization():
    text = f"""{IO} {{ rows = Reshape(x, nchw)  shape = Shape(rows)  count = Gather(shape, second)
        ones = Expand(one, count)  zeros = Expand(zero, count)
        kept = ReduceMean<axes=[0,2,3]>(rows)  mean = Squeeze(kept, others)  d = Sub(rows, kept)
        total = ReduceSumSquare<axes=[0,2,3], keepdims=0>(d)
        sizes = Gather(shape, others)  n = ReduceProd<keepdims=0>(sizes)  f = Cast<to=1>(n)  var = Div(total, f)
        normed = BatchNormalization<epsilon=0.001>(rows, ones, zeros, mean, var)
        full = Shape(x)  back = Reshape(normed, full)  y = Mul(back, w) }}"""
    model = parse(text, nchw=[1, -1, 8, 1], second=[1], others=[0, 2, 3], one=1.0, zero=0.0, w=(8,))
    assert check(model).ops == ["LayerNorm"]


def test_batch_statistics_become_a_training_batch_norm():
    body = STANDARDIZE.replace("[-1]", "[0,2]")
    result = check(parse(f"(float[B,4,T] x) => (float[B,4,T] y) {{ {body} y = Mul(n, w) }}", w=(4, 1)))
    assert (result.ops, result.attributes["training_mode"]) == (["BatchNorm"], 1)


@pytest.mark.parametrize(("shape", "dims"), [("B,4,H,W", (4, 1, 1)), ("B,H,W,4", (4,))])
def test_stored_statistics_become_a_batch_norm(shape, dims):
    text = f"""(float[{shape}] x) => (float[{shape}] y) {{
        d = Sub(x, m)  shifted = Add(v, eps)  std = Sqrt(shifted)  n = Div(d, std)  s = Mul(n, w)  y = Relu(s) }}"""
    assert check(parse(text, m=dims, v=dims, w=dims)).ops == ["BatchNorm"]


def test_unknown_rank_fuses_with_axes_from_the_end():
    model = parse(f"(float[] x) => (float[] y) {{ {STANDARDIZE} s = Mul(n, w)  y = Relu(s) }}", w=(8,))
    for shape in ((8,), (2, 3, 8)):
        assert check(model, x=shape).ops == ["LayerNorm"]


def test_unknown_rank_keeps_a_scale_that_may_raise_it():
    model = parse(f"(float[] x) => (float[] y) {{ {STANDARDIZE} y = Mul(n, w) }}", w=(1, 1, 8))
    assert check(model, x=(8,)).ops == ["LayerNorm", "Mul"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("Mul(d, d)", "Abs(d)", "not a mean of squares"),
        ("Add(var, eps)", "Min(var, two)", "pass through Min"),
        ("Add(var, eps)", "Sub(var, eps)", "subtracted"),
        ("Add(var, eps)", "Mul(var, two)", "weighted by 2"),
        ("shifted = Add(var, eps)", "m = Max(var, two)  shifted = Add(m, eps)", "after a clamp under the root"),
        ("std = Sqrt(shifted)", "r = Sqrt(shifted)  a = Add(r, eps)  std = Max(a, two)", "clamped after"),
        ("Div(d, std)", "Mul(d, std)", "multiplied by its deviation"),
        ("ReduceMean<axes=[-1]>(square)", "ReduceMean<axes=[1]>(square)", None),
    ],
)
def test_look_alike_is_explained(old, new, reason):
    body = STANDARDIZE.replace(old, new)
    result = check(
        parse(f"{IO} {{ {body} y = Identity(n) }}", two=2.0),
        x=np.random.default_rng(0).normal(size=(2, 5, 8)).astype("f"),
    )
    if reason is None:  # Still the RMS norm of d, over another axis.
        assert result.ops == ["ReduceMean", "Sub", "RMSNorm"]
    else:
        assert not result.report.fused
        assert reason in result.reasons


def test_overridable_epsilon_is_no_constant():
    model = parse(f"(float[B,T,8] x, float eps) => (float[B,T,8] n) {{ {STANDARDIZE} }}")
    assert "not a constant" in check(model, eps=np.float32(0.5)).reasons


def test_overridable_scale_stays_an_input():
    text = """(float[B,4,T] x, float[4] one, float[4,1] w) => (float[B,4,T] y) {
        n = InstanceNormalization(x, one, zero)  y = Mul(n, w) }"""
    model = parse(text, one=np.ones(4, "f"), zero=np.zeros(4, "f"), w=(4, 1))
    assert check(model, one=(4,), w=(4, 1)).report.fused


def test_rounding_to_half_and_back_is_kept():
    model = parse(f"{IO} {{ {STANDARDIZE} h = Cast<to=10>(n)  y = Cast<to=1>(h) }}")
    assert rewrite(model).ops == ["LayerNorm", "Cast", "Cast"]
    body = STANDARDIZE.replace("std = Sqrt(shifted)", "r = Sqrt(shifted)  h = Cast<to=10>(r)  std = Cast<to=1>(h)")
    assert "narrower type" in rewrite(parse(f"{IO} {{ {body} y = Identity(n) }}")).reasons


def test_stale_value_info_proves_nothing():
    text = """(float[B,4,H,W] x, int64[4] target) => (float[] y) <float[2,4,6,4] back, float[2,2,48] g> {
        g = Reshape(x, split)  n = InstanceNormalization(g, one, zero)  back = Reshape(n, target)  y = Mul(back, w) }"""
    model = parse(text, split=[0, 2, -1], one=np.ones(2, "f"), zero=np.zeros(2, "f"), w=(4, 1, 1))
    result = check(model, x=(4, 4, 2, 3), target=np.array([3, 4, 2, 4]))
    assert result.ops == ["Reshape", "InstanceNorm", "Reshape", "Mul"]


@pytest.mark.parametrize(("names", "ops"), [("B,4,H,W", "GroupNorm"), ("N,4,P,Q", "InstanceNorm")])
def test_names_choose_the_op_but_never_the_shape_of_the_result(names, ops):
    text = f"""(float[B,4,H,W] x, float[{names}] like) => (float[] y) {{
        g = Reshape(x, split)  n = InstanceNormalization(g, one, zero)
        target = Shape(like)  back = Reshape(n, target)  y = Mul(back, w) }}"""
    model = parse(text, split=[0, 2, -1], one=np.ones(2, "f"), zero=np.zeros(2, "f"), w=(4, 1, 1))
    assert [fused.op for fused in check(model, like=(2, 4, 4, 6)).report.fused] == [ops]
