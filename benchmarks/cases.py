"""The kernel cases: for each, the graph that an exporter writes and the same thing in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

GROUPS = 32
EPSILON = 1e-5
_TYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


class Graph:
    """Collects nodes, random inputs and random weights."""

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        self.shape, self.dtype = shape, np.dtype(_TYPES[dtype])
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: dict[str, np.ndarray] = {}
        self.weights: dict[str, np.ndarray] = {}
        self.opset = 17
        self._rng = np.random.default_rng(0)

    def input(self, name: str = "x", shape: tuple[int, ...] | None = None) -> str:
        self.inputs[name] = self._rng.standard_normal(shape or self.shape, np.float32).astype(self.dtype)
        return name

    def weight(self, name: str, *shape: int) -> str:
        self.weights[name] = self._rng.uniform(0.5, 1.5, shape).astype(self.dtype)
        return name

    def constant(self, value: Any, dtype: Any = None) -> str:
        name = f"constant{len(self.weights)}"
        self.weights[name] = np.asarray(value, dtype or self.dtype)
        return name

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def model(self) -> onnx.ModelProto:
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.nodes[-1].output[0] = "y"
        graph = helper.make_graph(
            self.nodes,
            "case",
            [helper.make_tensor_value_info(name, element, value.shape) for name, value in self.inputs.items()],
            [helper.make_tensor_value_info("y", element, self.shape)],
            [numpy_helper.from_array(value, name) for name, value in self.weights.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


# Takes torch.nn.functional, and the inputs and weights by name.
Eager = Callable[[Any, dict[str, Any]], Any]


def _group(g: Graph, x: str, shape: tuple[int, ...]) -> str:
    grouped = g("Reshape", x, g.constant([0, GROUPS, -1], np.int64))
    y = g("InstanceNormalization", grouped, g.constant([1] * GROUPS), g.constant([0] * GROUPS), epsilon=EPSILON)
    y = g("Reshape", y, g.constant(shape, np.int64))
    along = (shape[1], *[1] * (len(shape) - 2))
    return g("Add", g("Mul", y, g.weight("scale", *along)), g.weight("bias", *along))


def _silu(g: Graph, x: str) -> str:
    return g("Mul", x, g("Sigmoid", x))


def _eager_group(f: Any, t: dict[str, Any], x: Any) -> Any:
    return f.group_norm(x, GROUPS, t["scale"].ravel(), t["bias"].ravel(), EPSILON)


def _layer(g: Graph, x: str, size: int) -> str:
    return g("LayerNormalization", x, g.weight("scale", size), g.weight("bias", size), epsilon=EPSILON)


def _eager_layer(f: Any, t: dict[str, Any], x: Any) -> Any:
    return f.layer_norm(x, x.shape[-1:], t["scale"], t["bias"], EPSILON)


def group_norm(g: Graph) -> Eager:
    _group(g, g.input(), g.shape)
    return lambda f, t: _eager_group(f, t, t["x"])


def group_norm_silu(g: Graph) -> Eager:
    _silu(g, _group(g, g.input(), g.shape))
    return lambda f, t: f.silu(_eager_group(f, t, t["x"]), inplace=True)


def group_norm_silu_channels_last(g: Graph) -> Eager:
    n, h, w, c = g.shape
    y = _silu(g, _group(g, g("Transpose", g.input(), perm=[0, 3, 1, 2]), (n, c, h, w)))
    g("Transpose", y, perm=[0, 2, 3, 1])
    return lambda f, t: f.silu(_eager_group(f, t, t["x"].permute(0, 3, 1, 2)), inplace=True).permute(0, 2, 3, 1)


def embedding_group_norm_silu(g: Graph) -> Eager:
    _silu(g, _group(g, g("Add", g.input(), g.input("embedding", (*g.shape[:2], 1, 1))), g.shape))
    return lambda f, t: f.silu(_eager_group(f, t, t["x"] + t["embedding"]), inplace=True)


def concat_group_norm_silu(g: Graph) -> Eager:
    import torch

    half = (g.shape[0], g.shape[1] // 2, *g.shape[2:])
    _silu(g, _group(g, g("Concat", g.input("x", half), g.input("other", half), axis=1), g.shape))
    return lambda f, t: f.silu(_eager_group(f, t, torch.cat([t["x"], t["other"]], 1)), inplace=True)


def instance_norm(g: Graph) -> Eager:
    g("InstanceNormalization", g.input(), g.weight("scale", g.shape[1]), g.weight("bias", g.shape[1]), epsilon=EPSILON)
    return lambda f, t: f.instance_norm(t["x"], weight=t["scale"], bias=t["bias"], eps=EPSILON)


def layer_norm(g: Graph) -> Eager:
    _layer(g, g.input(), g.shape[-1])
    return lambda f, t: _eager_layer(f, t, t["x"])


def residual_layer_norm(g: Graph) -> Eager:
    _layer(g, g("Add", g.input(), g.input("residual")), g.shape[-1])
    return lambda f, t: _eager_layer(f, t, t["x"] + t["residual"])


def layer_norm_over_channels(g: Graph) -> Eager:
    g("Transpose", _layer(g, g("Transpose", g.input(), perm=[0, 2, 3, 1]), g.shape[1]), perm=[0, 3, 1, 2])
    return lambda f, t: _eager_layer(f, t, t["x"].permute(0, 2, 3, 1)).permute(0, 3, 1, 2).contiguous()


def rms_norm(g: Graph) -> Eager:
    x = g.input()
    mean_square = g("ReduceMean", g("Pow", x, g.constant(2)), axes=[-1])
    g("Mul", g("Div", x, g("Sqrt", g("Add", mean_square, g.constant(EPSILON)))), g.weight("scale", g.shape[-1]))
    return lambda f, t: f.rms_norm(t["x"], g.shape[-1:], t["scale"], EPSILON)


def batch_norm_relu(g: Graph) -> Eager:
    weights = [g.weight(name, g.shape[1]) for name in ("scale", "bias", "mean", "var")]
    g("Relu", g("BatchNormalization", g.input(), *weights, epsilon=EPSILON))
    return lambda f, t: f.batch_norm(t["x"], t["mean"], t["var"], t["scale"], t["bias"], eps=EPSILON).relu_()


def power(g: Graph) -> Eager:
    """A spectrogram's compression."""
    x = g.input()
    g.inputs[x] = np.abs(g.inputs[x])
    g("Pow", x, g.constant(0.3))
    return lambda f, t: t["x"] ** 0.3


