"""Layers and data that put what Winograd's algorithm cannot take into its tiles."""

import numpy as np

from support.conv import oracle

# The shape of X, the kernel, and attributes: every transform, and every way that a tile gets its inputs.
LAYERS = {
    "3x3": ((2, 9, 29, 38), (3, 3), {}),
    "3x3, one channel": ((1, 1, 40, 45), (3, 3), {}),
    "3x3, many channels": ((1, 150, 13, 14), (3, 3), {}),
    "3x3, many tiles": ((1, 16, 70, 130), (3, 3), {"pad_mode": "reflect"}),
    "3x3, small samples": ((23, 8, 5, 6), (3, 3), {"pads": [2, 0, 0, 2]}),
    "3x3, doubled": ((1, 17, 15, 18), (3, 3), {"upsample": [2, 2]}),
    "3x3, tripled": ((1, 5, 9, 12), (3, 3), {"upsample": [3, 2], "pad_mode": "wrap"}),
    "3x3x3": ((2, 6, 9, 14, 13), (3, 3, 3), {"pad_mode": "edge"}),
    "3x3x3, strided in depth": ((1, 6, 12, 10, 13), (3, 3, 3), {"strides": [2, 1, 1], "dilations": [2, 1, 1]}),
    "5x5": ((1, 12, 25, 33), (5, 5), {}),
    "7x7, strided rows": ((2, 3, 30, 31), (7, 7), {"strides": [2, 1]}),
    "1x1x3": ((1, 8, 5, 6, 40), (1, 1, 3), {}),
    "3 taps, causal": ((2, 20, 700), (3,), {"pads": [2, 0]}),
    "3 taps, one channel": ((1, 1, 3000), (3,), {}),
    "5 taps": ((1, 9, 400), (5,), {"pad_mode": "reflect"}),
    "7 taps": ((2, 7, 500), (7,), {}),
    "3x3, dilated": ((2, 9, 37, 45), (3, 3), {"dilations": [2, 3], "pads": [2, 3] * 2}),
    "11 taps, dilated": ((1, 10, 1500), (11,), {"dilations": [5], "pads": [25, 25]}),
    "3 taps, dilated and upsampled": ((2, 4, 300), (3,), {"dilations": [3], "upsample": [2], "pad_mode": "wrap"}),
    "strided": ((1, 5, 21, 22), (3, 3), {"strides": [2, 2]}),
    "3x3, strided": ((2, 17, 43, 58), (3, 3), {"strides": [2, 2]}),
    "3x3, strided, many tiles": ((1, 16, 120, 131), (3, 3), {"strides": [2, 2], "pads": [0, 0, 1, 1]}),
    "3x3x3, strided": ((1, 16, 7, 24, 13), (3, 3, 3), {"strides": [2, 2, 2], "pad_mode": "reflect"}),
}


def holes(rng, shape):
    """A few boxes, through all the channels."""
    mask = np.zeros((shape[0], 1, *shape[2:]), bool)
    for _ in range(3):
        starts = [rng.integers(size) for size in shape[2:]]
        box = (
            slice(start, start + rng.integers(1, size // 2 + 2)) for start, size in zip(starts, shape[2:], strict=True)
        )
        mask[(rng.integers(shape[0]), 0, *box)] = True
    return mask


def places(rng, shape):
    return rng.random((shape[0], 1, *shape[2:]))


DATA = {
    "holes": lambda rng, x: x * ~holes(rng, x.shape),
    "sparse": lambda rng, x: x * (places(rng, x.shape) < 0.03),
    "NaN in holes": lambda rng, x: np.where(holes(rng, x.shape), np.nan, x),
    "NaN in one channel": lambda rng, x: np.where(rng.random(x.shape) < 0.01 / x.shape[1], np.nan, x),
    "infinities": lambda rng, x: np.where(rng.random(x.shape) < 0.01 / x.shape[1], x * np.inf, x),
    "-1e9 in holes": lambda rng, x: np.where(holes(rng, x.shape), -1e9, x),
    "-1e37 in holes": lambda rng, x: np.where(holes(rng, x.shape), -1e37, x),
    "huge throughout": lambda rng, x: x * 1e37,
    "spikes": lambda rng, x: np.where(rng.random(x.shape) < 0.01 / x.shape[1], 6e4, x / 10),
    "spikes just within the range": lambda rng, x: np.sign(x) * np.where(places(rng, x.shape) < 0.05, 15, 1),
    "wide range": lambda rng, x: x * 10.0 ** (40 * places(rng, x.shape) - 20),
    "faint holes": lambda rng, x: np.where(holes(rng, x.shape), x * 1e-20, x),
    "decay": lambda rng, x: x * 0.3 ** (np.arange(x.shape[-1]) % 50),
}


def largest_in_windows(op, inputs, attributes):
    """For each output, over what the convolution reads: a filter of one tap picks each in turn."""
    taps = np.eye(inputs["W"][0, 0].size).reshape(-1, 1, *inputs["W"].shape[2:])
    (x,) = inputs["X"]
    ones = np.eye(x.shape[1]).reshape(x.shape[1], -1, *[1] * (x.ndim - 2))
    geometry = {
        name: attributes[name]
        for name in ("pads", "pad_mode", "strides", "dilations", "upsample")
        if name in attributes
    }
    prologue = {name: value for name, value in attributes.items() if name not in geometry}
    finite = {name: value for name, value in inputs.items() if name != "B"} | {"X": [np.where(np.isfinite(x), x, 0)]}
    read = np.abs(oracle(op, finite | {"W": ones}, **prologue)["Y"]).max(1, keepdims=True)
    return oracle("Conv", {"X": [read], "W": taps}, **geometry)["Y"].max(1, keepdims=True)
