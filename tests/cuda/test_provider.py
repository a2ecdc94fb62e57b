"""The execution provider's adapter. On the emulation it stands in the CPU provider's place, so any runtime calls it."""

import ctypes
import os

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import ortnorm
from ortnorm import _core
from support.cuda_cases import compare, inputs_for, normal

STREAM = ctypes.c_void_p(0x5000)
GROUPS = {"num_groups": 2, "activation": "silu"}


def session_of(options, provider, op, inputs, output_type=TensorProto.FLOAT, **attributes):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim)
        for name, value in inputs.items()
    ]
    node = helper.make_node(op, list(inputs), ["result"], domain="ai.ortnorm", **attributes)
    graph = helper.make_graph([node], "g", declared, [helper.make_tensor_value_info("result", output_type, None)])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.ortnorm", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=[provider])


@pytest.fixture
def emulated_plugin(emulation_folder):
    path = os.path.join(emulation_folder, "libemulated_plugin.so")
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(path)
    controls = ctypes.CDLL(path)
    yield options, controls
    controls.stop_pretending()


@pytest.fixture(params=["emulated", pytest.param("onnxruntime-gpu", marks=pytest.mark.gpu)])
def target(request):
    """Session options, and the provider whose nodes reach the CUDA kernels."""
    if request.param == "emulated":
        return request.getfixturevalue("emulated_plugin")[0], "CPUExecutionProvider"
    if _core.cuda_device_count() == 0 or "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs a CUDA build, a GPU and onnxruntime-gpu")
    options = ortnorm.register(onnxruntime.SessionOptions())
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return options, "CUDAExecutionProvider"


@pytest.mark.parametrize("shape", [(2, 4, 8), (1, 4, 20000), (0, 4, 8)])
def test_a_norm(target, shape):
    inputs = inputs_for("GroupNorm", shape)
    (y,) = session_of(*target, "GroupNorm", inputs, **GROUPS).run(None, inputs)
    compare({"Y": y}, "GroupNorm", inputs, GROUPS)


def test_pow(target):
    inputs = {"X": normal((3, 5)), "Y": np.array(2, np.uint8)}
    np.testing.assert_array_equal(session_of(*target, "Pow", inputs).run(None, inputs)[0], inputs["X"] ** 2)


@pytest.mark.parametrize(("start", "want"), [(0, [2, 3, 5]), (-1, [5]), (3, [])])
def test_shape(target, start, want):
    inputs = {"data": np.zeros((2, 3, 5), np.int8)}
    assert session_of(*target, "Shape", inputs, TensorProto.INT64, start=start).run(None, inputs)[0].tolist() == want


@pytest.mark.parametrize("stream", [STREAM, None], ids=["a stream", "no stream"])
def test_kernels_and_scratch_are_on_the_stream_of_the_node(emulated_plugin, stream):
    options, controls = emulated_plugin
    inputs = inputs_for("GroupNorm", (1, 4, 20000))
    session = session_of(options, "CPUExecutionProvider", "GroupNorm", inputs, **GROUPS)
    controls.pretend_stream(stream)
    compare({"Y": session.run(None, inputs)[0]}, "GroupNorm", inputs, GROUPS)
    assert controls.count_launches_on(stream) == 2
    assert controls.count_stream_scratch() == (stream is not None)
    assert controls.count_unfreed() == 0


def test_kernels_run_on_the_device_of_their_input(emulated_plugin):
    options, controls = emulated_plugin
    inputs = inputs_for("GroupNorm", (2, 4, 8))
    session = session_of(options, "CPUExecutionProvider", "GroupNorm", inputs, **GROUPS)
    controls.pretend_stream(STREAM)
    controls.pretend_device(1)
    compare({"Y": session.run(None, inputs)[0]}, "GroupNorm", inputs, GROUPS)
    assert (controls.device_of_last_launch(), controls.current_device()) == (1, 0)


def test_a_failed_launch_is_an_error_that_frees_scratch(emulated_plugin):
    options, controls = emulated_plugin
    options.log_severity_level = 4
    inputs = inputs_for("GroupNorm", (1, 4, 20000))
    session = session_of(options, "CPUExecutionProvider", "GroupNorm", inputs, **GROUPS)
    controls.pretend_stream(STREAM)
    controls.break_launches()
    with pytest.raises(Exception, match="CUDA failed while launching a kernel"):
        session.run(None, inputs)
    assert (controls.count_stream_scratch(), controls.count_unfreed()) == (1, 0)


@pytest.mark.skipif(not _core.cuda_built(), reason="ortnorm was built without CUDA")
def test_a_cuda_build_serves_on_the_cpu():
    options = ortnorm.register(onnxruntime.SessionOptions(), standard_ops=True)
    inputs = inputs_for("GroupNorm", (2, 4, 8))
    (y,) = session_of(options, "CPUExecutionProvider", "GroupNorm", inputs, **GROUPS).run(None, inputs)
    compare({"Y": y}, "GroupNorm", inputs, GROUPS)
    text = {"data": np.array([["a", "b"]], object)}
    assert session_of(options, "CPUExecutionProvider", "Shape", text, TensorProto.INT64).run(None, text)[0].size == 2