@dataclass(frozen=True)
class Case:
    build: Callable[[Graph], Eager]
    shape: tuple[int, ...]
    dtype: str = "float32"

    def __str__(self) -> str:
        shape = ",".join(map(str, self.shape))
        return f"{self.build.__name__} [{shape}]" + ("" if self.dtype == "float32" else f" {self.dtype}")


SETS = {
    "main": [
        Case(group_norm_silu, (2, 320, 64, 64)),
        Case(group_norm_silu, (2, 320, 64, 64), "float16"),
        Case(group_norm_silu, (2, 1280, 8, 8)),
        Case(group_norm_silu, (1, 128, 512, 512)),
        Case(group_norm, (1, 512, 64, 64)),
        Case(instance_norm, (1, 512, 15999)),
        Case(instance_norm, (1, 32, 64, 64, 64)),
        Case(layer_norm, (8, 128, 384)),
        Case(layer_norm, (1, 2048, 4096)),
        Case(layer_norm, (8, 197, 768), "float16"),
        Case(layer_norm_over_channels, (1, 96, 56, 56)),
        Case(rms_norm, (1, 512, 4096)),
        Case(batch_norm_relu, (8, 256, 56, 56)),
        Case(batch_norm_relu, (8, 256, 28, 28), "float16"),
    ],
    "awkward": [
        Case(group_norm_silu, (3, 96, 37, 53)),
        Case(group_norm_silu, (8, 2048, 7, 7)),
        Case(instance_norm, (8, 512, 7, 7)),
        Case(instance_norm, (1, 3, 1024, 1024)),
        Case(layer_norm, (16384, 24)),
        Case(layer_norm, (8192, 64)),
        Case(layer_norm, (777, 1001)),
        Case(layer_norm_over_channels, (4, 768, 7, 7)),
        Case(rms_norm, (32, 256, 128)),
        Case(batch_norm_relu, (8, 2048, 7, 7)),
        Case(batch_norm_relu, (4096, 256)),
        Case(batch_norm_relu, (65536, 10)),
    ],
    "forms": [
        Case(group_norm_silu, (2, 320, 64, 64), "bfloat16"),
        Case(layer_norm, (8, 197, 768), "bfloat16"),
        Case(group_norm_silu_channels_last, (2, 64, 64, 320)),
        Case(embedding_group_norm_silu, (2, 320, 64, 64)),
        Case(concat_group_norm_silu, (2, 640, 32, 32)),
        Case(residual_layer_norm, (8, 128, 384)),
    ],
    "edges": [
        Case(layer_norm, (100000, 4)),
        Case(layer_norm, (50000, 7)),
        Case(layer_norm, (32768, 12)),
        Case(rms_norm, (131072, 3)),
        Case(layer_norm, (1, 1, 4096)),
        Case(rms_norm, (1, 1, 4096)),
        Case(power, (2, 257, 600)),
    ],
}
