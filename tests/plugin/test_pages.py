"""A weight that a kernel has packed stops counting as memory, if a file holds it."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ortnorm
from support.nodes import make_model

WEIGHTS = np.random.default_rng(0).standard_normal((128, 128, 3, 3), dtype=np.float32)
X = np.random.default_rng(1).standard_normal((1, 128, 3, 3), dtype=np.float32)


def model() -> onnx.ModelProto:
    node = helper.make_node("Conv", ["w", "", "", "", "x"], ["y"], domain="ai.ortnorm")
    return make_model([node], {"x": (np.float32, X.shape)}, ["y"], 17, [numpy_helper.from_array(WEIGHTS, "w")])


def check(session, weights):
    np.testing.assert_allclose(session.run(None, {"x": X})[0].ravel(), (weights * X).sum((1, 2, 3)), atol=1e-2)


def test_mapped_weights_are_not_resident(tmp_path):
    onnx.save(model(), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", ortnorm.register(onnxruntime.SessionOptions()))
    check(session, WEIGHTS)
    pattern = rf"{re.escape(str((tmp_path / 'weights').resolve()))}\n.*?Rss: *(\d+)"
    resident = re.findall(pattern, Path("/proc/self/smaps").read_text(), re.DOTALL)
    if not resident:
        pytest.skip("this onnxruntime has copied the weights instead of mapping them")
    assert sum(map(int, resident)) * 1024 < WEIGHTS.nbytes / 10


@pytest.mark.parametrize("memory", ["heap", "written mapping"])
def test_memory_that_no_file_holds_is_kept(memory, tmp_path):
    WEIGHTS.tofile(tmp_path / "weights")
    weights = WEIGHTS.copy() if memory == "heap" else np.memmap(tmp_path / "weights", np.float32, "c", 0, WEIGHTS.shape)
    weights[60] = 1
    want = np.array(weights)
    options, value = ortnorm.register(onnxruntime.SessionOptions()), onnxruntime.OrtValue.ortvalue_from_numpy(weights)
    options.add_initializer("w", value)
    check(onnxruntime.InferenceSession(model().SerializeToString(), options), want)
    np.testing.assert_array_equal(weights, want)
