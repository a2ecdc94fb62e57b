"""The neighbours that go into a GeneralNorm, and the activations that become ours with no norm."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

import ortnorm
from ortnorm.fusion import fuse
from support.fusion import check, parse
from support.nodes import saved_by_onnxruntime

IO = "(float[B,8,T] x, float[B,8,T] other) => (float[] y)"
NORM = "n = InstanceNormalization(x, s, b)"
WEIGHTS = {"s": (8,), "b": (8,), "c": (8, 1), "half": (4, 1), "one": 1.0, "two": 2.0}
WEIGHTS |= {"i0": [0], "i1": [1], "i2": [2], "i4": [4], "i8": [8], "sizes": [3, 5]}
SNAKE = "t = Mul(c, n)  u = Sin(t)  v = Pow(u, two)  w = Div(v, c)  y = Add(n, w)"
GLU = "p, q = Split<axis=1>(n)  g = Sigmoid(q)  y = Mul(p, g)"
SLICED = "p = Slice(n, i0, i4, i1)  q = Slice(n, i4, i8, i1)"


def fused(body, io=IO, **options):
    return check(parse(f"{io} {{ {body} }}", **WEIGHTS), **options)


@pytest.mark.parametrize(
    ("body", "absorbed"),
    [
        ("y = PRelu(n, c)", ["prelu"]),
        ("y = Add(other, n)", ["residual"]),
        ("y = Add(x, n)", ["residual"]),
        ("a = Add(n, other)  y = Relu(a)", ["residual", "relu"]),
        ("r = Relu(n)  m = Mul(r, c)  y = Add(m, c)", ["relu", "output_scale", "output_bias"]),
        (
            "k = Add(one, other)  m = Mul(n, k)  a = Add(m, other)  y = Add(a, x)",
            ["output_scale", "output_bias", "residual"],
        ),
        (SNAKE, ["snake"]),
        (SNAKE.replace("Pow(u, two)", "Mul(u, u)").replace("Div(v, c)", "Mul(c, v)"), ["snake"]),
        (GLU, ["glu"]),
        (GLU.replace("y =", "m =") + "  y = Mul(half, m)", ["glu", "output_scale"]),
        (f"{SLICED}  y = Mul(q, p)", ["glu"]),
        (f"{SLICED}  g = Sigmoid(p)  a = Mul(p, g)  y = Mul(a, q)", ["glu"]),
    ],
)
def test_what_follows_a_norm(body, absorbed):
    result = fused(f"{NORM}  {body}")
    assert [op for op in result.ops if op != "Reciprocal"] == ["GeneralNorm"]
    assert list(result.report.fused[0].absorbed) == ["scale", "bias", *absorbed]


@pytest.mark.parametrize(
    "body",
    [
        SNAKE.replace("Sin", "Cos"),
        SNAKE.replace("Pow(u, two)", "Pow(u, one)"),
        SNAKE.replace("Div(v, c)", "Div(c, v)"),
        SNAKE.replace("Add(n, w)", "Sub(n, w)"),
        GLU.replace("Mul(p, g)", "Mul(q, g)"),
        GLU.replace("Mul(p, g)", "Add(p, g)"),
        "p, q = Split<axis=1>(n, sizes)  y = Concat<axis=1>(q, p)",
        "p = Slice(n, i0, i4, i1)  q = Slice(n, i0, i8, i1, i2)  y = Mul(p, q)",
        "p = Slice(n, i0, i4, i1)  q = Slice(n, i1, i8, i1, i2)  y = Mul(p, q)",
        "y = Sub(other, n)",
    ],
)
def test_look_alikes_stay(body):
    assert "GeneralNorm" not in fused(f"{NORM}  {body}", tolerance=1e-3).ops


def test_a_prelu_before_a_norm():
    result = fused("p = PRelu(x, c)  y = InstanceNormalization(p, s, b)")
    assert (result.ops, result.report.fused[0].absorbed) == (["GeneralNorm"], ("prelu", "scale", "bias"))
    assert "PRelu" in fused("p = PRelu(x, c)  n = InstanceNormalization(p, s, b)  y = Sub(n, p)").ops


def test_a_sum_that_is_read_before_the_epilogue_ends():
    result = fused(
        "t = Add(x, other)  e = Exp(t)  n = InstanceNormalization(t, s, b)  m = Mul(n, other)  y = Add(m, e)"
    )
    assert result.ops == ["GeneralNorm", "Exp", "Add"]


def test_a_result_whose_shape_is_read():
    result = fused(f"{NORM}  z = Shape(n)  a = Add(n, other)  y = Reshape(a, z)")
    assert result.ops == ["Shape", "GeneralNorm", "Reshape"]


def test_parameters_between_two_transposes():
    body = f"{NORM}  t = Transpose<perm=[0,2,1]>(n)  m = Mul(s, t)  a = Add(m, b)  y = Transpose<perm=[0,2,1]>(a)"
    assert fused(body).ops == ["InstanceNorm"]
    assert fused(body.replace("y = Transpose<perm=[0,2,1]>", "y = Transpose<perm=[1,0,2]>")).ops.count("Transpose") == 2


@pytest.mark.parametrize("body", ["y = PRelu(n, c)", SNAKE, GLU, "p = Softplus(n)  t = Tanh(p)  y = Mul(n, t)"])
def test_with_no_norm_only_on_the_cpu_s_own_path(body):
    body = f"n = Neg(x)  {body}"
    assert [op for op in fused(body, convolutions=True).ops if op != "Reciprocal"] == ["Neg", "Activation"]
    assert "Activation" not in fused(body).ops
    assert not fused(body, "(float[2,8,5] x) => (float[] y)", convolutions=True).report.changed


def test_a_gpu_keeps_its_own_elementwise_kernels():
    model = ir.from_proto(parse(f"{IO} {{ {NORM}  y = Add(n, other) }}", **WEIGHTS))
    assert [entry.op for entry in fuse(model, convolutions=False, for_gpu=True).fused] == ["InstanceNorm"]


def quantized_model(dtype, scale=()):
    text = """(float[B,8,T] x) => (float[B,8,T] y) {
        q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)
        k = DequantizeLinear(bytes, s)  n = InstanceNormalization(d, k, b)  a = Relu(n)
         r = QuantizeLinear(a, step, zero)
        y = DequantizeLinear(r, step, zero) }"""
    return parse(
        text,
        step=np.full(scale, 0.0625, np.float32),
        zero=np.full(scale, 77, dtype),
        s=0.1,
        b=(8,),
        bytes=np.arange(8, dtype=dtype),
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_norm_between_quantizers_takes_their_bytes(dtype):
    assert check(quantized_model(dtype)).ops[-2:] == ["QuantizedNorm", "DequantizeLinear"]


def test_one_between_quantizers_for_each_channel_is_fused_in_float():
    assert check(quantized_model(np.uint8, (8,))).ops[-3:] == ["InstanceNorm", "QuantizeLinear", "DequantizeLinear"]


def test_the_convolutions_beside_an_int8_norm_stay_quantized(tmp_path):
    def pair(source, result):
        return f"{result}q = QuantizeLinear({source}, step, zero)  {result} = DequantizeLinear({result}q, step, zero)"

    text = f"""(float[1,8,6,6] x) => (float[1,8,6,6] y) {{ {pair("x", "a")}  w = DequantizeLinear(bytes, step, none)
        c = Conv(a, w)  {pair("c", "d")}  n = InstanceNormalization(d, s, s)  {pair("n", "e")}
        f = Conv(e, w)  {pair("f", "y")} }}"""
    weights = np.arange(-32, 32, dtype=np.int8).reshape(8, 8, 1, 1) // 4
    model = parse(text, step=0.0625, zero=np.int8(-9), none=np.int8(0), bytes=weights, s=(8,))
    result = check(model, 0.05)
    _, saved = saved_by_onnxruntime(result.model, ortnorm.register(onnxruntime.SessionOptions()), tmp_path)
    assert [node.op_type for node in saved.graph.node][1:-1] == ["QLinearConv", "QuantizedNorm", "QLinearConv"]
