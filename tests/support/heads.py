"""Attention as models spell it, in pieces of text."""

import numpy as np

from support.layers import build, check_layers, kinds

LOWEST = float(np.finfo(np.float32).min)
HEADS = "float[B,4,T,8] q, float[B,4,8,S] k, float[B,4,S,6] v"
CONSTANTS = {
    "zero": 0.0,
    "half": 0.5,
    "minus": -0.25,
    "huge": 1e20,
    "inf": float("-inf"),
    "lowest": LOWEST,
    "split": [0, 0, 4, 8],
    "join": [0, 0, 32],
    **{f"i{n}": np.array(n, np.int64) for n in range(4)},
    **{f"l{n}": [n] for n in (0, 1, 2, 3, 4, 8, 32, 64, 96)},
    "rest": [-1],
}


def attend(before="t = Identity(s)", after="w = Identity(p)", y="y"):
    """From q, k and v. `before` makes t of the scores s, and `after` makes w of the Softmax's result p."""
    return f"s = MatMul(q, k) {before} p = Softmax<axis=-1>(t) {after} {y} = MatMul(w, v)"


def parted(q="a", k="b", v="c"):
    """From rows of 32 to 4 heads of 8."""
    orders = {"q": (q, [0, 2, 1, 3]), "k": (k, [0, 2, 3, 1]), "v": (v, [0, 2, 1, 3])}
    return " ".join(f"{n}4 = Reshape({x}, split) {n} = Transpose<perm={p}>({n}4)" for n, (x, p) in orders.items())


JOINED = "o4 = Transpose<perm=[0,2,1,3]>(o) y = Reshape(o4, join)"


def model(inputs, body, outputs="float[?,?,?,?] y", opset=17, **constants):
    return build(f"({inputs}) => ({outputs}) {{ {body} }}", opset, **CONSTANTS | constants)


def taken(original, **options):
    """Checks the results, and that one attention is ours and computed once."""
    result = check_layers(original, **options)
    assert kinds(result).count("*Attention") == 1, result.report.skipped_matmuls
    assert not {"MatMul", "Einsum", "Softmax"}.intersection(kinds(result))
    return result
