"""Standard and contrib norm nodes, Pow and Shape."""

import numpy as np
import onnx
import pytest

from support.fusion import check, parse, random_feeds, rewrite

IMAGE = "(float[B,4,H,W] x) => (float[B,4,H,W] y)"
BATCH = {"s": (4,), "b": (4,), "m": (4,), "v": (4,)}


def group_norm(x, groups, scale, bias):
    view = x.astype(np.float64).reshape(len(x), groups, -1)
    n = (view - view.mean(2, keepdims=True)) / np.sqrt(view.var(2, keepdims=True) + 1e-5)
    return n.reshape(x.shape) * scale[:, None, None] + bias[:, None, None]


@pytest.mark.parametrize("opset", [7, 9, 14, 15])
def test_batch_norm_of_each_opset(opset):
    model = parse(f"{IMAGE} {{ n = BatchNormalization(x, s, b, m, v)  y = Relu(n) }}", opset, **BATCH)
    assert check(model).ops == ["BatchNorm"]


@pytest.mark.parametrize("inputs", ["", ", float[2] s, float[2] b"])
@pytest.mark.parametrize("channels", ["4", "C"])
def test_group_norm_18_has_a_scale_for_each_group(inputs, channels):
    scale, bias = np.array([2, 3], "f"), np.array([-1, 1], "f")
    text = f"(float[B,{channels},H,W] x{inputs}) => (float[] y) {{ y = GroupNormalization<num_groups=2>(x, s, b) }}"
    model = parse(text, 18, s=scale, b=bias)
    x = random_feeds(model, x=(2, 4, 3, 5))["x"]
    assert check(model, want=[group_norm(x, 2, scale.repeat(2), bias.repeat(2))], x=x).ops[-1] == "GroupNorm"


@pytest.mark.parametrize("skip_shape", ["B,4", "B,1,1,4", "B,H,W,4"])
def test_skip_group_norm_takes_each_shape_of_skip(skip_shape):
    scale, bias = np.arange(1, 5, dtype="f"), np.ones(4, "f")
    text = f"""(float[B,H,W,4] x, float[{skip_shape}] skip) => (float[B,H,W,4] y, float[B,H,W,4] total) {{
        y, total = com.microsoft.SkipGroupNorm<groups=2, activation=0>(x, s, b, skip, s) }}"""
    model = parse(text, s=scale, b=bias)
    x, skip = random_feeds(model).values()
    total = x + (skip[:, None, None] if skip.ndim == 2 else skip) + scale
    y = group_norm(total.transpose(0, 3, 1, 2), 2, scale, bias).transpose(0, 2, 3, 1)
    assert check(model, want=[y, total]).ops[-1] == "GroupNorm"


@pytest.mark.parametrize("call", ["SkipLayerNormalization(x, r, s, b, b)", "SkipSimplifiedLayerNormalization(x, r, s)"])
def test_skip_layer_norm_whose_sum_is_read_before_the_chain_ends(call):
    text = f"""(float[B,T,4] x, float[B,T,4] r) => (float[B,T,4] y, float[B,T,4] z) {{
        n, , , total = com.microsoft.{call}  z = Neg(total)  k = Abs(s)  scaled = Mul(n, k)  y = Relu(scaled) }}"""
    result = check(parse(text, s=(4,), b=(4,)))
    assert (len(result.ops), result.ops[0], result.ops[2]) == (3, "Abs", "Neg")


def test_scale_computed_from_the_mean_output_stays_outside():
    text = """(float[1,1,4] x) => (float[1,1,4] y) { n, mean = LayerNormalization(x, s)  y = Add(n, mean) }"""
    assert check(parse(text, s=(4,))).ops == ["LayerNorm", "Add"]


def test_simplified_layer_norm():
    model = parse(f"{IMAGE} {{ y = SimplifiedLayerNormalization<axis=-1, epsilon=0.1>(x, s) }}", s=(4,))
    assert check(model).ops == ["RMSNorm"]


@pytest.mark.parametrize(
    "node", ["InstanceNormalization(x, s, b)", "BatchNormalization(x, s, b, m, v)", "LayerNormalization<axis=2>(x, s)"]
)
def test_node_of_unknown_rank(node):
    model = parse(f"(float[] x) => (float[] y) {{ n = {node}  y = Relu(n) }}", **BATCH)
    assert len(check(model, x=(2, 4, 4)).ops) == 1


