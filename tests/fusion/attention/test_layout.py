"""Reading and writing through the nodes that part and join the heads."""

import pytest

from support.heads import JOINED, attend, model, parted, taken
from support.layers import SIZES, check_layers, kinds, reasons

ROWS = "float[?,?,?] y"
CORE = f"{attend('t = Mul(s, half)', y='o')} {JOINED}"
COPIES = {"Transpose", "Split", "Slice", "Expand"}
ALL_SIZES = (*SIZES, {**SIZES[0], "B": 0})


def in_place(original, **options):
    result = taken(original, **options)
    assert not COPIES.intersection(kinds(result))
    return result


@pytest.mark.parametrize(
    ("inputs", "names"),
    [
        ("float[B,T,32] a", "aaa"),
        ("float[B,T,32] a, float[B,S,32] b", "abb"),
        ("float[1,1,32] a, float[1,S,32] b, float[1,S,32] c", "abc"),
    ],
)
def test_heads(inputs, names):
    in_place(model(inputs, f"{parted(*names)} {CORE}", ROWS), sizes=ALL_SIZES)


@pytest.mark.parametrize("name", ["q4", "q", "k", "v", "o", "o4"])
def test_a_value_on_the_way_is_an_output(name):
    taken(model("float[B,T,32] a", f"{parted(*'aaa')} {CORE}", f"{ROWS}, float[?,?,?,?] {name}"))


@pytest.mark.parametrize("name", ["q", "k", "o", "o4"])
def test_the_shape_of_a_value_on_the_way_is_read(name):
    in_place(model("float[B,T,32] a", f"{parted(*'aaa')} {CORE} n = Shape({name})", f"{ROWS}, int64[4] n"))


PACKED = {
    "Split": f"a, b, c = Split<axis=-1>(x) {parted()}",
    "Slice": f"c = Slice(x, l0, l32, l2) a = Slice(x, l32, l64, l2) b = Slice(x, l64, l96, rest) {parted()}",
    "Gather": """r = Reshape(x, thirds) all = Transpose<perm=[2,0,3,1,4]>(r)
        q = Gather(all, i0) keys = Gather(all, i1) v = Gather(all, i2) k = Transpose<perm=[0,1,3,2]>(keys)""",
    "Squeeze": """r = Reshape(x, thirds) all = Transpose<perm=[2,0,3,1,4]>(r) a, b, c = Split(all)
        q = Squeeze(a, l0) keys = Squeeze(b, l0) v = Squeeze(c, l0) k = Transpose<perm=[0,1,3,2]>(keys)""",
    "by head": """r = Reshape(x, by_head) all = Transpose<perm=[0,2,1,3]>(r) q, keys, v = Split<axis=3>(all)
        k = Transpose<perm=[0,1,3,2]>(keys)""",
}


@pytest.mark.parametrize("form", PACKED)
@pytest.mark.parametrize("shape", ["B,T", "1,1"])
def test_packed(form, shape):
    body = f"{PACKED[form]} {CORE}"
    in_place(model(f"float[{shape},96] x", body, ROWS, thirds=[0, 0, 3, 4, 8], by_head=[0, 0, 4, 24]), sizes=ALL_SIZES)


@pytest.mark.parametrize("bounds", ["l4, l36, l2", "l0, l64, l2, l2", "l32, l0, l2, rest"])
def test_a_slice_that_is_no_run_of_heads_stays(bounds):
    result = taken(model("float[B,T,96] x", f"a = Slice(x, {bounds}) {parted(*'aaa')} {CORE}", ROWS, l36=[36]))
    assert "Slice" in kinds(result)


def repeated(x, y):
    """As transformers' repeat_kv."""
    return f"""{y}_b = Shape<end=1>({x}) {y}_s = Shape<start=2>({x}) {y}5 = Unsqueeze({x}, l2)
        {y}_wide = Concat<axis=0>({y}_b, groups, {y}_s) {y}_all = Expand({y}5, {y}_wide)
        {y}_merged = Concat<axis=0>({y}_b, l4, {y}_s) {y} = Reshape({y}_all, {y}_merged)"""


