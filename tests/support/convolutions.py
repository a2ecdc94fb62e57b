"""Models around a convolution, and one-node models of our convolution ops with their standard equivalents."""

from __future__ import annotations

import numpy as np
import onnx

from ortnorm._ops import DOMAIN, OPS
from support import fusion


def weights(*shape: int, dtype=np.float32) -> np.ndarray:
    """Random, and scaled so that a result is about as large as the data."""
    rng = np.random.default_rng(sum(shape))
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(dtype)


def model(body: str, inputs: str = "float[B,4,H,W] x", outputs: str = "float[] y", opset: int = 19, **constants):
    """`w` is a 3x3 kernel from 4 channels to 4, `b` and `s` are vectors of 4, unless they are given."""
    defaults = {"w": weights(4, 4, 3, 3), "b": weights(4), "s": (4,)}
    words = set("".join(c if c.isalnum() or c == "_" else " " for c in body).split())
    used = {name: value for name, value in defaults.items() if name in words}
    return fusion.parse(f"({inputs}) => ({outputs}) {{ {body} }}", opset, **{**used, **constants})


def check(original: onnx.ModelProto, tolerance: float = 1e-5, **given) -> fusion.Result:
    return fusion.check(original, tolerance, convolutions=True, **given)


def random_node(seed: int) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """One of five ops with a random choice of rank, slots and attributes, and its inputs."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def each(*options):
        return [pick(*options) for _ in range(count)]

    op = ("Conv", "GroupNormConv", "InstanceNormConv", "BatchNormConv", "ScaledConv")[seed % 5]
    count, batch = pick(1, 2, 2, 3), pick(1, 2)
    kernel, sizes, strides = np.array(each(1, 2, 3)), np.array(each(5, 6)), np.array(each(1, 1, 2))
    attributes = {"activation": pick("none", "relu", "silu", "gelu"), "strides": strides.tolist()}
    attributes |= {
        "output_activation": pick("none", "leaky_relu", "gelu_tanh", "relu6", "hard_swish", "hard_sigmoid"),
        "output_alpha": 0.2,
    }
    if rng.random() < 0.25:
        pads, extra = np.array([each(0, 1), each(0, 1)]), rng.integers(strides)
        attributes |= {"transposed": 1, "output_padding": extra.tolist()}
        shapes = {"W": (6, 3, *kernel)}
        result = (sizes - 1) * strides + kernel + extra - pads.sum(0)
    else:
        pads, dilations, factors = np.array([each(0, 1, 2), each(0, 1, 2)]), each(1, 1, 2), each(1, 1, 2, 3)
        attributes |= {"pad_mode": pick("constant", "reflect", "edge", "wrap"), "dilations": dilations}
        attributes["upsample"] = factors
        attributes["group"] = pick(1, 1, 3)
        shapes = {"W": (3, 6 // attributes["group"], *kernel)}
        result = (sizes * factors + pads.sum(0) - (kernel - 1) * dilations - 1) // strides + 1
    attributes["pads"] = pads.ravel().tolist()
    if op == "GroupNormConv":
        attributes["num_groups"] = pick(1, 2, 3)

    ones = [1] * count
    optional = {"B": (3,), "embedding": (pick(1, batch), 3, *ones), "residual": (batch, 3, *result)}
    if op == "ScaledConv":
        shapes["mod_scale"] = (pick(1, batch), 6, *ones)
    if "Norm" in op:
        optional |= {"scale": (6,), "bias": (6,), "skip": (batch, 6, *sizes), "skip_bias": (6, *ones)}
        optional |= {"mod_scale": (batch, 6, *ones), "mod_bias": (6, *ones)}
    shapes |= {name: shape for name, shape in optional.items() if rng.random() < 0.5}
    if op == "BatchNormConv":
        shapes |= dict.fromkeys(("scale", "bias", "mean", "var"), (6,))
    parts = {f"X_{index}": (batch, width, *sizes) for index, width in enumerate(pick((6,), (1, 5), (2, 3, 1)))}
    feeds = {name: rng.normal(0.3, 1, shape).astype(np.float32) for name, shape in (shapes | parts).items()}
    if "var" in feeds:
        feeds["var"] = np.abs(feeds["var"]) + 0.1

    outputs = {"Y": (batch, 3, *result)}
    if "Norm" in op and rng.random() < 0.5:
        outputs["Sum"] = (batch, 6, *sizes)
    listed = [*(name if name in feeds else "" for name in OPS[op].fixed_inputs), *parts]
    node = onnx.helper.make_node(op, listed, list(outputs), domain=DOMAIN, **attributes)

    def infos(named):
        return [onnx.helper.make_tensor_value_info(name, 1, list(map(int, shape))) for name, shape in named.items()]

    graph = onnx.helper.make_graph([node], "graph", infos(shapes | parts), infos(outputs))
    imports = [onnx.helper.make_opsetid("", 18), onnx.helper.make_opsetid(DOMAIN, 1)]
    return onnx.helper.make_model(graph, opset_imports=imports, ir_version=8), feeds
