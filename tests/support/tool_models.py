"""Small models for the tests of files, sessions and commands."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

CASES = Path(__file__).parents[1] / "cases"
WIDTH = 160
"""A square float32 matrix this wide is too large to be read in from external data."""

X = np.random.default_rng(1).standard_normal((3, WIDTH), dtype=np.float32)
TOKENS = np.random.default_rng(1).standard_normal((2, 32, 128), dtype=np.float32)

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's links, pipes or limits")


def parse(text: str, *, opset: int = 18, ir_version: int = 8, **weights: np.ndarray) -> onnx.ModelProto:
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "local": 1, "ai.onnx.ml": 1]>\n'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def norm_model(seed: int = 0, *, opset: int = 17, ir_version: int = 8) -> onnx.ModelProto:
    """A matrix product and a spelled-out LayerNorm."""
    rng = np.random.default_rng(seed)
    model = parse(
        f"""g (float[batch, {WIDTH}] x) => (float[batch, {WIDTH}] y) {{
            h = MatMul(x, w)
            mean = ReduceMean <axes = [-1]> (h)
            centred = Sub(h, mean)
            squares = Mul(centred, centred)
            variance = ReduceMean <axes = [-1]> (squares)
            shifted = Add(variance, epsilon)
            deviation = Sqrt(shifted)
            standard = Div(centred, deviation)
            scaled = Mul(standard, scale)
            y = Add(scaled, bias)
        }}""",
        opset=opset,
        ir_version=ir_version,
        w=rng.standard_normal((WIDTH, WIDTH), dtype=np.float32),
        scale=rng.standard_normal(WIDTH, dtype=np.float32),
        bias=rng.standard_normal(WIDTH, dtype=np.float32),
        epsilon=np.array(1e-5, np.float32),
    )
    if ir_version < 4:
        weights = model.graph.initializer
        model.graph.input.extend(onnx.helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in weights)
    return model


def transformer_block(**replaced: np.ndarray) -> onnx.ModelProto:
    """Attention and a feed-forward layer, each with a norm before it and a residual around it. It takes TOKENS."""
    rng = np.random.default_rng(0)
    shapes = {**dict.fromkeys("qkvo", (128, 128)), "up": (128, 512), "down": (512, 128)}
    weights = {f"w_{name}": rng.standard_normal(shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
    weights |= {f"b_{name}": rng.standard_normal(shape[1]) / 10 for name, shape in shapes.items()}
    weights |= {name: rng.uniform(0.5, 1.5, 128) for name in ("scale1", "shift1", "scale2", "shift2")}
    heads = "\n".join(
        f"""{name}0 = MatMul(n1, w_{name})  {name}1 = Add({name}0, b_{name})
            {name}2 = Reshape({name}1, split)  {name} = Transpose <perm = {order}> ({name}2)"""
        for name, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    return parse(
        f"""g (float[2, 32, 128] x) => (float[2, 32, 128] y) {{
            n1 = LayerNormalization(x, scale1, shift1)
            {heads}
            scores = MatMul(q, k)  scaled = Mul(scores, factor)  shares = Softmax <axis = -1> (scaled)
            mixed = MatMul(shares, v)  turned = Transpose <perm = [0, 2, 1, 3]> (mixed)  joined = Reshape(turned, join)
            o0 = MatMul(joined, w_o)  o1 = Add(o0, b_o)  h = Add(o1, x)
            n2 = LayerNormalization(h, scale2, shift2)
            up0 = MatMul(n2, w_up)  up1 = Add(up0, b_up)  active = Relu(up1)
            down0 = MatMul(active, w_down)  down1 = Add(down0, b_down)  y = Add(down1, h)
        }}""",
        **({name: array.astype(np.float32) for name, array in weights.items()} | replaced),
        factor=np.array(32**-0.5, np.float32),
        split=np.array([2, 32, 4, 32], np.int64),
        join=np.array([2, 32, 128], np.int64),
    )


def save(model: onnx.ModelProto, path: Path, data: str | None = None) -> Path:
    """Writes a copy of `model`, with all its weights in the file `data` if that is given."""
    path.parent.mkdir(parents=True, exist_ok=True)
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=data is not None, location=data, size_threshold=0)
    return path


def run_stock(model: onnx.ModelProto | Path | bytes, x: np.ndarray = X) -> np.ndarray:
    """The first output from onnxruntime with neither the plugin nor its own optimizations."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, {"x": x})[0]


def assert_is_norm_model(got: np.ndarray, seed: int = 0) -> None:
    np.testing.assert_allclose(got, run_stock(norm_model(seed)), atol=1e-5)


def our_ops(model: onnx.ModelProto | Path) -> list[str]:
    if isinstance(model, Path):
        model = onnx.load(model, load_external_data=False)
    return [node.op_type for node in model.graph.node if node.domain == "ai.ortnorm"]


def contents(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
