"""What a convolution absorbs on its input side, and the look-alikes that it must not."""

import itertools

import numpy as np
import pytest

from support.convolutions import check, model, weights
from support.fusion import check as check_graph
from support.fusion import parse

pytestmark = pytest.mark.usefixtures("layers")

CONV = "y = Conv<pads=[1,1,1,1]>(v, w, b)"
EMPTY = np.zeros(0, "f")


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    result = check(model(f'v = Pad<mode="{mode}">(x, p)  y = Conv(v, w)', p=[0, 0, 1, 2, 0, 0, 0, 1]))
    assert (result.ops, result.attributes["pads"]) == (["Conv"], [1, 2, 0, 1])
    assert result.attributes.get("pad_mode", b"constant") == mode.encode()


@pytest.mark.parametrize(
    ("body", "opset", "pads"),
    [
        ("v = Pad<pads=[0,0,1,0,0,0,0,2]>(x)", 7, [2, 1, 1, 3]),
        ("v = Pad(x, p, zero, axes)", 18, [1, 3, 2, 1]),
        ("u = Pad(x, p, , axes)  c = Identity(u)  v = Pad(c, p, , axes)", 18, [1, 5, 3, 1]),
    ],
)
def test_zeros_add_to_the_convolution_s_own(body, opset, pads):
    constants = {"p": [2, 0, 0, 1], "zero": 0.0, "axes": [-1, 2]} if opset > 7 else {}
    result = check(model(f"{body}  {CONV}", opset=opset, **constants))
    assert (result.ops, result.attributes["pads"]) == (["Conv"], pads)


def test_pads_as_torchscript_computes_them():
    body = """zeros = ConstantOfShape<value=int64[1]{0}>(four)  all = Concat<axis=0>(given, zeros)
        pairs = Reshape(all, by_two)  reversed = Slice(pairs, last, least, first, last)
        sides = Transpose<perm=[1,0]>(reversed)  flat = Reshape(sides, last)  p = Cast<to=7>(flat)
        v = Pad<mode="reflect">(x, p)  y = Conv(v, w)"""
    constants = {
        "four": [4],
        "given": [1, 2, 3, 0],
        "by_two": [-1, 2],
        "last": [-1],
        "least": [1 - 2**63],
        "first": [0],
    }
    result = check(model(body, opset=13, **constants))
    assert (result.ops, result.attributes["pads"]) == (["Conv"], [3, 1, 0, 2])


@pytest.mark.parametrize(
    ("body", "pads"),
    [
        (f'v = Pad<mode="reflect">(x, p)  {CONV}', [0, 0, 1, 1, 0, 0, 1, 1]),
        (f"v = Pad(x, p, one)  {CONV}", [0, 0, 1, 1, 0, 0, 1, 1]),
        (f"v = Pad(x, p)  {CONV}", [0, 0, -1, 1, 0, 0, 1, 1]),
        (f"v = Pad(x, p)  {CONV}", [1, 0, 1, 1, 0, 0, 1, 1]),
        ('u = Pad(x, p)  v = Pad<mode="edge">(u, p)  y = Conv(v, w)', [0, 0, 1, 1, 0, 0, 1, 1]),
        ("v = Pad(x, p)  c = Conv<pads=[1,1,1,1]>(v, w)  y = Add(c, v)", [0, 0, 1, 1, 0, 0, 1, 1]),
    ],
)
def test_a_pad_that_stays(body, pads):
    assert check(model(body, p=pads, one=1.0)).ops == ["Pad", "Conv"]


