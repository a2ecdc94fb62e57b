"""The model that `ortnorm bench` times when it is given none.

It has the mix of a diffusion UNet, so that its speed-up is about that of one: mostly 3x3 convolutions after GroupNorm
and SiLU, and some attention, which stays onnxruntime's.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

TITLE = "built-in diffusion-style block"

_OUTER_CHANNELS = 32
_CHANNELS = 128
_GROUPS = 32
_TOKENS = 77  # A prompt's, in Stable Diffusion. Attending to them, not to the image, keeps the work linear in its size.
_FLOAT = onnx.TensorProto.FLOAT


def diffusion_block() -> bytes:
    """A residual block and cross-attention between two convolutions, for any batch and image size."""
    net = _Net()
    x = net.conv("x", _OUTER_CHANNELS, _CHANNELS, 3)
    hidden = net.conv(net.norm_silu(x), _CHANNELS, _CHANNELS, 3)
    hidden = net.op("Add", hidden, net.conv("embedding", _OUTER_CHANNELS, _CHANNELS, 1))
    x = net.op("Add", x, net.conv(net.norm_silu(hidden), _CHANNELS, _CHANNELS, 3))
    x = net.op("Add", x, net.attention(x))
    y = net.conv(net.norm_silu(x), _CHANNELS, _OUTER_CHANNELS, 3)
    net.nodes.append(helper.make_node("Add", ["x", y], ["y"]))

    image: list[str | int] = ["batch", _OUTER_CHANNELS, "height", "width"]
    inputs = [
        helper.make_tensor_value_info("x", _FLOAT, image),
        helper.make_tensor_value_info("embedding", _FLOAT, ["batch", _OUTER_CHANNELS, 1, 1]),
    ]
    outputs = [helper.make_tensor_value_info("y", _FLOAT, image)]
    graph = helper.make_graph(net.nodes, "block", inputs, outputs, net.weights)
    return bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8).SerializeToString()
    )


class _Net:
    """Layers with random weights, spelled as PyTorch exports them."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._rng = np.random.default_rng(0)

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        output = f"{op_type.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def conv(self, x: str, channels: int, filters: int, size: int) -> str:
        kernel = self._normal(0, channels**-0.5 / size, filters, channels, size, size)
        return self.op("Conv", x, kernel, self._normal(0, 0.1, filters), pads=[size // 2] * 4)

    def norm_silu(self, x: str) -> str:
        groups = self._reshape(x, _GROUPS)
        groups = self.op("InstanceNormalization", groups, self._normal(1, 0, _GROUPS), self._normal(0, 0, _GROUPS))
        y = self.op("Reshape", groups, self.op("Shape", x))
        y = self.op("Mul", y, self._normal(1, 0.1, _CHANNELS, 1, 1))
        y = self.op("Add", y, self._normal(0, 0.1, _CHANNELS, 1, 1))
        return self.op("Mul", y, self.op("Sigmoid", y))

    def attention(self, x: str) -> str:
        y = self.op("Transpose", self._reshape(x, _CHANNELS), perm=[0, 2, 1])
        y = self.op("LayerNormalization", y, self._normal(1, 0.1, _CHANNELS), self._normal(0, 0.1, _CHANNELS))
        scores = self._linear(self._linear(y, _CHANNELS, _CHANNELS), _CHANNELS, _TOKENS)
        y = self._linear(self._linear(self.op("Softmax", scores), _TOKENS, _CHANNELS), _CHANNELS, _CHANNELS)
        return self.op("Reshape", self.op("Transpose", y, perm=[0, 2, 1]), self.op("Shape", x))

    def _linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.op("MatMul", x, self._normal(0, inputs**-0.5, inputs, outputs))

    def _reshape(self, x: str, rows: int) -> str:
        return self.op("Reshape", x, self._constant(np.array([0, rows, -1], np.int64)))

    def _normal(self, mean: float, deviation: float, *shape: int) -> str:
        return self._constant(self._rng.normal(mean, deviation, shape).astype(np.float32))

    def _constant(self, array: NDArray[Any]) -> str:
        self.weights.append(onnx.numpy_helper.from_array(array, f"weight_{len(self.weights)}"))
        return self.weights[-1].name
