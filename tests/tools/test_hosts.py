"""A host other than Python, on every stored case that has one float32 input.

$ORTNORM_HOST is its command, which takes MODEL DIM... as examples/run_model.c does. The scripts in .ci set it.
"""

import json
import os
import shlex
import subprocess

import numpy as np
import onnx
import pytest

import ortnorm
from support.tool_models import CASES

HOST = shlex.split(os.environ.get("ORTNORM_HOST", ""))

pytestmark = pytest.mark.skipif(not HOST, reason="set ORTNORM_HOST to a host's command")


def is_simple(case):
    graph = onnx.load(case).graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, graph.output[0])}
    return len(graph.input) == 1 and types == {onnx.TensorProto.FLOAT}


@pytest.mark.filterwarnings("ignore:onnxruntime may wrongly fuse")
@pytest.mark.parametrize("case", list(filter(is_simple, sorted(CASES.glob("exports/*.onnx")))), ids=lambda p: p.stem)
def test_an_optimized_case(case, tmp_path):
    model = ortnorm.optimize(case, convolutions=True).model
    if not os.environ.get("ORTNORM_HOST_LACKS_PLUGIN"):
        del model.functions[:]  # Now it loads only with the plugin.
    onnx.save(model, path := tmp_path / "модель 模型.onnx")
    with np.load(case.with_suffix(".npz")) as stored:
        x, want = stored[f"0/in/{model.graph.input[0].name}"], stored["0/out/0"]
    output = subprocess.check_output([*HOST, path, *map(str, x.shape)], input=x.tobytes(), timeout=300)
    tolerance = json.loads(case.with_name("manifest.json").read_text())[case.stem]["tolerance"]
    got = np.frombuffer(output, np.float32).reshape(want.shape)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=1))
