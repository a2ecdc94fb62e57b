"""What lies between the two products: scales, masks, casts, and who else may look."""

import numpy as np
import pytest

from support.heads import HEADS, LOWEST, attend, model, taken
from support.layers import SIZES, check_layers, kinds, reasons

MASKS = f"{HEADS}, float[B,1,T,S] m, bool[B,1,T,S] c"
ZEROED = "bad = IsNaN(p) w = Where(bad, zero, p)"


@pytest.mark.parametrize(
    ("before", "absorbed"),
    [
        ("t = Identity(s)", ()),
        ("t = Mul(half, s)", ("scale",)),
        ("t = Div(s, minus)", ("scale",)),
        ("t = Add(s, zero)", ()),
        ("u = Mul(s, half) t = Add(m, u)", ("scale", "bias")),
        ("t = Where(c, s, inf)", ("condition",)),
        ("n = Not(c) t = Where(n, lowest, s)", ("condition",)),
        ("t = Where(c, s, half)", ("condition",)),
        ("u = Add(s, m) t = Add(u, m)", ("bias", "mask")),
        ("u = Where(c, s, lowest) t = Add(u, m)", ("condition", "mask")),
        ("u = Add(s, m) x = Where(c, u, inf) t = Add(x, m)", ("bias", "condition", "mask")),
    ],
)
def test_scales_and_masks(before, absorbed):
    (fused,) = taken(model(MASKS, attend(before))).report.fused
    assert fused.absorbed == absorbed


@pytest.mark.parametrize("shape", ["", "[S]", "[T,S]", "[T,1]", "[4,1,S]", "[B,1,1,S]", "[B,4,T,S]"])
@pytest.mark.parametrize(("kind", "before"), [("float", "t = Add(s, m)"), ("bool", "t = Where(m, s, inf)")])
def test_shapes_of_masks(shape, kind, before):
    taken(model(f"{HEADS}, {kind}{shape} m", attend(before)))


@pytest.mark.parametrize(
    "inputs",
    [
        "float[1,4,T,8] q, float[1,4,8,S] k, float[1,4,S,6] v, float[B,1,T,S] m",
        "float[B,4,1,8] q, float[B,4,8,S] k, float[B,4,S,6] v, float[B,1,T,S] m",
        "float[B,4,T,8] q, float[1,1,8,S] k, float[B,1,S,6] v, float[S] m",
        "float[1,1,T,8] q, float[1,1,8,S] k, float[B,4,S,6] v, float[S] m",
        "float[1,1,1,1] q, float[1,1,1,1] k, float[1,1,1,1] v, float[1] m",
    ],
)
def test_broadcasts(inputs):
    taken(model(inputs, attend("t = Add(s, m)")))


def test_a_mask_widens_a_batch_of_the_same_name():
    taken(model(MASKS, attend("t = Add(s, m)")), sizes=[{"B": 1, "T": 5, "S": 7}], m=(3, 1, 5, 7))


@pytest.mark.parametrize("empty", "BTS")
def test_empty_sizes(empty):
    taken(model(MASKS, attend("t = Add(s, m)")), sizes=[{**SIZES[0], empty: 0}])


@pytest.mark.parametrize("after", ["w = Identity(p)", ZEROED])
@pytest.mark.parametrize("before", ["t = Add(s, m)", "t = Where(c, s, far)"])
@pytest.mark.parametrize("far", [float("-inf"), LOWEST])
def test_a_row_that_is_wholly_masked(far, before, after):
    keep = np.tril(np.ones((2, 1, 5, 7), bool), -2)
    mask = np.where(keep, 0, far).astype(np.float32)
    taken(model(MASKS, attend(before, after), far=far), sizes=SIZES[:1], c=keep, m=mask)


@pytest.mark.parametrize("after", ["w = Dropout(p)", "w, unused = Dropout(p)", "w = Cast<to=1>(p)", ZEROED])
def test_after_the_softmax(after):
    assert kinds(taken(model(HEADS, attend(after=after)))) == ["*Attention"]


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12, 13, 21, 23])
def test_opsets(opset):
    before = "u = Mul(s, half) t = Add(u, m)" if opset < 9 else "u = Add(s, m) t = Where(c, u, inf)"
    body = attend(before, "w = Dropout(p)" if opset < 9 else ZEROED).replace("axis=-1", "axis=3")
    taken(model(MASKS, body, opset=opset))


HALVES = HEADS.replace("float", "float16")


@pytest.mark.parametrize(
    ("inputs", "body", "result"),
    [
        (f"{HALVES}, float16[T,S] m", attend("t = Add(s, m)"), "float16"),
        (HALVES, attend("t = Cast<to=1>(s)", "w = Cast<to=10>(p)"), "float16"),
        (f"{HALVES}, float[T,S] m", attend("u = Cast<to=1>(s) t = Add(u, m)", "w = CastLike(p, s)"), "float16"),
        (HEADS.replace("float", "float16", 2), attend(after="w = Cast<to=1>(p)"), "float"),
        (HALVES.replace("float16", "float", 2), attend(after="w = Cast<to=10>(p)"), "float16"),
    ],
)
def test_float16(inputs, body, result):
    taken(model(inputs, body, f"{result}[?,?,?,?] y"), tolerance=2e-3)


@pytest.mark.parametrize("value", ["s", "t", "p", "y"])
@pytest.mark.parametrize("reader", ["Shape", "Shape<start=-2>", "Shape<start=1, end=2>"])
def test_readers_of_a_shape(value, reader):
    inputs = "float[2,4,T,8] q, float[2,4,8,S] k, float[2,4,S,6] v"
    taken(model(inputs, f"{attend('t = Mul(s, half)')} n = {reader}({value})", "float[?,?,?,?] y, int64[?] n"))


