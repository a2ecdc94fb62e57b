"""The shapes of our matrix products and of our Attention."""

import pytest

from ortnorm import dims
from ortnorm._ops import DOMAIN
from support.fusion import parse


def analyze(inputs, node, **constants):
    model = parse(f"({inputs}) => (float[] y) {{ {node.replace('= ', f'= {DOMAIN}.', 1)} }}", 18, **constants)
    model.opset_import.add(domain=DOMAIN, version=1)
    return dims.analyze(model)


@pytest.mark.parametrize(
    ("inputs", "node", "shape"),
    [
        ("float[B,T,8] x", "y = MatMul(x, w)", ("B", "T", 6)),
        ("float[8] x", "y = MatMul(x, w)", (6,)),
        ("float[B,6] x", "y = MatMul<transposed=1>(x, w)", ("B", 8)),
        ("float[B,8] x", 'y = MatMul<gate="second_half">(x, w)', ("B", 3)),
        ("float[B,8] x", 'y = MatMul<gate="sibling">(x, w, , w)', ("B", 6)),
        ("float[1,T,8] x, float[B,1,6] r", "y = MatMul(x, w, , , , , , , r)", ("B", "T", 6)),
        ("float[B,T,8] x, float[] u", "y = MatMul(x, u)", ("B", "T", "y[2]")),
        ("float[1,8] x, float[] r", "y = MatMul(x, w, , , , , , , r)", ("y[0]", 6)),
        ("float[B,8,H,W] x", "y = MatMul<x_channels_first=1>(x, w)", ("B", "H", "W", 6)),
        ("float[B,H,W,8] x", 'y = MatMul<y_channels_first=1, gate="first_half">(x, w)', ("B", 3, "H", "W")),
        ("float[B,1,8] x, float[6,T] r", "y = MatMul<y_channels_first=1>(x, w, , , , , , , r)", ("B", 6, "T")),
        ("float[B,8,T] x", "z, y = MatMul<x_channels_first=1, y_channels_first=1>(x, w, , w)", ("B", "T", 6)),
        ("float[B,8] x", "y = MatMul<x_channels_first=1>(x, w)", None),
        ("float[8] x", "y = MatMul<y_channels_first=1>(x, w)", None),
        ("float[] x", "y = MatMul(x, w)", None),
        ("float[B,8] x", 'y = MatMul<gate="other">(x, w)', None),
    ],
)
def test_matmul(inputs, node, shape):
    assert analyze(inputs, node, w=(8, 6)).shape("y") == shape


@pytest.mark.parametrize("op", ["LayerNormMatMul", "RMSNormMatMul"])
def test_every_output_of_a_product_with_a_norm(op):
    node = f"y, y2, y3, sum, normalized = {op}(x, w, , w2, , w3, , , , , , skip)"
    found = analyze("float[T,K] x, float[B,1,1] skip", node, w=(8, 6), w2=(8, 2), w3=(8, 3))
    shapes = [found.shape(name) for name in ("y", "y2", "y3", "sum", "normalized")]
    assert shapes == [("B", "T", size) for size in (6, 2, 3, 8, 8)]


_PACKED = "q_slice=[2,0,1], k_slice=[2,1,2], v_slice=[2,2,3], q_axes=[0,3,1,4], k_axes=[0,3,1,4], v_axes=[0,3,1,4]"


@pytest.mark.parametrize(
    ("inputs", "node", "shape"),
    [
        ("float[L,8] q, float[S,8] k, float[S,3] v", "y = Attention(q, k, v)", ("L", 3)),
        ("float[1,L,8] q, float[1,S,8] k, float[B,S,3] v", "y = Attention(q, k, v)", ("B", "L", 3)),
        ("float[1,1,8] q, float[1,S,8] k, float[B,L,1] m", "y = Attention(q, k, k, , , , m)", ("B", "L", 8)),
        ("float[B,T,3,4,8] x", f"y = Attention<{_PACKED}, y_axes=[0,2,1,3]>(x, x, x)", ("B", "T", 4, 8)),
        ("float[B,1,L,8] q, float[B,2,S,8] k", "y = Attention<k_repeats=3, v_repeats=3>(q, k, k)", ("B", 6, "L", 8)),
        ("float[L,8] q, float[] k", "y = Attention<k_axes=[1,0], v_axes=[1,0]>(q, k, k)", ("L", "y[1]")),
        ("float[] q, float[S,8] k", "y = Attention(q, k, k)", None),
        ("float[B,L,8] q, float[S,8] k", "y = Attention(q, k, k)", None),
        ("float[L,8] q", "y = Attention<y_axes=[0,0]>(q, q, q)", None),
    ],
)
def test_attention(inputs, node, shape):
    assert analyze(inputs, node).shape("y") == shape


def test_attention_proves_its_summed_axes_equal():
    found = analyze("float[L,D] q, float[S,C] k, float[T,3] v", "y = Attention(q, k, v)")
    assert found.same_dim("q", 1, "k", 1)
    assert found.same_dim("k", 0, "v", 0)
