"""InvertedResidual: its oracle in float64 NumPy, and calls of it."""

import math

import numpy as np

from ortnorm import _core
from ortnorm._ops import BLOCK, OPS, STAGES
from support import conv, fast

FORMS = ["edp", "edsp", "dp", "dsp", "ed", "ep"]
"""The stages by their initials. The s is squeeze and excite."""


def block_call(form, shape, wide, filters, kernel=(3, 3), stride=1, seed=0, **attributes):
    """Inputs that give results of about 1. Without an expansion, X has `wide` channels."""
    rng = np.random.default_rng(seed)
    ones = (1,) * len(kernel)
    shape = shape if "e" in form else (shape[0], wide, *shape[2:])
    weights = {
        "expand": (wide, shape[1], *ones),
        "depthwise": (wide, 1, *kernel),
        "squeeze": (1 + wide // 4, wide, *ones),
        "excite": (wide, 1 + wide // 4, *ones),
        "project": (filters, wide, *ones),
    }
    inputs = {"X": rng.standard_normal(shape, np.float32)}
    for stage, letter in zip(STAGES, "edssp", strict=True):
        if letter in form:
            sizes = weights[stage]
            inputs[f"{stage}_W"] = rng.standard_normal(sizes, np.float32) / np.float32(math.prod(sizes[1:]) ** 0.5)
            inputs[f"{stage}_B"] = rng.standard_normal(sizes[0], np.float32) / 2
    window = {"group": wide, "pads": [size // 2 for size in kernel] * 2, "strides": [stride] * len(kernel)}
    activations = dict(zip(STAGES, ("silu", "hard_swish", "relu", "sigmoid", "none"), strict=True))
    return inputs, window | {f"{stage}_activation": name for stage, name in activations.items()} | attributes


def block_oracle(inputs, **attributes):
    a = {**OPS[BLOCK].attributes, **attributes}

    def stage(name, x, *more, **window):
        if f"{name}_W" not in inputs:
            return x
        slots = {"W": f"{name}_W", "B": f"{name}_B"} | {slot: slot for slot in more}
        given = {slot: inputs[source] for slot, source in slots.items() if source in inputs}
        epilogue = {"output_activation": a[f"{name}_activation"], "output_alpha": a[f"{name}_alpha"]}
        return conv.oracle("Conv", given | {"X": [x]}, **window, **epilogue)["Y"]

    wide = stage("depthwise", stage("expand", inputs["X"]), **{name: a[name] for name in ("group", "pads", "strides")})
    if "squeeze_W" in inputs:
        wide = wide * stage("excite", stage("squeeze", wide.mean(tuple(range(2, wide.ndim)), keepdims=True)))
    return stage("project", wide, "residual")


def run_block(inputs, threads=1, **attributes):
    if attributes.get("precision") == "fast":  # Only constant weights are rounded.
        return fast.results(BLOCK, inputs, threads=threads, **attributes)["Y"]
    return _core.run(BLOCK, [inputs.get(slot) for slot in OPS[BLOCK].inputs], attributes, [0], None, threads)[0]