@pytest.mark.parametrize("heads", [1, 2, 4])
def test_grouped_queries_with_a_cache(heads):
    inputs = f"float[B,4,T,8] q, float[B,{heads},T,8] new, float[B,{heads},P,8] past"
    body = f"""present = Concat<axis=2>(past, new) values = Neg(present)
        {repeated("present", "keys")} {repeated("values", "v")} k = Transpose<perm=[0,1,3,2]>(keys) {CORE}"""
    in_place(model(inputs, body, f"{ROWS}, float[?,?,?,?] present", groups=[heads, 4 // heads]))


@pytest.mark.parametrize(("shape", "sizes"), [("1,1,2,S,8", SIZES), ("1,2,P,S,8", [SIZES[0], {**SIZES[0], "P": 1}])])
def test_an_expand_that_may_not_repeat_each_head_stays(shape, sizes):
    body = f"""all = Expand(x, wide) v = Reshape(all, merged) k = Transpose<perm=[0,1,3,2]>(v) {attend()}"""
    inputs = f"float[1,4,T,8] q, float[{shape.replace('S', '7')}] x"
    assert "Expand" in kinds(taken(model(inputs, body, wide=[1, 2, 2, 7, 8], merged=[1, 4, 7, 8]), sizes=sizes))


@pytest.mark.parametrize("mask", [None, "float[B,1,T,T] m", "float[T,T] m"])
def test_heads_merged_with_the_batch(mask):
    """As in BART."""
    masked = "s4 = Reshape(s, square) u = Add(s4, m) t = Reshape(u, flat)" if mask else "t = Identity(s)"
    body = f"""b = Shape<end=1>(x) n = Shape<start=1, end=2>(x) bh = Mul(b, l4) merged = Concat<axis=0>(bh, n, l8)
        square = Concat<axis=0>(b, l4, n, n) flat = Concat<axis=0>(bh, n, n) apart = Concat<axis=0>(b, l4, n, l8)
        r = Reshape(x, split) h = Transpose<perm=[0,2,1,3]>(r) q = Reshape(h, merged) v = Reshape(h, merged)
        k = Transpose<perm=[0,2,1]>(v) {attend(masked, y="o3")} o = Reshape(o3, apart) {JOINED}"""
    in_place(model(", ".join(filter(None, ["float[B,T,32] x", mask])), body, ROWS))


def test_the_shape_of_a_result_with_merged_heads_is_read():
    body = f"""b = Shape<end=1>(x) n = Shape<start=1, end=2>(x) bt = Mul(b, n) flat = Concat<axis=0>(bt, l4, l8)
        rows = Concat<axis=0>(bt, l32) {parted(*"xxx")} {attend(y="o")} o4 = Transpose<perm=[0,2,1,3]>(o)
        o3 = Reshape(o4, flat) z = Shape(o3) y = Reshape(o3, rows)"""
    in_place(model("float[B,T,32] x", body, "float[?,?] y, int64[3] z"))


def test_window_masks():
    """As in Swin: the batch is of windows, and each has a mask of its own."""
    inputs = "float[6,4,5,8] q, float[6,4,8,5] k, float[6,4,5,6] v"
    before = "u = Add(s, bias) u5 = Reshape(u, windows) t5 = Add(u5, m) t = Reshape(t5, flat)"
    constants = {"bias": (1, 4, 5, 5), "m": (1, 3, 1, 5, 5), "windows": [2, 3, 4, 5, 5], "flat": [-1, 4, 5, 5]}
    taken(model(inputs, attend(before), **constants))


def test_masks_that_part_the_batch_in_two_ways():
    inputs = "float[6,5,8] q, float[6,8,5] k, float[6,5,6] v"
    before = "a = Reshape(s, one) b = Add(a, m) c = Reshape(b, other) d = Add(c, n) t = Reshape(d, flat)"
    constants = {"m": (3, 5, 5), "n": (2, 5, 5), "one": [2, 3, 5, 5], "other": [3, 2, 5, 5], "flat": [6, 5, 5]}
    assert "is not proved" in reasons(check_layers(model(inputs, attend(before), ROWS, **constants)))


def test_channels_first():
    """As in the VAE of latent diffusion."""
    body = """k = Reshape(x, flat) q = Transpose<perm=[0,2,1]>(k) s = MatMul(q, k) t = Mul(s, half)
        p = Softmax<axis=2>(t) w = Transpose<perm=[0,2,1]>(p) o = MatMul(k, w) n = Shape(x) y = Reshape(o, n)"""
    in_place(model("float[B,8,T,S] x", body, flat=[0, 8, -1]))


def test_two_axes():
    inputs = "float[T,8] q, float[S,8] v"
    in_place(model(inputs, f"k = Transpose(v) {attend()}", "float[?,?] y"))


def test_scaled_operands():
    """As scaled_dot_product_attention is exported."""
    body = f"q = Mul(a, half) turned = Transpose<perm=[0,1,3,2]>(v) k = Div(turned, minus) {attend()}"
    result = taken(model("float[B,4,T,8] a, float[B,4,S,8] v", body))
    assert kinds(result) == ["*Attention"]
    assert result.attributes["scale"] == -2


def einsums(first, second):
    body = f'''s = Einsum<equation="{first}">(q, k) p = Softmax(s) y = Einsum<equation="{second}">(p, k)'''
    return model("float[3,3,3,3] q, float[3,3,3,3] k", body)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("bhid,bhjd->bhij", "bhij,bhjd->bhid"),
        ("bqhd,bkhd->bhqk", "bhqk,bkhd->bqhd"),
        ("bdhj, hbdi -> bhij", "bhij,hdjb->dihb"),
    ],
)
def test_einsum(first, second):
    assert kinds(taken(einsums(first, second))) == ["*Attention"]


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ("bhid,bhjd->bhij", "bhij,bhid->bhjd", "do not pair"),
        ("bhid,bhjd->bihj", "bhij,bhjd->bhid", "do not pair"),
        ("bhid,bhid->bhid", "bhij,bhjd->bhid", "not a plain batch"),
        ("...id,...jd->...ij", "bhij,bhjd->bhid", "not a plain batch"),
    ],
)
def test_other_einsums(first, second, reason):
    assert reason in reasons(check_layers(einsums(first, second)))
