"""Products with constant weights, in models written as text."""

import numpy as np

from support.layers import build, check_layers, kinds

ROWS = "float[B,T,8] x"
CONSTANTS = {
    **{f"w{n}": (8, 8) for n in ("", 1, 2, 3, 4)},
    **{f"b{n}": (8,) for n in ("", 1, 2, 3, 4)},
    "wide": (8, 16),
    "gamma": (8,),
    "beta": (8,),
    "half": 0.5,
    "flat": [-1, 8],
    "halves": [8, 8],
    "yes": np.array(True),
}
NORM = "n = LayerNormalization(x, gamma, beta)"


def model(body, inputs=ROWS, outputs="y", opset=20, **constants):
    """An output with no type is float32, of rank 3."""
    typed = ", ".join(name if " " in name else f"float[?,?,?] {name}" for name in outputs.split(", "))
    return build(f"({inputs}) => ({typed}) {{ {body} }}", opset, **CONSTANTS | constants)


def fused(original, **options):
    """Checks the results, and gives the ops that are left."""
    return " ".join(kinds(check_layers(original, **options)))
