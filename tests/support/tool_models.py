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
