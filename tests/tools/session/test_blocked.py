"""BatchNorm between convolutions, in their blocked layout."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ortnorm
from ortnorm._session import _blocked
from support.fusion import assert_close
from support.nodes import make_model, run_op
from support.tool_models import save

needs_layout = pytest.mark.skipif(_blocked._block_size() is None, reason="onnxruntime has no blocked layout here")


def dense_block(growth, outputs):
    """Three layers of Concat, BatchNormalization, Relu and Conv."""
    rng, nodes, weights = np.random.default_rng(0), [], []

    def add(op, inputs, output, *shapes, **attributes):
        names = [f"{output}.{index}" for index in range(len(shapes))]
        for name, shape in zip(names, shapes, strict=True):
            low = 0.5 if len(shape) == 1 else -1
            weights.append(numpy_helper.from_array(rng.uniform(low, 1, shape).astype(np.float32), name))
        nodes.append(helper.make_node(op, [*inputs, *names], [output], **attributes))

    add("Conv", ["x"], "joined0", (32, 3, 1, 1))
    add("Conv", ["x"], "new0", (growth, 3, 1, 1))
    for layer in (1, 2, 3):
        channels = 32 + layer * growth
        add("Concat", [f"joined{layer - 1}", f"new{layer - 1}"], f"joined{layer}", axis=1)
        add("BatchNormalization", [f"joined{layer}"], f"norm{layer}", *[(channels,)] * 4)
        if layer > 1:  # A scale for each channel, as Caffe models have, or for each sample too.
            add("Mul", [f"norm{layer}"], f"scaled{layer}", (layer - 1, channels, 1, 1))
        add("Relu", [nodes[-1].output[0]], f"relu{layer}")
        add("Conv", [f"relu{layer}"], f"new{layer}", (growth, channels, 1, 1))
    return make_model(nodes, {"x": (np.float32, [2, 3, "h", "w"])}, outputs, 15, weights).SerializeToString()


def run_and_count(model, folder, original=None):
    """Checks the outputs against stock onnxruntime, and gives how often each op type ran in a run."""
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = ortnorm.InferenceSession(model, options, convolutions=False)
    stock = onnxruntime.InferenceSession(original or model)
    shapes = [(2, 3, 7, 7), (2, 3, 1, 1), (2, 3, 40, 33)]
    for shape in shapes:
        feeds = {"x": np.random.default_rng(1).standard_normal(shape, np.float32)}
        for got, want in zip(session.run(None, feeds), stock.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())
    assert [value.name for value in session.get_outputs()] == [value.name for value in stock.get_outputs()]
    events = json.loads(Path(session.end_profiling()).read_text())
    counts = Counter(event["args"]["op_name"] for event in events if event["name"].endswith("_kernel_time"))
    return Counter({op: count // len(shapes) for op, count in counts.items()})


@needs_layout
@pytest.mark.parametrize("outputs", [["new3"], ["new3", "relu2", "joined2"]])
def test_only_the_model_s_outputs_are_reordered(tmp_path, outputs):
    counts = run_and_count(dense_block(16, outputs), tmp_path)
    assert counts["ConcatBatchNorm"] == 3
    assert counts["ReorderInput"] == counts["Mul"] == 0
    assert counts["ReorderOutput"] == len(outputs)


@needs_layout
@pytest.mark.parametrize("is_optimized", [False, True])
@pytest.mark.parametrize("data", [None, "weights"])
def test_large_weights_and_optimized_files_get_the_layout(data, is_optimized, tmp_path):
    original = path = save(onnx.load_from_string(dense_block(128, ["new3"])), tmp_path / "in" / "m.onnx", data)
    if is_optimized:
        ortnorm.optimize(original, path := tmp_path / "out" / "m.onnx", convolutions=False)
    counts = run_and_count(path, tmp_path, original)
    assert (counts["ConcatBatchNorm"], counts["ReorderInput"], counts["ReorderOutput"]) == (3, 0, 1)


def test_padded_blocks_are_left_alone(tmp_path):
    assert run_and_count(dense_block(6, ["new3"]), tmp_path)["ConcatBatchNorm"] == 3


def test_no_saved_file_has_the_layout(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 3
    ortnorm.InferenceSession(dense_block(16, ["new3"]), options, convolutions=False)
    ours = [node for node in onnx.load(tmp_path / "saved.onnx").graph.node if node.domain == "ai.ortnorm"]
    assert len(ours) == 3
    assert "__block" not in {attribute.name for node in ours for attribute in node.attribute}


def test_the_kernel_refuses_part_of_a_block():
    inputs = {"X": np.ones((1, 12, 2), np.float32), **dict.fromkeys(("scale", "bias", "mean", "var"), np.ones(12))}
    with pytest.raises(Exception, match="__block is 8"):
        run_op("BatchNorm", inputs, **{"__block": 8})


@needs_layout
@pytest.mark.parametrize("fault", [lambda *_: 1 / 0, lambda graph, _: graph.remove(graph[0]) or True])
def test_a_fault_in_the_layout_is_a_warning(fault, tmp_path, monkeypatch):
    monkeypatch.setattr(_blocked, "_drop_reorders", fault)
    with pytest.warns(RuntimeWarning, match="outside the blocked layout"):
        assert run_and_count(dense_block(16, ["new3"]), tmp_path)["ConcatBatchNorm"] == 3


@needs_layout
def test_one_sample_with_two_modulations_in_the_layout():
    model = onnx.ModelProto.FromString(dense_block(16, ["new3"]))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    (modulation,) = (weight for weight in model.graph.initializer if weight.name == "scaled3.0")
    model.graph.initializer.remove(modulation)
    model.graph.input.append(helper.make_tensor_value_info(modulation.name, 1, ["n", *modulation.dims[1:]]))
    feeds = {"x": np.linspace(-1, 1, 60, dtype=np.float32).reshape(1, 3, 4, 5)}
    feeds[modulation.name] = numpy_helper.to_array(modulation)
    want = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_close(ortnorm.InferenceSession(model, convolutions=False).run(None, feeds), want, 1e-5)