def test_a_mask_made_from_the_shape_of_the_scores():
    before = "n = Shape<start=-2>(s) all = Expand(minus, n) m = Trilu(all) t = Add(s, m)"
    taken(model(HEADS, attend(before)))


BRANCH = """z = If(flag) <then_branch = a () => (float[?,?,?,?] r) {{ {} }},
    else_branch = b () => (float[?,?,?,?] e) {{ e = Neg(v) }}>"""


@pytest.mark.parametrize(
    ("body", "outputs", "reason"),
    [
        (attend(), ", float[?,?,?,?] s", "something else reads its scores"),
        (attend(), ", float[?,?,?,?] p", "something else reads its scores"),
        (attend(after=ZEROED), ", bool[?,?,?,?] bad", "something else reads its scores"),
        (attend(after="w, kept = Dropout(p)"), ", bool[?,?,?,?] kept", "not followed by a product"),
        (f"{attend()} z = Neg(t)", ", float[?,?,?,?] z", "something else reads its scores"),
        (f"{attend()} {BRANCH.format('r = Neg(p)')}", ", float[?,?,?,?] z", "something else reads its scores"),
        (f"{attend()} z = Size(p)", ", int64 z", "reads the shape of its scores"),
        (attend().replace("axis=-1", "axis=2"), "", "not along the last axis"),
        (attend(after="w = Mul(p, half)"), "", "not followed by a product"),
        (attend(after="bad = IsNaN(p) w = Where(bad, half, p)"), "", "something else reads its scores"),
        (attend("t = Div(s, zero)"), "", "scaled or replaced by a tensor"),
        (attend("t = Mul(s, m)"), "", "scaled or replaced by a tensor"),
        (attend("t = Where(c, s, m)"), "", "scaled or replaced by a tensor"),
        (attend("u = Add(s, m) t = Mul(u, half)"), "", "scaled after a mask"),
        (attend("t = Mul(s, huge)"), "", "scale is extreme"),
        (attend("u = Add(s, m) x = Add(u, m) t = Add(x, m)"), "", "more masks"),
    ],
)
def test_refusals(body, outputs, reason):
    result = check_layers(model(f"{MASKS}, bool flag", body, f"float[?,?,?,?] y{outputs}"))
    assert "*Attention" not in kinds(result)
    assert reason in reasons(result)


@pytest.mark.parametrize(
    ("inputs", "body", "output", "reason"),
    [
        (HEADS.replace("float", "double"), attend(), "double[?,?,?,?]", "float32 or float16"),
        (HEADS, attend("u = Cast<to=10>(s) t = Cast<to=1>(u)"), "float[?,?,?,?]", "are rounded"),
        (f"{HEADS}, float[3,1,1,1,S] m", attend("t = Add(s, m)"), "float[?,?,?,?,?]", "one rank"),
        (HEADS.replace("B,4,8,S", "8,S"), attend(), "float[?,?,?,?]", "one rank"),
        (f"{HEADS.replace('8,S', '8,1')}, float[S] m", attend("t = Add(s, m)"), "float[?,?,?,?]", "not known to fit"),
        (HEADS.replace("8", "0"), attend(), "float[?,?,?,?]", "are empty"),
    ],
)
def test_refused_types_and_shapes(inputs, body, output, reason):
    result = check_layers(model(inputs, body, f"{output} y"))
    assert "*Attention" not in kinds(result)
    assert reason in reasons(result)


def test_an_old_softmax_spans_all_but_the_first_axis():
    result = check_layers(model(HEADS, attend().replace("<axis=-1>", ""), opset=12))
    assert "not along the last axis" in reasons(result)


@pytest.mark.parametrize("is_inside", [True, False])
def test_in_a_branch(is_inside):
    turn = "k = Transpose<perm=[0,1,3,2]>(keys)"
    body = BRANCH.format(f"{turn} {attend(y='r')}") if is_inside else f"{turn} {BRANCH.format(attend(y='r'))}"
    inputs = "float[B,4,T,8] q, float[B,4,S,8] keys, float[B,4,S,6] v, bool flag"
    assert "Transpose" not in kinds(taken(model(inputs, body, "float[?,?,?,?] z")))


def test_in_a_function():
    function = f'<domain: "local", opset_import: ["" : 17]> attend (q, k, v) => (y) {{ {attend()} }}'
    taken(model(HEADS, "y = local.attend(q, k, v)", functions=function))


@pytest.mark.parametrize(
    ("inputs", "node", "opset"),
    [
        ("float[B,4,T,8] q, float[B,4,S,8] k", "y = Attention(q, k, k)", 23),
        ("float[B,T,32] q, float[B,S,32] k", "y = com.microsoft.MultiHeadAttention<num_heads=4>(q, k, k)", 17),
        ("float[B,T,32] q", "y = com.microsoft.Attention<num_heads=4>(q, packed, bias)", 17),
    ],
)
def test_other_attention_nodes_stay(inputs, node, opset):
    width = 8 if opset == 23 else 32
    body = f"{node} u = MatMul(y, weights) z = Mul(u, half)"
    output = "float[?,?,?,?] z" if opset == 23 else "float[?,?,?] z"
    original = model(inputs, body, output, opset, packed=(32, 96), bias=(96,), weights=(width, 8))
    assert kinds(check_layers(original)) == [original.graph.node[0].op_type, "*MatMul"]
