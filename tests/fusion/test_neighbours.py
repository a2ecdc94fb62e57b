"""What goes into a norm's node, and what must stay outside it."""

import numpy as np
import pytest

from support.fusion import check, parse

TOKENS = "float[B,T,8] x, float[B,T,8] r"
NORM = {"s": (8,), "b": (8,)}


def test_sum_that_others_read_becomes_an_output():
    text = f"""({TOKENS}) => (float[B,T,8] y, float[B,T,8] z) {{
        total = Add(x, r)  z = Neg(total)  k = Abs(b)  n = LayerNormalization(total, s)  y = Add(n, k) }}"""
    assert check(parse(text, **NORM)).ops == ["Abs", "LayerNorm", "Neg"]


def test_add_stays_when_the_modulation_depends_on_it():
    text = f"""({TOKENS}) => (float[B,T,8] y) {{
        total = Add(x, r)  k = ReduceMax<axes=[1]>(total)  n = LayerNormalization(total, s)  y = Mul(n, k) }}"""
    assert check(parse(text, **NORM)).ops == ["Add", "ReduceMax", "LayerNorm"]


@pytest.mark.parametrize("shapes", [((1, 5, 8), (2, 1, 8)), ((2, 5, 8), (1, 1, 8))])
def test_addends_broadcast_both_ways_whatever_their_names_say(shapes):
    model = parse(f"({TOKENS}) => (float[B,T,8] y) {{ total = Add(x, r)  y = LayerNormalization(total, s) }}", **NORM)
    assert check(model, x=shapes[0], r=shapes[1]).ops == ["LayerNorm"]


def test_addend_of_lower_rank_goes_to_skip():
    text = "(float[B,8,T] x) => (float[B,8,T] y) { total = Add(e, x)  y = InstanceNormalization(total, s, b) }"
    assert check(parse(text, e=(8, 1), **NORM)).model.graph.node[0].input[0] == "x"


@pytest.mark.parametrize(
    ("shape", "producer", "stays"),
    [
        ("B,8,H,W", "p = Conv(x, kernel)  total = Add(p, x)", True),
        ("B,8,H,W", "p = Conv(x, kernel)  e = GlobalMaxPool(x)  total = Add(p, e)", False),
        ("B,8", "p = MatMul(x, matrix)  total = Add(p, b)", True),
        ("B,T,8", "p = MatMul(x, matrix)  q = Add(b, p)  total = Add(x, q)", False),
    ],
)
def test_add_stays_if_onnxruntime_fuses_it_upstream(shape, producer, stays):
    text = (
        f"(float[{shape}] x) => (float[{shape}] y) {{ {producer}  y = GroupNormalization<num_groups=2>(total, s, b) }}"
    )
    model = parse(
        text.replace("GroupNormalization<num_groups=2>", "LayerNormalization") if "T" in shape else text,
        21,
        kernel=(8, 8, 1, 1),
        matrix=(8, 8),
        **NORM,
    )
    assert ("Add" in check(model, 1e-4).ops) == stays


@pytest.mark.parametrize(
    ("shape", "op"), [("B,1,8", "Layer"), ("1,1,8", "Layer"), ("B,T,8", "General"), ("B,T,1", "General")]
)
def test_modulation_for_each_token_goes_into_the_epilogue(shape, op):
    text = f"(float[B,T,8] x, float[{shape}] m) => (float[B,T,8] y) {{ n = LayerNormalization(x, s)  y = Mul(n, m) }}"
    assert check(parse(text, **NORM)).ops == [f"{op}Norm"]


@pytest.mark.parametrize(("content", "ops"), [("1", ["InstanceNorm", "Mul"]), ("N", ["GeneralNorm"])])
def test_modulation_that_enlarges_the_batch(content, ops):
    text = f"""(float[{content},8,T] x, float[B,8,1] m) => (float[B,8,T] y) {{
        n = InstanceNormalization(x, s, b)  y = Mul(n, m) }}"""
    assert check(parse(text, **NORM), x=(1, 8, 5)).ops == ops


