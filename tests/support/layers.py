"""The check that fusing matrix products and attention keeps a model's results, on several sizes of its inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from ortnorm._ops import DOMAIN
from support.fusion import Result, assert_close, parse, random_feeds, rewrite, session

Sizes = Mapping[str, int]

SIZES: Sequence[Sizes] = ({"B": 2, "T": 5, "S": 7, "P": 2}, {"B": 1, "T": 1, "S": 3, "P": 0})


def build(text: str, opset: int = 17, functions: str = "", dtype=np.float32, **constants) -> onnx.ModelProto:
    """As `parse`, with weights of both signs, and floats of that type. Constants that are not named are left out."""
    rng = np.random.default_rng(0)
    words = {*"".join(c if c.isalnum() or c == "_" else " " for c in text).split()}
    arrays = {}
    for name, value in constants.items():
        if isinstance(value, tuple):
            value = rng.normal(0, 0.4, value).astype(dtype)
        if name in words:
            arrays[name] = np.array(value, dtype) if isinstance(value, float) else value
    return parse(text, opset, functions, **arrays)


def feeds_for(model: onnx.ModelProto, sizes: Sizes, **given) -> dict[str, np.ndarray]:
    """A boolean input is random but for its first key, so that no row is wholly masked."""
    weights = {tensor.name for tensor in model.graph.initializer}
    chosen = {}
    for info in model.graph.input:
        if info.name in weights or info.name in given:
            continue
        tensor = info.type.tensor_type
        chosen[info.name] = shape = tuple(sizes[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim)
        if tensor.elem_type == onnx.TensorProto.BOOL:
            flags = np.random.default_rng(2).random(shape) < 0.5 if shape else np.array(True)
            if shape:
                flags[..., :1] = True
            chosen[info.name] = flags
    return random_feeds(model, **chosen, **given)


def check_layers(original: onnx.ModelProto, sizes: Sequence[Sizes] = SIZES, tolerance=1e-5, **given) -> Result:
    """Fuses, then compares with the unoptimized graph, with the plugin and without. NaN must be in the same places."""
    result = rewrite(original, convolutions=True)
    onnx.checker.check_model(result.model)
    stock = session(original, optimize=False)
    for plugin in (True, False):
        ours = session(result.model, plugin=plugin)
        for each in sizes:
            feeds = feeds_for(original, each, **given)
            got, want = ours.run(None, feeds), stock.run(None, feeds)
            for actual, expected in zip(got, want, strict=True):
                assert actual.dtype == expected.dtype
                np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
            assert_close(map(np.nan_to_num, got), map(np.nan_to_num, want), tolerance)
    return result


def kinds(result: Result, graph: onnx.GraphProto | None = None) -> list[str]:
    """The ops of the graph and its subgraphs, in order. Ours have a star before their name."""
    found = []
    for node in (graph or result.model.graph).node:
        if node.op_type != "Constant":
            found.append("*" * (node.domain == DOMAIN) + node.op_type)
        for attribute in node.attribute:
            found += kinds(result, attribute.g) if attribute.HasField("g") else []
    return found


def reasons(result: Result) -> str:
    return "; ".join(skipped.reason for skipped in result.report.skipped_matmuls)
