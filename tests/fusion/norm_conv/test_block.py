"""Which convolutions are joined into an InvertedResidual, and what that lowers to."""

import numpy as np
import onnx
import pytest

import ortnorm
from ortnorm._ops import BLOCK
from ortnorm.dims import analyze
from support.fusion import assert_close, random_feeds, session
from support.layers import build, check_layers, kinds
from support.stablehlo import compile_module

pytestmark = pytest.mark.usefixtures("layers")

EXPAND = "e0 = Conv(x, we, be)  e = Relu(e0)"
FILTER = "d0 = Conv<group=12, pads=[1,1,1,1]>(e, wd, be)  d = HardSwish(d0)"
GATE = "m = GlobalAveragePool(d)  s0 = Conv(m, ws)  s = Relu(s0)  g0 = Conv(s, wg, be)  g = Sigmoid(g0)  h = Mul(d, g)"
PLAIN = f"{EXPAND} {FILTER} p = Conv(d, wp)  y = Add(p, x)"
GATED = f"{EXPAND} {FILTER} {GATE} p = Conv(h, wp)  y = Add(x, p)"
ALL = ("expand", "depthwise", "squeeze", "excite", "project")
SIZES = [{"B": 2, "H": 14, "W": 17}, {"B": 1, "H": 3, "W": 2}]


def model(body, outputs="y", dtype=np.float32, sizes="B,4,H,W"):
    name = "float" if dtype == np.float32 else "float16"
    results = ", ".join(f"{name}[?,?,?,?] {each}" for each in outputs.split())
    weights = {"we": (12, 4, 1, 1), "wd": (12, 1, 3, 3), "ws": (3, 12, 1, 1), "wg": (12, 3, 1, 1), "wp": (4, 12, 1, 1)}
    weights |= {
        "be": (12,),
        "w1": (1, 3, 1, 1),
        "wq": (4, 4, 1, 1),
        "wx": (4, 1, 3, 3),
        "wl": (12, 12, 1, 1),
        "pads": np.array([0, 0, 0, 0, 0, 0, 1, 1]),
    }
    return build(f"({name}[{sizes}] x) => ({results}) {{ {body} }}", dtype=dtype, **weights)


def blocks(result):
    return [each.absorbed for each in result.report.fused if each.op == BLOCK]


@pytest.mark.parametrize(
    ("body", "outputs", "stages"),
    [
        (PLAIN, "y", ["expand depthwise project"]),
        (GATED, "y", [" ".join(ALL)]),
        (GATED.replace("GlobalAveragePool", "ReduceMean<axes=[2,3]>"), "y", [" ".join(ALL)]),
        (f"{EXPAND} y = Conv(e, wp)", "y", ["expand project"]),
        (
            f"{EXPAND} q = Pad(e, pads)  d = Conv<group=12, strides=[2,2], pads=[1,1,0,0]>(q, wd)  y = Conv(d, wp)",
            "y",
            ["expand depthwise project"],
        ),
        # A tensor that something else reads stays.
        (PLAIN, "y e", ["depthwise project"]),
        (PLAIN, "y d", ["expand depthwise"]),
        (PLAIN, "y d e", []),
        (GATED, "y m", ["expand depthwise"]),
        (GATED, "y s", ["expand depthwise"]),
        (GATED, "y g", ["expand depthwise"]),
        (GATED, "y h", ["expand depthwise"]),
        (f"{EXPAND} {FILTER} p = Conv(d, wl)  y = Add(p, d)", "y", ["expand depthwise"]),
        (f"{EXPAND} p = Conv(e, wl)  y = Add(p, e)", "y", []),
        # So does a gain that is not of the depthwise result alone.
        (GATED.replace("GlobalAveragePool(d)", "GlobalAveragePool(e)"), "y", []),
        (GATED.replace("GlobalAveragePool", "GlobalMaxPool"), "y", ["expand depthwise"]),
        (GATED.replace("wg, be", "w1"), "y", ["expand depthwise"]),
        # A layer that widens goes with the 1x1 layer after it, and otherwise with the depthwise one before it.
        ("d = Conv<group=4, pads=[1,1,1,1]>(x, wx)  e = Conv(d, we)  y = Conv(e, wp)", "y", ["expand project"]),
        (
            f"c = Conv<group=4, pads=[1,1,1,1]>(x, wx)  e = Conv(c, we)  {FILTER}  y = Conv(d, wl)",
            "y",
            ["depthwise project"] * 2,
        ),
        (
            "d = Conv<group=4, pads=[1,1,1,1]>(x, wx)  c = Conv(d, wq)"
            "  e = Conv(c, we)  p = Conv(e, wp)  y = Add(p, c)",
            "y",
            ["depthwise project", "expand project"],
        ),
        (PLAIN.replace("pads=[1,1,1,1]", "pads=[2,2,2,2], dilations=[2,2]"), "y", []),
        (f"{EXPAND} {FILTER} y = Conv<strides=[2,2]>(d, wp)", "y", ["expand depthwise"]),
    ],
)
def test_what_is_joined(body, outputs, stages):
    assert [" ".join(each) for each in blocks(check_layers(model(body, outputs), SIZES))] == stages


def test_blocks_follow_each_other():
    second = PLAIN.replace("(x", "(y").replace("y = Add(p, x)", "z = Add(p, y)")
    for name in ("e0", "e", "d0", "d", "p"):
        second = (
            second.replace(f"{name} =", f"{name}2 =")
            .replace(f"({name},", f"({name}2,")
            .replace(f"({name})", f"({name}2)")
        )
    result = check_layers(model(f"{GATED} {second}", "z"), SIZES)
    assert kinds(result) == [f"*{BLOCK}"] * 2
    assert "8 convolutions taken, 0 left" in result.report.summary()
    assert analyze(result.model).same_shape("x", "z")


def test_a_value_that_a_subgraph_reads_stays():
    branches = """then_branch = a () => (float[?,?,?,?] t) { t = Neg(d) },
        else_branch = b () => (float[?,?,?,?] f) { f = Abs(d) }"""
    body = f"{PLAIN} c = Constant<value = bool {{1}}>()  z = If<{branches}>(c)"
    assert blocks(check_layers(model(body, "y z"), SIZES)) == [("expand", "depthwise")]


def test_float16_is_joined_in_float32():
    assert blocks(check_layers(model(GATED, dtype=np.float16), SIZES, 4e-3)) == [ALL]


@pytest.mark.parametrize("body", [PLAIN, GATED])
def test_the_cost_model_knows_what_stays_inside(layers, body):
    ortnorm.optimize(model(body), convolutions=True)
    expand, depthwise, *rest = layers[0]
    assert expand.block_mates == [depthwise]
    assert {*depthwise.block_mates} == {*rest}
    assert not any(layer.block_mates for layer in rest)


def test_lowered():
    original = model(GATED, sizes="2,4,6,7")
    optimized = ortnorm.optimize(original, convolutions=True).model
    feeds = random_feeds(original)
    want = session(original).run(None, feeds)
    lowered = ortnorm.lower(optimized).model
    onnx.checker.check_model(lowered, full_check=True)
    assert_close(session(lowered).run(None, feeds), want, 1e-5)
    text, _ = ortnorm.lower(optimized, to="stablehlo", strict=True)
    assert_close(compile_module(text)(feeds["x"]), want, 1e-5)
