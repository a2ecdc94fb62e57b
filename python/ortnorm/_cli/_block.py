"""The model that `ortnorm bench` times when it is given none."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

TITLE = "built-in diffusion-style block"

_CHANNELS = 32
_GROUPS = 8
_FLOAT = onnx.TensorProto.FLOAT


def diffusion_block() -> bytes:
    """A UNet's residual block with random weights, spelled as PyTorch exports it, for any batch and image size.

    y = x + conv1x1(silu(norm(conv3x3(silu(norm(x))) + embedding)))
    """
    rng = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def constant(array: NDArray[Any]) -> str:
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        weights.append(onnx.numpy_helper.from_array(array, f"weight_{len(weights)}"))
        return weights[-1].name

    def op(op_type: str, *inputs: str, **attributes: Any) -> str:
        output = f"{op_type.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def norm_silu_conv(x: str, size: int) -> str:
        groups = op("Reshape", x, constant(np.array([0, _GROUPS, -1], np.int64)))
        groups = op("InstanceNormalization", groups, constant(np.ones(_GROUPS)), constant(np.zeros(_GROUPS)))
        y = op("Reshape", groups, op("Shape", x))
        y = op("Mul", y, constant(rng.normal(1, 0.1, (_CHANNELS, 1, 1))))
        y = op("Add", y, constant(rng.normal(0, 0.1, (_CHANNELS, 1, 1))))
        y = op("Mul", y, op("Sigmoid", y))
        kernel = rng.normal(0, _CHANNELS**-0.5 / size, (_CHANNELS, _CHANNELS, size, size))
        return op("Conv", y, constant(kernel), constant(rng.normal(0, 0.1, _CHANNELS)), pads=[size // 2] * 4)

    hidden = norm_silu_conv(op("Add", norm_silu_conv("x", 3), "embedding"), 1)
    nodes.append(helper.make_node("Add", ["x", hidden], ["y"]))
    image: list[str | int] = ["batch", _CHANNELS, "height", "width"]
    inputs = [
        helper.make_tensor_value_info("x", _FLOAT, image),
        helper.make_tensor_value_info("embedding", _FLOAT, ["batch", _CHANNELS, 1, 1]),
    ]
    graph = helper.make_graph(nodes, "block", inputs, [helper.make_tensor_value_info("y", _FLOAT, image)], weights)
    return bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8).SerializeToString()
    )
