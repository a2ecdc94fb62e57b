"""Products of one input, and the norm before them."""

import numpy as np
import pytest

from support.layers import SIZES
from support.linears import NORM, ROWS, fused, model


def products(count, x="n", weights="w{}"):
    return " ".join(f"p{i} = MatMul({x}, {weights.format(i)}) y{i} = Add(p{i}, b{i})" for i in range(1, count + 1))


def outputs(count):
    return ", ".join(f"y{i}" for i in range(1, count + 1))


@pytest.mark.parametrize(("count", "more"), [(1, ""), (2, ""), (3, ""), (4, " *MatMul")])
@pytest.mark.parametrize("weights", ["w{}", "w"])
def test_siblings_after_a_norm(count, more, weights):
    original = model(f"{NORM} {products(count, weights=weights)}", outputs=outputs(count))
    assert fused(original, sizes=[*SIZES, {"B": 0, "T": 3}]) == f"*LayerNormMatMul{more}"


def test_siblings_of_other_widths():
    assert fused(model(products(3, "x"), outputs=outputs(3), w2=(8, 3), b2=(3,), w3=(8, 1), b3=(1,))) == "*MatMul"


@pytest.mark.parametrize(
    ("before", "names", "ops"),
    [
        ("n = RMSNormalization(x, gamma)", "", "*RMSNormMatMul"),
        (NORM, ", n", "*LayerNormMatMul"),
        (f"{NORM} z = Neg(n)", ", z", "*LayerNormMatMul Neg"),
        ("s = Add(x, r) n = LayerNormalization(s, gamma, beta)", "", "*LayerNormMatMul"),
        ("s = Add(x, r) n = LayerNormalization(s, gamma, beta) z = Neg(s)", ", n, z", "*LayerNormMatMul Neg"),
        ("s = Add(x, r) z = Neg(s) n = LayerNormalization(s, gamma, beta)", ", z", "*LayerNormMatMul Neg"),
        ("n, mean = LayerNormalization(x, gamma, beta)", ", mean", "*LayerNorm *MatMul"),
        ("n = LayerNormalization<axis=1>(x, gamma)", "", "*LayerNorm *MatMul"),
        ("l = LayerNormalization(x, gamma, beta) n = Relu(l)", "", "*LayerNorm *MatMul"),
    ],
)
def test_norms(before, names, ops):
    original = model(f"{before} {products(2)}", f"{ROWS}, float[B,T,8] r", outputs(2) + names, 23)
    assert fused(original) == ops


@pytest.mark.parametrize(("x", "r"), [((1, 1, 8), (2, 5, 8)), ((2, 5, 8), (1, 5, 8))])
def test_a_skip_of_the_same_names_may_broadcast(x, r):
    body = f"s = Add(x, r) n = LayerNormalization(s, gamma, beta) {products(2)} z = Shape(p1)"
    ops = fused(model(body, f"{ROWS}, float[B,T,8] r", "y1, y2, int64[3] z"), x=x, r=r)
    assert ops.count("MatMul") == 1


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        (f"{NORM} p = MatMul(n, w) y = Add(p, x)", "*LayerNormMatMul"),
        (f"{NORM} p = MatMul(n, w) y = Add(p, n)", "*LayerNormMatMul Add"),
        (f"{NORM} p = MatMul(n, w) r = Neg(n) y = Add(p, r)", "*LayerNormMatMul Neg Add"),
        (f"{NORM} p = MatMul(n, w) r = MatMul(n, w2) y = Add(p, r)", "*LayerNormMatMul *MatMul"),
        ("p = MatMul(x, w) r = MatMul(x, w2) y = Add(p, r)", "MatMul *MatMul"),
        ("p = MatMul(x, w) g = Gelu(p) u = MatMul(x, w2) r = Sin(u) y = Add(g, r)", "*MatMul Sin Add"),
        ("u = MatMul(x, w2) r = Sin(u) p = MatMul(x, w) g = Gelu(p) y = Add(g, r)", "*MatMul Sin Add"),
        ("p = MatMul(x, w) g = Gelu(p) u = MatMul(x, w2) v = Mul(g, u) y = Add(v, u)", "*MatMul Mul Add"),
        ("p = MatMul(x, w) g = Gelu(p) r = Sin(x) y = Add(g, r)", "Sin *MatMul"),
        ("s = Add(x, x) n = LayerNormalization(s, gamma) p = MatMul(n, w) y = Add(p, s)", "*LayerNormMatMul Add"),
    ],
)
def test_where_the_residual_comes_from(body, ops):
    assert fused(model(body)) == ops


def test_a_sibling_that_is_read_before_the_epilogue_ends():
    body = "u = MatMul(x, w2) z = Neg(u) p = MatMul(x, w) g = Gelu(p) r = Sin(x) y = Add(g, r)"
    assert fused(model(body, outputs="y, z")) == "Sin *MatMul Neg"


@pytest.mark.parametrize("name", ["n", "p1", "p2"])
def test_readers_of_a_shape(name):
    ops = fused(model(f"{NORM} {products(2)} z = Shape({name})", outputs="y1, y2, int64[3] z"))
    assert sorted(ops.split()) == ["*LayerNormMatMul", "Shape"]


def test_gemms_of_a_reshaped_norm():
    body = f"{NORM} f = Reshape(n, flat) s = Shape(n) g = Gemm(f, w, b) y = Reshape(g, s) z = Gemm(f, w2)"
    assert fused(model(body, outputs="y, float[?,?] z")).count("LayerNormMatMul") == 1


@pytest.mark.parametrize(("inside", "ops"), [(True, "Loop *LayerNormMatMul"), (False, "*LayerNorm Loop *MatMul")])
def test_in_a_loop(inside, ops):
    norm = NORM.replace("(x", "(h") if inside else ""
    body = f"""{"" if inside else NORM} y = Loop(count, yes, x) <body = step (int64 i, bool go, float[?,?,8] h)
        => (bool more, float[?,?,8] next) {{ more = Identity(go) {norm} p = MatMul(n, w) next = Add(p, h) }}>"""
    assert fused(model(body, count=np.array(2))).replace(" Identity", "") == ops


def test_in_a_function():
    function = """<domain: "local", opset_import: ["" : 20]>
        layer (a, weights) => (c) { p = MatMul(a, weights) c = Gelu(p) }"""
    assert fused(model("h = local.layer(x, w) y = local.layer(h, w2)", functions=function)) == "*MatMul *MatMul"