@pytest.mark.parametrize(("axis", "ops"), [(1, ["ConcatGroupNorm"]), (2, ["Concat", "InstanceNorm"])])
def test_only_a_channel_concat_is_absorbed(axis, ops):
    text = f"""(float[B,{4 * axis},T] x) => (float[] y, float[] joined) {{
        joined = Concat<axis={axis}>(x, x)  y = InstanceNormalization(joined, s, b) }}"""
    assert check(parse(text, **NORM)).ops == ops


@pytest.mark.parametrize("layers", [3, 7])
def test_dense_block_builds_only_the_joined_tensor_that_leaves_it(layers, monkeypatch):
    monkeypatch.setattr("ortnorm.fusion.common._joins.MAX_PARTS", 4)
    block = " ".join(
        f"n{i} = BatchNormalization(x{i}, s{i}, s{i}, s{i}, s{i})  c{i} = ReduceMax<axes=[1]>(n{i})"
        f"  x{i + 1} = Concat<axis=1>(x{i}, c{i})"
        for i in range(layers)
    )
    text = f"(float[B,2,T] x0) => (float[] x{layers - 1}, float[] c{layers - 1}) {{ {block} }}".replace(
        f"x{layers} = Concat<axis=1>(x{layers - 1}, c{layers - 1})", ""
    )
    result = check(parse(text, **{f"s{i}": (2 + i,) for i in range(layers)}), 1e-4)
    nodes = [node for node in result.model.graph.node if node.op_type == "ConcatBatchNorm"]
    assert [len(node.output) > 1 for node in nodes] == [False] * (layers - 2) + [True]
    assert max(len(node.input) - 8 for node in nodes) == min(layers, 4)
    assert layers > 4 or "Concat" not in result.ops


@pytest.mark.parametrize(
    ("nodes", "activation"),
    [
        ("y = Max(zero, n)", b"relu"),
        ("y = Clip(n, zero)", b"relu"),
        ("y = PRelu(n, slope)", b"leaky_relu"),
        ('y = Gelu<approximate="tanh">(n)', b"gelu_tanh"),
        ("y = com.microsoft.Gelu(n)", b"gelu"),
        ("y = com.microsoft.FastGelu(n)", b"gelu_tanh"),
        ("y = com.microsoft.QuickGelu<alpha=1.0>(n)", b"silu"),
        ("y = Mish(n)", b"mish"),
        ("p = Softplus(n)  t = Tanh(p)  y = Mul(t, n)", b"mish"),
        ("p = Softplus(n)  t = Sigmoid(p)  y = Mul(t, n)", None),
        ("p = Softplus(n)  t = Tanh(p)  y = Mul(t, p)", None),
        ("y = com.microsoft.QuickGelu(n)", None),
        ("y = com.microsoft.FastGelu(n, b)", None),
        ("y = Clip(n, zero, slope)", None),
        ("y = PRelu(n, b)", None),
        ("y = PRelu(n, n)", None),
        ("g = Sigmoid(n)  a = Mul(n, g)  y = Mul(a, g)", None),
        ("g = Sigmoid(n)  a = Mul(n, g)  y = Add(a, n)", None),
    ],
)
def test_activation(nodes, activation):
    text = f"(float[B,T,8] x) => (float[B,T,8] y) {{ n = LayerNormalization(x, s)  {nodes} }}"
    assert check(parse(text, 21, zero=0.0, slope=0.25, **NORM)).attributes.get("activation") == activation


def test_shape_of_an_absorbed_value_is_taken_from_the_input():
    text = """(float[B,T,8] x) => (float[B,T,8] y, int64[3] shape) {
        n = LayerNormalization(x, s)  shape = Shape(n)  y = Relu(n) }"""
    assert check(parse(text, **NORM)).ops == ["Shape", "LayerNorm"]


def test_rms_norm_gives_the_type_of_its_scale():
    text = """(float[B,T,8] x) => (float16[B,T,8] y) {
        square = Mul(x, x)  m = ReduceMean<axes=[-1]>(square)  shifted = Add(m, eps)  rms = Sqrt(shifted)
        n = Div(x, rms)  half = Cast<to=10>(n)  y = Mul(half, w) }"""
    assert check(parse(text, w=np.linspace(0.5, 2, 8).astype(np.float16)), 2e-3).ops == ["RMSNorm"]
