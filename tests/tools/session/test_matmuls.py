"""When matrix products and attention are taken: by choice, by provider, and by where the weights are."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ortnorm
from ortnorm import _stamp
from ortnorm._ops import MATMUL_OPS, PRODUCT_OPS
from ortnorm._session._providers import Device
from support.tool_models import TOKENS, our_ops, run_stock, save, transformer_block

pytestmark = pytest.mark.filterwarnings("error")

OTHER_WEIGHTS = {
    "w_k": np.eye(128, dtype=np.float32),
    "w_o": np.eye(128, dtype=np.float32),
    "b_up": np.linspace(-1, 1, 512, dtype=np.float32),
    "scale2": np.linspace(1, 2, 128, dtype=np.float32),
}


@pytest.fixture
def options(tmp_path):
    """A session saves the graph that it runs."""
    made = onnxruntime.SessionOptions()
    made.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    made.optimized_model_filepath, made.log_severity_level = str(tmp_path / "loaded.onnx"), 3
    return made


def fused_block() -> onnx.ModelProto:
    model = ortnorm.optimize(transformer_block(), matmuls=True).model
    assert {"LayerNormMatMul", "MatMul", "Attention"} <= set(our_ops(model))
    return model


def check(session, **replaced):
    want = run_stock(transformer_block(**replaced), TOKENS)
    np.testing.assert_allclose(session.run(None, {"x": TOKENS})[0], want, atol=1e-5 * np.abs(want).max())


def running(model, options, **choices) -> set[str]:
    """The products and attention of ours that a session runs."""
    check(ortnorm.InferenceSession(model.SerializeToString(), options, **choices))
    return set(our_ops(onnx.load(options.optimized_model_filepath))) & MATMUL_OPS


@pytest.mark.parametrize(
    ("choices", "provider", "want"),
    [
        ({}, "Azure", (True, True, False)),
        ({"matmuls": False}, "Azure", (True, False, False)),
        ({"convolutions": False}, "Azure", (False, False, False)),
        ({}, "CUDA", (False, False, True)),
        ({"matmuls": False}, "CUDA", (False, False, True)),
        ({"matmuls": True}, "CUDA", (True, True, False)),
        ({"convolutions": True}, "CUDA", (True, True, False)),
        ({"convolutions": False, "matmuls": True}, "CUDA", (False, True, False)),
    ],
)
def test_a_file_is_for_the_installed_providers_unless_it_asks_for_the_cpu(choices, provider, want, monkeypatch):
    providers = [f"{provider}ExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    model, report = ortnorm.optimize(transformer_block(), **choices)
    stamp = _stamp.read(model.SerializeToString())
    assert (stamp.convolutions, stamp.matmuls, stamp.for_gpu) == want
    assert stamp.matmuls or not (MATMUL_OPS.intersection(our_ops(model)) or report.skipped_matmuls)


def test_a_session_takes_them_and_reports_them():
    check(session := ortnorm.InferenceSession(transformer_block()))
    kinds = {(fused.op, fused.is_norm, fused.is_matmul, fused.is_attention) for fused in session.report.fused}
    assert kinds >= {
        ("LayerNormMatMul", True, True, False),
        ("MatMul", False, True, False),
        ("Attention", False, False, True),
    }
    assert "other op" not in session.report.summary()


@pytest.mark.parametrize("choice", ["matmuls", "convolutions"])
def test_a_session_leaves_them_when_told_to(choice, options):
    assert not running(transformer_block(), options, **{choice: False})


def test_those_of_a_file_stay_on_the_cpu(options):
    assert running(fused_block(), options, matmuls=False)


@pytest.mark.parametrize("device", [Device.CUDA, Device.OTHER])
@pytest.mark.parametrize("make", [transformer_block, fused_block])
def test_an_accelerator_gets_none(make, device, options, monkeypatch):
    for name in ("expected_device", "device_of"):
        monkeypatch.setattr(f"ortnorm._session._create.{name}", lambda *_: device)
    assert not running(make(), options, matmuls=True)


@pytest.mark.parametrize("make", [transformer_block, fused_block])
def test_without_prepacking_no_weights_are_packed(make, options):
    options.add_session_config_entry("session.disable_prepacking", "1")
    assert not running(make(), options) & PRODUCT_OPS
    assert not running(ortnorm.optimize(make(), matmuls=False).model, options) & PRODUCT_OPS


@pytest.mark.parametrize(("entry", "choices"), [("1", {"matmuls": True}), ("0", {})])
def test_they_are_packed_on_request_or_where_stock_packs(entry, choices, options):
    options.add_session_config_entry("session.disable_prepacking", entry)
    assert running(transformer_block(), options, **choices) & PRODUCT_OPS


@pytest.mark.parametrize("name", OTHER_WEIGHTS)
@pytest.mark.parametrize("make", [transformer_block, fused_block])
def test_a_weight_replaced_through_the_options_is_honoured(make, name):
    options, value = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(OTHER_WEIGHTS[name])
    options.log_severity_level = 3
    options.add_initializer(name, value)
    check(ortnorm.InferenceSession(make().SerializeToString(), options), **{name: OTHER_WEIGHTS[name]})


@pytest.mark.parametrize("name", OTHER_WEIGHTS)
def test_an_external_weight_replaced_through_the_options_is_honoured(name, tmp_path):
    options, value = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(OTHER_WEIGHTS[name])
    options.add_external_initializers([name], [value])
    onnx.save(transformer_block(), path := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=256)
    check(ortnorm.InferenceSession(path, options), **{name: OTHER_WEIGHTS[name]})


@pytest.mark.parametrize("name", OTHER_WEIGHTS)
def test_a_weight_that_is_also_an_input_can_be_fed(name, tmp_path):
    model, new = transformer_block(), OTHER_WEIGHTS[name]
    model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, new.shape))
    check(session := ortnorm.InferenceSession(save(model, tmp_path / "m.onnx")))
    want = run_stock(transformer_block(**{name: new}), TOKENS)
    np.testing.assert_allclose(session.run(None, {"x": TOKENS, name: new})[0], want, atol=1e-5 * np.abs(want).max())
