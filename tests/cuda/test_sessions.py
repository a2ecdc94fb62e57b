"""Whole sessions of onnxruntime-gpu."""

import json

import numpy as np
import onnxruntime
import pytest

import ortnorm
from ortnorm import _core
from support.cuda_cases import compare, inputs_for, normal
from support.fusion import parse
from support.tool_models import CASES

CUDA = "CUDAExecutionProvider"

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        _core.cuda_device_count() == 0 or CUDA not in onnxruntime.get_available_providers(),
        reason="needs a CUDA build, a GPU and onnxruntime-gpu",
    ),
]


@pytest.mark.parametrize("case", sorted(CASES.glob("exports/*.onnx")), ids=lambda path: path.stem)
def test_a_stored_case_is_right_and_our_nodes_run_on_the_device(case, tmp_path):
    tolerance = json.loads(case.with_name("manifest.json").read_text())[case.stem]["tolerance"]
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = ortnorm.InferenceSession(case, options, [(CUDA, {"use_tf32": 0})], enable_fallback=False)
    with np.load(case.with_suffix(".npz")) as stored:
        feeds = {key.split("/", 2)[2]: stored[key] for key in stored if key.startswith("0/in/")}
        for index, got in enumerate(session.run(None, feeds)):
            want = stored[f"0/out/{index}"]
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=1))
    with open(session.end_profiling()) as profile:
        ran = {(event["args"].get("op_name"), event["args"].get("provider")) for event in json.load(profile)}
    assert {(fused.op, CUDA) for fused in session.report.fused} <= ran


def test_the_provider_s_cuda_graph_replays_a_norm_that_needs_scratch():
    shape = (1, 4, 40000)
    inputs = inputs_for("InstanceNorm", shape)
    text = "(float[1,4,40000] x) => (float[1,4,40000] y) { y = InstanceNormalization(x, scale, bias) }"
    model = parse(text, scale=inputs["scale"], bias=inputs["bias"])
    session = ortnorm.InferenceSession(model, providers=[(CUDA, {"enable_cuda_graph": 1})])
    assert len(session.report.fused) == 1
    x, y = (onnxruntime.OrtValue.ortvalue_from_numpy(inputs["X"], "cuda") for _ in range(2))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    for seed in range(5):
        x.update_inplace(host := normal(shape, seed=seed))
        session.run_with_iobinding(binding)
        compare({"Y": y.numpy()}, "InstanceNorm", inputs | {"X": host}, {})