def test_batch_norm_between_transposes_goes_channels_last():
    text = """(float[B,H,W,4] x) => (float[B,H,W,4] y) {
        t = Transpose<perm=[0,3,1,2]>(x)  n = BatchNormalization(t, s, b, m, v)
        back = Transpose<perm=[0,2,3,1]>(n)  y = Relu(back) }"""
    result = check(parse(text, **BATCH))
    assert (result.ops, result.attributes["channels_last"]) == (["BatchNorm"], 1)


def test_batch_norm_stays_only_if_its_conv_can_take_it():
    body = "c = Conv(x, w)  n = BatchNormalization(c, s, b, m, v)"
    weights = {**BATCH, "w": (4, 4, 1, 1)}
    assert "folds it into the Conv" in check(parse(f"{IMAGE} {{ {body} y = Relu(n) }}", **weights)).reasons
    assert "folds it" not in check(parse(f"{IMAGE} {{ {body} y = Add(n, c) }}", **weights)).reasons


@pytest.mark.parametrize(("middle", "stays"), [("Add(c, x)", True), ("Relu(c)", True), ("Neg(c)", False)])
def test_batch_norm_stays_in_the_blocked_layout_of_the_convolution_before_it(middle, stays):
    text = f"""(float[B,16,H,W] x) => (float[B,16,H,W] y) {{
        c = Conv(x, w)  total = {middle}  n = BatchNormalization(total, s, s, s, s)  y = Relu(n) }}"""
    assert ("blocked layout" in check(parse(text, w=(16, 16, 1, 1), s=(16,))).reasons) == stays


@pytest.mark.parametrize(
    ("node", "opset", "reason"),
    [
        ("y = GroupNormalization<num_groups=3>(x, s, b)", 21, "3 groups do not divide 4 channels"),
        ("y = GroupNormalization<num_groups=0>(x, s, b)", 21, "number of groups is 0"),
        ("y = GroupNormalization<num_groups=2>(x, s, b)", 18, "one element for each of 2 groups"),
        ("y = LayerNormalization<axis=1>(x, flat)", 17, "does not broadcast"),
        ("y = LayerNormalization<axis=7>(x, s)", 17, "axis 7 is out of range"),
        ("y = LayerNormalization<epsilon=-1.0>(x, s)", 17, "epsilon is -1"),
        ("y = BatchNormalization<spatial=0>(x, flat, flat, flat, flat)", 7, "spatial=0"),
        ("y, p, q, r, t = BatchNormalization(x, s, b, m, v)", 9, "training outputs"),
        ("y = com.microsoft.GroupNorm<activation=0>(x, s, b)", 17, "groups is missing"),
        ("y = MeanVarianceNormalization<axes=[0, 2]>(x)", 17, "axes that no norm takes"),
        ("y = LpNormalization<p=1>(x)", 17, "an L1 norm"),
        ("y = LpNormalization<axis=4>(x)", 17, "out of range"),
        ("y = LRN<size=3>(x)", 17, "a window of channels"),
    ],
)
def test_refusal_gives_its_reason(node, opset, reason):
    result = rewrite(parse(f"{IMAGE} {{ {node} }}", opset, flat=(8, 1, 1), **BATCH))
    assert not result.report.fused
    assert reason in result.reasons


@pytest.mark.parametrize(
    ("base", "exponent", "ours"),
    [("float", "float", False), ("double", "int32", False), ("float", "uint8", True), ("int64", "int64", True)],
)
def test_pow_is_ours_only_where_stock_falls_short(base, exponent, ours):
    result = rewrite(parse(f"({base}[3] x, {exponent}[3] e) => ({base}[3] y) {{ y = Pow(x, e) }}"))
    assert bool(result.report.fused) == ours


@pytest.mark.parametrize("exponent", [0.5, -2.0, 2.0, 3.0, 1.7])
@pytest.mark.parametrize("kind", ["float", "double"])
def test_pow_is_ours_where_it_is_faster(kind, exponent):
    result = check(parse(f"({kind}[B,T] x) => ({kind}[B,T] y) {{ a = Abs(x)  y = Pow(a, e) }}", e=exponent))
    assert bool(result.report.fused) == (kind == "float" or exponent != 1.7)


def test_small_constant_pow_stays_foldable():
    assert not rewrite(parse("() => (int64[1] y) { y = Pow(two, two) }", two=[2])).report.fused


