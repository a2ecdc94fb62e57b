"""A product's epilogue."""

import numpy as np
import pytest

from support.layers import SIZES, check_layers, kinds
from support.linears import NORM, ROWS, fused, model

BIASED = "p = MatMul(x, w) a = Add(b, p)"
WITH_RESIDUAL = f"{ROWS}, float[B,T,8] r"
CHAIN = f"{BIASED} g = Gelu(a) s = Mul(g, gamma) y = Add(r, s)"


@pytest.mark.parametrize(
    ("body", "absorbed"),
    [
        (f"{BIASED} y = Gelu(a)", "bias gelu"),
        (f"{BIASED} s = Sigmoid(a) y = Mul(s, a)", "bias silu"),
        (f"{BIASED} y = Mul(a, half)", "bias output_scale"),
        (f"{BIASED} y = Add(a, x)", "bias residual"),
        (CHAIN, "bias gelu output_scale residual"),
        ("p = MatMul(x, w) y = com.microsoft.BiasGelu(p, b)", "bias gelu"),
        ("p = MatMul(x, w) y = com.microsoft.FastGelu(p, b)", "bias gelu_tanh"),
        ("t = Transpose(w) p = MatMul(x, t) y = Gelu(p)", "gelu"),
        (f"{BIASED} g = Gelu(a) u = MatMul(x, w2) v = Add(u, b2) y = Mul(v, g)", "bias gelu gate"),
        (f"u = MatMul(x, w2) {BIASED} g = Gelu(a) v = Mul(g, u) y = Add(v, r)", "bias gelu gate residual"),
        ("p = MatMul(x, wide) u, v = Split<axis=-1>(p, halves) g = Gelu(v) y = Mul(u, g)", "glu"),
        ("p = MatMul(x, wide) u, v = Split<axis=-1>(p, halves) g = Sigmoid(u) y = Mul(g, v)", "glu"),
    ],
)
def test_steps(body, absorbed):
    result = check_layers(model(body, WITH_RESIDUAL), sizes=[*SIZES, {"B": 0, "T": 3}])
    assert kinds(result) == ["*MatMul"]
    assert result.report.fused[0].absorbed == tuple(absorbed.split())


@pytest.mark.parametrize("name", "pags")
def test_it_ends_at_an_output(name):
    assert fused(model(CHAIN, WITH_RESIDUAL, f"y, {name}")).count("MatMul") == 1


@pytest.mark.parametrize("name", "pags")
def test_it_ends_at_what_a_subgraph_reads(name):
    branch = f"() => (float[?,?,?] e) {{ e = Neg({name}) }}"
    body = f"{CHAIN} z = If(yes) <then_branch = a {branch}, else_branch = b {branch}>"
    assert fused(model(body, WITH_RESIDUAL, "y, z")).count("MatMul") == 1


@pytest.mark.parametrize("name", "pagsy")
def test_readers_of_a_shape(name):
    ops = fused(model(f"{CHAIN} z = Shape({name})", WITH_RESIDUAL, "y, int64[3] z"))
    assert sorted(ops.split()) == ["*MatMul", "Shape"]


def test_a_residual_made_from_the_shape_of_the_product():
    ops = fused(model(f"{BIASED} n = Shape(a) r = Expand(one, n) y = Add(a, r)", f"{ROWS}, float[8] one"))
    assert ops == "Shape Expand *MatMul"


@pytest.mark.parametrize(("x", "r"), [((1, 1, 8), (2, 5, 8)), ((2, 5, 8), (1, 5, 8)), ((2, 1, 8), (1, 5, 8))])
def test_a_residual_may_broadcast(x, r):
    body = f"{NORM} p = MatMul(n, w) y = Add(p, r) z = MatMul(n, w2)"
    assert fused(model(body, f"{ROWS}, float[P,S,8] r", "y, z, n"), x=x, r=r) == "*LayerNormMatMul"


@pytest.mark.parametrize(
    ("step", "constant", "rank"),
    [("Add", (1, 1, 1, 8), 4), ("Mul", (1, 1, 1, 1), 4), ("Add", (5, 1), 3), ("Mul", (5, 8), 3), ("Sub", (8,), 3)],
)
def test_constants_that_are_no_row(step, constant, rank):
    output = f"float[{','.join('?' * rank)}] y"
    original = model(f"p = MatMul(x, w) a = {step}(p, c) y = Erf(a)", outputs=output, c=constant)
    assert step in fused(original).split()


@pytest.mark.parametrize("shape", ["8", "T,8", "1,1,8", "B,3,T,2,8"])
def test_ranks(shape):
    output = f"float[{','.join('?' for _ in shape.split(','))}] y"
    assert fused(model(CHAIN, f"float[{shape}] x, float[{shape}] r", output)) == "*MatMul"


def test_one_column():
    original = model("p = MatMul(x, w) a = Add(p, b) y = Mul(a, gamma)", w=(8, 1), b=(1,))
    assert fused(original) == "*MatMul Mul"