TRANSFORMATIONS = ["asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


@pytest.mark.parametrize(("transformation", "rounding"), list(itertools.product(TRANSFORMATIONS, ROUNDINGS)))
@pytest.mark.parametrize("factor", [2, 3])
def test_only_a_resize_that_repeats_elements_is_absorbed(transformation, rounding, factor):
    resize = f'v = Resize<coordinate_transformation_mode="{transformation}", nearest_mode="{rounding}">(x, , scales)'
    result = check(model(f"{resize}  {CONV}", scales=np.array([1, 1, factor, 1], "f")))
    if transformation == "asymmetric":
        repeats = rounding == "floor" or (rounding, factor) == ("round_prefer_floor", 2)
    else:
        repeats = "half" in transformation and "round" in rounding
    assert result.ops == (["Conv"] if repeats else ["Resize", "Conv"])


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("v = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)", 7),
        ("v = Upsample(x, scales)", 9),
        ("v = Resize(x, scales)", 10),
        ("v = Resize(x, empty, scales)", 11),
        ("joined = Concat<axis=0>(ones, spatial)  v = Resize(x, , joined)", 13),
        ("v = Resize<axes=[2,-1]>(x, , spatial)", 18),
        ("old = Shape(x)  sizes = Mul(old, factors)  v = Resize(x, empty, empty, sizes)", 11),
    ],
)
def test_spellings_of_a_resize(body, opset):
    scales = np.array([1, 1, 2, 3], "f")
    constants = {"scales": scales, "ones": scales[:2], "spatial": scales[2:], "empty": EMPTY, "factors": [1, 1, 2, 3]}
    result = check(model(f"{body}  {CONV}", opset=opset, **constants))
    assert (result.ops, result.attributes["upsample"]) == (["Conv"], [2, 3])


@pytest.mark.parametrize(
    "resize",
    ['Resize<mode="linear">(x, , twice)', "Resize(x, , fraction)", "Resize(x, , batches)", "Resize(x, , , sizes)"],
)
def test_a_resize_that_stays(resize):
    scales = {"twice": [1, 1, 2, 2], "fraction": [1, 1, 1.5, 2], "batches": [2, 1, 2, 2]}
    constants = {name: np.array(value, "f") for name, value in scales.items()}
    assert check(model(f"v = {resize}  {CONV}", sizes=[2, 4, 12, 8], **constants)).ops == ["Resize", "Conv"]


@pytest.mark.parametrize(
    ("norm", "op"),
    [
        ("GroupNormalization<num_groups=2>(u, s, b)", "GroupNormConv"),
        ("InstanceNormalization(u, s, b)", "InstanceNormConv"),
        ("BatchNormalization(u, s, b, b, s)", "BatchNormConv"),
    ],
)
@pytest.mark.parametrize("first", ["u = Concat<axis=1>(p, q)", "u = Add(x, e)"])
def test_the_whole_chain_is_one_node(norm, op, first):
    body = f"""{first}  n = {norm}  m = Mul(n, e)  g = Sigmoid(m)  a = Mul(m, g)
        r = Resize(a, , scales)  v = Pad<mode="reflect">(r, pads)  y = Conv(v, w, b)"""
    inputs = "float[B,4,H,W] x, float[B,1,H,W] p, float[B,3,H,W] q, float[B,4,1,1] e"
    result = check(model(body, inputs, opset=21, scales=np.array([1, 1, 2, 2], "f"), pads=[0, 0, 1, 1] * 2))
    (fused,) = result.report.fused
    assert (result.ops, fused.op, fused.is_norm, fused.replaced) == ([op], op, True, 8)
    assert fused.absorbed[1:] == ("scale", "bias", "mod_scale", "silu", "upsample", "pad", "conv")


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("v = LayerNormalization<axis=1>(x, s3)", ["LayerNorm", "Conv"]),
        ("v, m, r = BatchNormalization<training_mode=1>(x, s, s, mean, var)", ["BatchNorm", "Conv"]),
    ],
)
def test_a_norm_of_another_kind_stays(body, ops):
    assert check(model(f"{body}  {CONV}", s3=(4, 6, 4), mean=weights(4), var=(4,))).ops == ops


def test_a_norm_that_others_read_stays():
    result = check(model(f"v = InstanceNormalization(x, s, b)  {CONV}", outputs="float[] y, float[] v"))
    assert result.ops == ["InstanceNorm", "Conv"]


@pytest.mark.parametrize(
    ("first", "ops"), [("Neg(x)", ["Neg", "Shape", "InstanceNormConv"]), ("Concat<axis=1>(p, p)", None)]
)
def test_a_reader_of_the_shape_alone_does_not_keep_the_norm(first, ops):
    body = f"u = {first}  n = InstanceNormalization(u, s, b)  z = Shape(n)  v = Identity(n)  {CONV}"
    result = check(model(body, "float[B,4,H,W] x, float[B,2,H,W] p", "float[] y, int64[4] z"))
    assert ops is None or result.ops == ops
    assert sum("Norm" in op for op in result.ops) == 1