@pytest.mark.parametrize(("bounds", "folds"), [("start=1, end=3", True), ("start=-1", False), ("start=3, end=1", True)])
def test_shape_folds_when_its_slice_is_static(bounds, folds):
    result = check(parse(f"(float[B,3,8,T] x) => (int64[?] y) {{ y = Shape<{bounds}>(x) }}"))
    assert (result.report.folded_shapes, result.ops) == ((1, []) if folds else (0, ["Shape"]))


def test_shape_is_not_folded_on_the_word_of_a_name():
    text = """(float[B,3] x, float[B,3] z) => (int64[1] y, float[2,3] r) { r = Reshape(z, six)  y = Shape<end=1>(x) }"""
    assert check(parse(text, six=[2, 3]), x=(7, 3)).report.folded_shapes == 0


def test_names_metadata_and_unrelated_dead_code_survive():
    model = parse(f"{IMAGE} {{ unused = Neg(x)  [norm] y = InstanceNormalization(x, s, b) }}", **BATCH)
    model.doc_string = model.graph.node[1].doc_string = "text"
    onnx.helper.set_model_props(model, {"key": "value"})
    result = check(model).model
    assert [(node.op_type, node.name) for node in result.graph.node][1:] == [("InstanceNorm", "norm")]
    assert (result.doc_string, result.graph.node[1].doc_string) == ("text", "text")
    assert result.metadata_props == model.metadata_props
    assert [tensor.name for tensor in result.graph.initializer] == list(BATCH)


@pytest.mark.parametrize("opset", [9, 10, 11])
def test_named_sizes_do_not_outlive_a_slice_in_the_function_body(opset):
    body = "n = InstanceNormalization(x, g, b) y = Relu(n)"
    result = check(parse(f"(float[B,4,H,W] x) => (float[B,4,H,W] y) {{ {body} }}", opset, g=(4,), b=(4,)))
    assert result.ops == ["InstanceNorm"]


@pytest.mark.parametrize("node", ["InstanceNormalization(c, g, g)", "Pow(c, four)"])
@pytest.mark.parametrize(("opset", "axis", "fused"), [(10, 2, 0), (10, -1, 0), (10, 1, 1), (11, 2, 1)])
def test_a_size_that_a_slice_of_opset_10_cuts_gets_no_name(node, opset, axis, fused):
    text = f"""(float[1,4,H,W] x) => (float[] y) {{
        c = Conv(x, w)
        n = {node}
        s = Slice(n, start, end, axes)
        p = Neg(s)
        q = Softplus(p)
        top = ReduceMax(q)
        r = Add(n, top)
        u = Softplus(r)
        y = Neg(u)
    }}"""
    model = parse(text, opset, w=(4, 4, 3, 3), g=(4,), four=4.0, start=[0], end=[1], axes=[axis])
    assert len(check(model).report.fused) == fused


@pytest.mark.parametrize("opset", [7, 13, 18])
def test_a_stale_output_shape_does_not_reach_a_reshape(opset):
    text = """(float[B,4,H,W] x) => (float[1,4,2,2] y) {
        g = Reshape(x, split)  i = InstanceNormalization(g, one, zero)  shape = Shape(x)  y = Reshape(i, shape) }"""
    assert check(parse(text, opset, split=[0, 2, -1], one=np.ones(2, "f"), zero=np.zeros(2, "f"))).ops == ["GroupNorm"]


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ("h = com.microsoft.NhwcConv(x, w)  n = com.microsoft.GroupNorm<groups=2, activation=0>(h, s, s)", 17),
        ("h = com.microsoft.FusedMatMul(x, w)  n = BatchNormalization(h, s, s, s, s)", 17),
        ("h = com.microsoft.BiasSplitGelu(x, s)  t = Softmax(h)  n = BatchNormalization(t, s, s, s, s)", 17),
        ("h = local.Unknown(x)  n = BatchNormalization(h, s, s, s, s)", 14),
        ("h = local.Unknown(x)  n = LayerNormalization(h, s)", 17),
    ],
)
def test_the_type_after_a_foreign_op_comes_from_its_schema_or_the_weights(nodes, opset):
    model = parse(f"(float[B,4,4,4] x) => (float[] y) {{ {nodes}  y = Neg(n) }}", opset, w=(4, 1, 1, 4), s=(4,))
    assert len(rewrite(model).report.fused) == 1
