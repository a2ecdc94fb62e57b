"""Which means become our GlobalAveragePool, and what that lowers to."""

import numpy as np
import pytest

import ortnorm
from ortnorm._ops import DOMAIN
from support.convolutions import check, model
from support.fusion import assert_close, parse, random_feeds, session
from support.stablehlo import compile_module

pytestmark = pytest.mark.usefixtures("layers")

CONV = "c = Conv<pads=[1,1,1,1]>(x, w)"


@pytest.mark.parametrize(
    ("mean", "opset", "is_taken"),
    [
        ("GlobalAveragePool(c)", 9, True),
        ("ReduceMean<axes=[2,3]>(c)", 17, True),
        ("ReduceMean<axes=[-1,-2]>(c)", 13, True),
        ("ReduceMean(c, planes)", 18, True),
        ("ReduceMean<axes=[2,3], keepdims=0>(c)", 17, False),
        ("ReduceMean<axes=[3]>(c)", 17, False),
        ("ReduceMean<axes=[1,2,3]>(c)", 17, False),
        ("ReduceMean(c)", 18, False),
        ("ReduceMean<noop_with_empty_axes=1>(c)", 18, False),
        ("GlobalAveragePool(x)", 17, False),
    ],
)
def test_only_the_planes_of_our_convolution(mean, opset, is_taken):
    planes = {"planes": np.array([3, 2])} if "planes" in mean else {}
    result = check(model(f"{CONV}  y = {mean}", outputs="float[] y, float[] c", opset=opset, **planes))
    assert [fused.op for fused in result.report.fused] == ["Conv"] + ["GlobalAveragePool"] * is_taken


def test_squeeze_and_excitation_is_ours_throughout():
    body = f"{CONV}  m = GlobalAveragePool(c)  e = Conv(m, v)  g = Sigmoid(e)  h = Mul(c, g)  y = Conv(h, v)"
    result = check(model(body, v=(4, 4, 1, 1)))
    assert [fused.op for fused in result.report.fused] == ["Conv", "Conv", "ScaledConv", "GlobalAveragePool"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("declared", ["[2,3,4,5]", "[]"])
def test_lowered_with_or_without_a_rank(dtype, declared):
    name = "float" if dtype == np.float32 else "float16"
    ours = parse(f"({name}{declared} x) => ({name}[] y) {{ y = {DOMAIN}.GlobalAveragePool(x) }}", 17)
    ours.opset_import.add(domain=DOMAIN, version=1)
    x = np.random.default_rng(0).standard_normal((2, 3, 4, 5)).astype(dtype)
    (got,) = session(ortnorm.lower(ours).model).run(None, {"x": x})
    np.testing.assert_allclose(got, x.mean((2, 3), np.float64, keepdims=True), atol=np.finfo(dtype).eps)


def test_stablehlo():
    original = model(f"{CONV}  y = GlobalAveragePool(c)", "float[B,4,5,6] x")
    text, _ = ortnorm.lower(ortnorm.optimize(original, convolutions=True).model, to="stablehlo", strict=True)
    feeds = random_feeds(original)
    assert_close(compile_module(text)(feeds["x"]), session(original).run(None, feeds), 1e-5)


@pytest.mark.parametrize("sizes", ["1,4,40,40", "B,4,H,W"])
@pytest.mark.parametrize(
    ("after", "absorbed"),
    [
        ("y = Add(c, h)", ("output_scale", "residual")),
        ("i = Identity(h)  a = Add(i, c)  j = Identity(a)  y = Add(x, j)", ("output_scale", "output_bias", "residual")),
        ("a = Add(h, x)  y = Relu(a)", ("output_scale", "residual", "relu")),
        ("y = Relu(h)", None),
        ("a = Add(h, x)  y = Mul(a, h)", None),
    ],
)
def test_a_gain_goes_with_the_sum_after_it(sizes, after, absorbed):
    body = f"{CONV}  m = GlobalAveragePool(c)  g = Sigmoid(m)  h = Mul(g, c)  {after}"
    fused = check(model(body, f"float[{sizes}] x")).report.fused
    assert [each.absorbed for each in fused if each.op == "Activation"] == ([absorbed] if absorbed else [])