@pytest.mark.parametrize(
    ("body", "activation"),
    [
        ("v = LeakyRelu<alpha=0.1>(x)", b"leaky_relu"),
        ("g = Sigmoid(x)  v = Mul(g, x)", b"silu"),
        ("d = Div(x, root)  e = Erf(d)  f = Add(e, one)  m = Mul(x, f)  v = Mul(m, half)", b"gelu"),
    ],
)
def test_an_activation_whose_input_is_also_the_residual(body, activation):
    result = check(model(f"{body}  c = Conv<pads=[1,1,1,1]>(v, w)  y = Add(c, x)", root=2**0.5, one=1.0, half=0.5))
    assert (result.ops, result.attributes["activation"]) == (["Conv"], activation)


@pytest.mark.parametrize("outputs", ["float[] y, float[] g", "float[] y, float[] v"])
def test_an_activation_that_others_need_stays(outputs):
    assert check(model(f"g = Sigmoid(x)  v = Mul(g, x)  {CONV}", outputs=outputs)).ops == ["Sigmoid", "Mul", "Conv"]


def test_a_gate_of_another_tensor_is_no_activation():
    assert check(model(f"n = Neg(x)  g = Sigmoid(n)  v = Mul(g, x)  {CONV}")).ops == ["Neg", "Sigmoid", "Mul", "Conv"]


PARTS = "float[B,1,H,W] p, float[B,3,H,W] q"


@pytest.mark.parametrize("norm", ["GroupNormalization<num_groups=2>(j, s, b)", "Identity(j)"])
@pytest.mark.parametrize("shortcut_first", [False, True])
def test_a_concat_that_only_our_nodes_read_is_never_written(norm, shortcut_first):
    branches = [f"n = {norm}  a = Relu(n)  c = Conv<pads=[1,1,1,1]>(a, w)  d = Conv<pads=[1,1,1,1]>(c, w)"]
    branches.insert(not shortcut_first, "short = Conv(j, w1)")
    body = f"j = Concat<axis=1>(p, q)  {' '.join(branches)}  y = Add(short, d)"
    result = check(model(body, PARTS, opset=21, w1=weights(4, 4, 1, 1)))
    assert [op[-4:] for op in result.ops] == ["Conv"] * 3
    assert all(len(node.output) == 1 for node in result.model.graph.node)


@pytest.mark.parametrize(
    ("body", "inputs", "outputs"),
    [
        ("v = Concat<axis=1>(p, q)", PARTS, "float[] y, float[] v"),
        ("v = Concat<axis=2>(x, x)", "float[B,4,H,W] x", "float[] y"),
    ],
)
def test_a_concat_that_stays(body, inputs, outputs):
    result = check(model(f"{body}  {CONV}", inputs, outputs))
    assert (result.ops, len(result.model.graph.node[1].input)) == (["Concat", "Conv"], 5)


_OVER_CHANNELS = {
    "l2": "g = ReduceL2<axes=[1]>(x)  d = Max(g, eps)  u = Div(x, d)",
    "rms": "q = Mul(x, x)  g = ReduceMean<axes=[1]>(q)  a = Add(g, eps)  d = Sqrt(a)  u = Div(x, d)",
    "layer": "t = Transpose<perm=[0,2,3,1]>(x)  l = LayerNormalization(t, s)  u = Transpose<perm=[0,3,1,2]>(l)",
}


@pytest.mark.parametrize("norm", _OVER_CHANNELS)
@pytest.mark.parametrize(("gain", "op"), [((16, 1, 1), "ChannelNormConv"), ((16, 1, 4), "Conv")])
def test_a_norm_over_the_channels_at_each_place(norm, gain, op):
    text = f"""(float[B,16,H,4] x) => (float[] y) {{
        {_OVER_CHANNELS[norm]}  n = Mul(u, gain)  r = Relu(n)  y = Conv<pads=[1,1,1,1]>(r, w) }}"""
    result = check_graph(parse(text, s=(16,), gain=gain, w=(16, 16, 3, 3)), convolutions=True)
    assert (result.ops[-1], len(result.ops)) == (op, 2 if op == "Conv" else 1)
