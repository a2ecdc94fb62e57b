"""Products that stay, each with its line in the report."""

import numpy as np
import pytest

from support.fusion import rewrite
from support.layers import check_layers, kinds, reasons
from support.linears import fused, model

CONSTANTS = {"codes": np.ones((8, 8), np.int8), "stack": (1, 8, 8), "rows": (5, 8)}


@pytest.mark.parametrize(
    ("inputs", "product", "reason"),
    [
        ("float[5,8] x, float[8,8] w", "p = MatMul(x, w)", "may change"),
        ("float[5,8] x", "p = MatMul(rows, w)", "data is constant"),
        ("float[5,8] x", "s = MatMul(x, stack) p = Reshape(s, flat)", "one matrix"),
        ("float[8,8] x", "p = Gemm<transA=1>(x, w)", "transposes or scales"),
        ("float[5,8] x", "p = Gemm<alpha=2.0>(x, w)", "transposes or scales"),
        ("float[5,8] x", "p = Gemm<beta=2.0>(x, w, b)", "its C is scaled"),
        ("float[5,8] x", "p = Gemm(x, w, rows)", "one value for each column"),
        ("float[5,8] x", "p = Gemm(x, w, x)", "one value for each column"),
        ("float[5,8] x", "d = DequantizeLinear(codes, half) t = Transpose(d) p = MatMul(x, t)", "may change"),
        ("int8[5,8] x", "i = MatMulInteger(x, codes) p = Cast<to=1>(i)", "it is quantized"),
        ("float[5,8] x", "m = MatMul(x, w) q = QuantizeLinear(m, half) p = DequantizeLinear(q, half)", "quantized"),
        ("float[5,8] x", "m = MatMul(x, w) p = BatchNormalization(m, gamma, beta, b, ones)", "folds the Batch"),
    ],
)
def test_reasons(inputs, product, reason):
    original = model(f"{product} y = Gelu(p)", inputs, "float[?,?] y", **CONSTANTS, ones=np.ones(8, np.float32))
    result = rewrite(original, convolutions=True)
    assert "*MatMul" not in kinds(result)
    assert reason in reasons(result)


def test_quantized_weights():
    original = model("d = DequantizeLinear(codes, half) p = MatMul(x, d) y = Gelu(p)", **CONSTANTS)
    assert "quantized" in reasons(rewrite(original, convolutions=True))


def test_an_activation_on_few_columns():
    assert "so few columns" in reasons(check_layers(model("p = MatMul(x, w) y = Gelu(p)", w=(8, 3))))


def test_float64():
    original = model("p = MatMul(x, w) y = Add(p, x)", "double[B,T,8] x", "double[?,?,?] y", dtype=np.float64)
    assert "float32 or float16" in reasons(check_layers(original))


def test_a_bare_product_must_be_large():
    body = "p = MatMul(x, w) y = Add(p, b)"
    assert "it is small" in reasons(check_layers(model(body, "float[2,5,8] x")))
    assert fused(model(body, "float[2,5,512] x", w=(512, 512), b=(512,))) == "*MatMul"


def test_a_product_of_computed_tensors_is_no_layer():
    result = check_layers(model("y = MatMul(x, z)", "float[B,T,8] x, float[8,8] z"))
    assert not result.report.changed
    assert not reasons(result)