@pytest.mark.parametrize("transposed", [0, 1])
def test_a_gemm_between_reshapes(transposed):
    body = f"n = Shape(x) f = Reshape(x, flat) g = Gemm<transB={transposed}>(f, w, b) a = Reshape(g, n) y = Add(a, x)"
    assert fused(model(body)) == "*MatMul"


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12, 13])
def test_opsets(opset):
    body = f"{BIASED} s = Sigmoid(a) g = Mul(a, s) u = MatMul(x, w2) v = Mul(g, u) y = Add(v, x)"
    assert fused(model(body, opset=opset)) == "*MatMul"


def test_float16():
    original = model(
        f"{NORM} p = MatMul(n, w) a = Add(p, b) g = Gelu(a) u = MatMul(g, w2) y = Add(u, x)",
        "float16[B,T,8] x",
        "float16[?,?,?] y",
        dtype=np.float16,
    )
    assert fused(original, tolerance=2e-3) == "Cast Cast Cast Cast *LayerNormMatMul *MatMul Cast"


def test_a_cast_ends_it():
    body = f"{BIASED} g = Gelu(a) h = Cast<to=6>(g) f = Cast<to=1>(h) y = Add(f, x)"
    assert fused(model(body)) == "*MatMul Cast Cast Add"


PLANES = "float[B,8,T,S] x"
LAST, FIRST = "Transpose<perm=[0,2,3,1]>", "Transpose<perm=[0,3,1,2]>"


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        (f"t = {LAST}(x) y = MatMul(t, w)", "*MatMul"),
        (f"t = {LAST}(x) p = MatMul(t, w) u = {FIRST}(p) s = Mul(u, channels) y = Add(s, x)", "Reshape *MatMul"),
        (f"t = {LAST}(x) n = LayerNormalization(t, gamma) p = MatMul(n, w) y = {FIRST}(p)", "*LayerNormMatMul"),
        (f"t = {LAST}(x) p = MatMul(t, w) g = Gelu(p) u = MatMul(t, w2) v = Mul(g, u) y = {FIRST}(v)", "*MatMul"),
        (
            f"t = {LAST}(x) p = MatMul(t, w) u = MatMul(t, w2) v = {FIRST}(u) y = Sub(x, v) z = Neg(p)",
            "*MatMul Sub Neg",
        ),
        (f"t = {LAST}(x) p = MatMul(t, w) y = Add(p, t)", "Transpose *MatMul"),
        (f"t = {LAST}(x) p = MatMul(t, w) a = Add(p, t) y = {FIRST}(a)", "Transpose *MatMul Transpose"),
        (f"t = {LAST}(x) p = MatMul(t, w) u = {FIRST}(p) y = Erf(u)", "*MatMul Erf"),
        (f"t = {LAST}(x) p = MatMul(t, w) y = Transpose<perm=[0,3,2,1]>(p)", "*MatMul Transpose"),
        ("t = Transpose<perm=[0,3,2,1]>(x) p = MatMul(t, w) y = Gelu(p)", "Transpose *MatMul"),
    ],
)
def test_channels_first(body, ops):
    original = model(body, PLANES, "float[?,?,?,?] y", channels=(8, 1, 1))
    assert fused(original, sizes=[*SIZES, {**SIZES[0], "B": 0}, {**SIZES[0], "T": 0}]) == ops


def test_with_channels_first_a_scale_of_the_last_axis_stays():
    body = f"p = MatMul(x, w) u = {FIRST}(p) y = Mul(u, gamma)"
    assert fused(model(body, "float[B,T,8,8] x", "float[?,?,?,?] y")) == "*MatMul Mul"


@pytest.mark.parametrize("r", [(1, 8, 1, 1), (3, 8, 5, 7)])
def test_with_channels_first_a_residual_may_broadcast(r):
    original = model(
        f"t = {LAST}(x) p = MatMul(t, w) u = {FIRST}(p) y = Add(u, r)",
        f"{PLANES}, float[B,8,T,S] r",
        "float[?,?,?,?] y",
    )
    assert fused(original, x=(1, 8, 5, 1), r=r) == "*MatMul"


@pytest.mark.parametrize("name", "tpu")
def test_with_channels_first_a_shape_is_read(name):
    body = f"t = {LAST}(x) p = MatMul(t, w) u = {FIRST}(p) y = Add(u, x) z = Shape({name})"
    ops = fused(model(body, PLANES, "float[?,?,?,?] y, int64[4] z"))
    assert ops.count("MatMul") == 1
    assert "Transpose" not in ops


@pytest.mark.parametrize("rows", ["B,T", "1,1"])
def test_vectors_with_leading_ones(rows):
    inputs = f"float[{rows},8] x, float[{rows},8] r"
    assert fused(model(CHAIN, inputs, b=(1, 1, 8), gamma=(1, 8))) == "Reshape Reshape *MatMul"


def test_float16_that_a_subgraph_reads():
    branch = "() => (float16[?,?,?] e) { u = MatMul(g, w2) e = Add(u, g) }"
    body = f"{BIASED} g = Gelu(a) y = If(flag) <then_branch = a {branch}, else_branch = b {branch}>"
    original = model(body, "float16[B,T,8] x, bool flag", "float16[?,?,?] y", dtype=np.float16)
    assert fused(original, tolerance=2e-3).count("*MatMul") == 3


def test_weights_stored_in_float16():
    body = "c = Cast<to=1>(w) p = MatMul(x, c) y = Gelu(p)"
    assert fused(model(body, dtype=np.float16)) == "Cast *MatMul"
