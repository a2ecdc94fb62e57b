"""What a convolution absorbs on its output side, and the look-alikes that it must not."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import ortnorm
from ortnorm.fusion import fuse
from support.convolutions import check, model, weights
from support.fusion import assert_close, random_feeds, session

pytestmark = pytest.mark.usefixtures("layers")

CONV = "c = Conv<pads=[1,1,1,1]>(x, w, b)"
INPUTS = "float[B,4,H,W] x, float[B,4,H,W] r, float[B,4,1,1] e"
CONSTANTS = {"k": (4, 1, 1), "one": 1.0, "two": 2.0}


@pytest.mark.parametrize(
    ("body", "absorbed"),
    [
        ("y = Add(k, c)", ("bias",)),
        ("d = Sub(c, two)  y = Div(d, k)", ("bias", "scale")),
        (
            "n = BatchNormalization(c, s, b, b, s)  m = Mul(n, k)  a = Add(m, k)  y = Relu(a)",
            ("batch_norm", "scale", "bias", "relu"),
        ),
        ("m = Mul(c, two)  y = Add(m, r)", ("scale", "residual")),
        (
            "a = Add(r, c)  d = Div(a, one)  f = Add(d, e)  m = Mul(one, f)  g = Sigmoid(m)  y = Mul(g, m)",
            ("residual", "embedding", "silu"),
        ),
        ("a = Sum(c, e)  y = Add(a, k)", ("embedding", "bias")),
    ],
)
def test_absorbed(body, absorbed):
    result = check(model(f"{CONV}  {body}", INPUTS, **CONSTANTS))
    (fused,) = result.report.fused
    assert (result.ops, fused.op, fused.absorbed, fused.is_norm) == (["Conv"], "Conv", absorbed, False)
    assert not result.report.skipped


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("y = Mul(c, e)", "Mul"),
        ("y = Mul(c, rows)", "Mul"),
        ("y = Add(c, rows)", "Add"),
        ("y = Add(c, higher)", "Add"),
        ("y = Add(c, c)", "Add"),
        ("y = Sub(k, c)", "Sub"),
        ("y = Div(one, c)", "Div"),
        ("a = Add(c, r)  y = Mul(a, k)", "Mul"),
        ("a = Add(c, r)  y = Add(a, x)", "Add"),
        ("a = Relu(c)  y = Add(a, k)", "Add"),
        ("y = Mul(c, higher_one)", "Mul"),
    ],
)
def test_what_stays(body, left):
    constants = {"rows": (4,), "higher": (3, 1, 4, 1, 1), "higher_one": np.ones([1] * 5, "f"), **CONSTANTS}
    assert check(model(f"{CONV}  {body}", INPUTS, **constants)).ops == ["Conv", left]


@pytest.mark.parametrize("shapes", [{"r": (1, 4, 6, 4), "e": (1, 4, 1, 1)}, {"x": (1, 4, 1, 4)}])
def test_names_that_lie_give_stock_s_result(shapes):
    original = model(f"{CONV}  a = Add(c, e)  y = Add(a, r)", INPUTS)
    assert check(original, **shapes).ops == ["Conv"]


def test_a_transposed_convolution_folds_along_its_filters():
    body = "t = ConvTranspose<strides=[2,2]>(x, up)  m = Mul(t, k)  y = Conv(m, w)"
    result = check(model(body, "float[B,3,H,W] x", up=weights(3, 4, 2, 2), k=(4, 1, 1)))
    assert [fused.absorbed for fused in result.report.fused] == [("scale",), ()]


def test_shared_weights_are_not_changed_by_a_fold():
    assert check(model(f"{CONV}  m = Mul(c, k)  y = Conv(m, w, b)", k=(4, 1, 1))).ops == ["Conv", "Conv"]


def test_a_fold_that_would_overflow_leaves_the_convolution():
    original = model(
        "c = Conv(x, w)  y = Mul(c, k)",
        "float16[B,4,H,W] x",
        "float16[] y",
        w=weights(4, 4, 3, 3, dtype=np.float16) * 1000,
        k=np.float16(300),
    )
    report = ortnorm.optimize(original, convolutions=True).report
    assert not report.changed
    assert "not finite" in report.skipped_convolutions[0].reason


def test_a_batch_norm_that_cannot_be_folded_keeps_its_convolution():
    result = check(model(f"{CONV}  v = Add(s, s)  y = BatchNormalization(c, s, b, b, v)"))
    assert not result.report.changed
    assert "BatchNormalization" in result.report.skipped_convolutions[0].reason


@pytest.mark.parametrize("outputs", ["float[] y", "float[] y, float[] a"])
def test_an_add_goes_to_the_convolution_rather_than_the_next_norm(outputs):
    result = check(model(f"{CONV}  a = Add(c, e)  y = InstanceNormalization(a, s, b)", INPUTS, outputs))
    conv, norm = result.model.graph.node
    assert (list(conv.input), list(norm.input)) == (["w", "b", "e", "", "x"], [conv.output[0], "s", "b"])
    assert all("skip" not in fused.absorbed for fused in result.report.fused)


def test_a_residual_that_is_the_node_s_own_sum_stays():
    body = "a = Add(x, r)  n = InstanceNormalization(a, s, b)  c = Conv<pads=[1,1,1,1]>(n, w)  y = Add(c, a)"
    assert check(model(body, INPUTS)).ops == ["InstanceNormConv", "Add"]


def test_an_embedding_that_is_computed_later_moves_up_for_a_node_with_a_sum():
    body = """a = Add(x, r)  early = Neg(a)  n = InstanceNormalization(a, s, b)  c = Conv<pads=[1,1,1,1]>(n, w)
        late = Tanh(e)  y = Add(c, late)"""
    assert check(model(body, INPUTS, "float[] y, float[] early")).ops == ["Tanh", "InstanceNormConv", "Neg"]


def test_a_pre_activation_resnet_s_batch_norm_goes_into_the_next_convolution():
    body = f"""{CONV}  a = Add(c, x)  n = BatchNormalization(a, s, b, b, s)  v = Relu(n)
        d = Conv<pads=[1,1,1,1]>(v, w)  y = Add(d, a)"""
    result = check(model(body, "float[B,16,H,W] x", w=weights(16, 16, 3, 3), b=weights(16), s=(16,)))
    assert (result.ops, result.report.skipped) == (["Conv", "BatchNormConv"], [])


@pytest.mark.parametrize(("divisor", "absorbed"), [(3.0, ()), (4.0, ("scale",))])
def test_whole_weights_take_only_a_factor_that_keeps_them_exact(divisor, absorbed):
    whole = np.round(weights(4, 4, 3, 3) * 20)
    original = model("c = Conv(x, w)  d = Div(c, k)  y = Floor(d)", w=whole, k=divisor)
    x = np.random.default_rng(0).integers(-9, 10, (2, 4, 20, 20)).astype(np.float32)
    assert check(original, 0, x=x).report.fused[0].absorbed == absorbed


def test_large_weights_are_read_only_to_fold_into_them():
    constants = {"w": weights(96, 96, 3, 3), "b": weights(96), "k": (96, 1, 1)}
    original = ir.from_proto(model(f"{CONV}  a = Add(c, k)  y = Relu(a)", "float[B,96,H,W] x", **constants))

    def read():
        pytest.fail("the weights were read")

    original.graph.initializers["w"].const_value = ir.LazyTensor(read, ir.DataType.FLOAT, ir.Shape([96, 96, 3, 3]))
    assert fuse(original).fused[0].absorbed == ("bias", "relu")


def test_large_external_weights_are_folded(tmp_path):
    constants = {"w": weights(352, 352, 3, 3), "b": weights(352), "s": (352,)}
    original = model(f"{CONV}  y = BatchNormalization(c, s, b, b, s)", "float[B,352,H,W] x", **constants)
    feeds = random_feeds(original)
    want = session(original, optimize=False).run(None, feeds)
    onnx.save(original, tmp_path / "a.onnx", save_as_external_data=True)
    report = ortnorm.optimize(tmp_path / "a.onnx", tmp_path / "b.onnx", convolutions=True).report
    assert report.fused[0].absorbed == ("batch_norm",)
    assert (tmp_path / "b.onnx").stat().st_size < 100_000
    for name in ("a.onnx", "b.onnx"):
        assert_close(ortnorm.InferenceSession(tmp_path / name).run(None, feeds), want, 1e-5)
