"""What a process imports before a model needs rewriting, and which optimized files need none."""

import json
import logging
import subprocess
import sys

import onnx
import onnxruntime
import pytest

import ortnorm
from ortnorm import _stamp
from support.tool_models import X, assert_is_norm_model, norm_model, parse, save


def imported_by(code):
    script = f"import sys, ortnorm\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-W", "error", "-c", script], text=True, timeout=120).split())


def test_a_patch_waits_for_onnxruntime(tmp_path):
    assert not {"onnxruntime", "numpy"} & imported_by("ortnorm.patch()")
    path = save(norm_model(), tmp_path / "m.onnx")
    session = f"import onnxruntime; session = onnxruntime.InferenceSession({str(path)!r})"
    assert "onnx" in imported_by(f"ortnorm.patch(); {session}; assert session.report.fused")
    assert "onnx" not in imported_by(f"with ortnorm.patch(): pass\n{session}; assert not hasattr(session, 'report')")
    assert "onnxruntime" in imported_by("ortnorm.patch(); ortnorm.InferenceSession")


def test_options_may_be_read_from_the_model(monkeypatch):
    monkeypatch.setenv("ORT_LOAD_CONFIG_FROM_MODEL", "1")
    assert ortnorm.InferenceSession(norm_model().SerializeToString()).report.fused


def test_optimized_models_can_be_merged():
    first, second = (
        ortnorm.optimize(parse(f"g (float[2,8] {x}) => (float[2,8] {y}) {{ {y} = Relu({x}) }}")).model
        for x, y in ("ab", "cd")
    )
    merged = onnx.compose.merge_models(first, second, [("b", "c")])
    assert len(merged.metadata_props) == 2
    assert _stamp.read(merged.SerializeToString()) is None
    assert len(ortnorm.optimize(merged).model.metadata_props) == 1


@pytest.mark.parametrize("data", [None, "weights"])
def test_an_optimized_file_loads_without_the_rewriter(data, tmp_path):
    ortnorm.optimize(save(norm_model(), tmp_path / "m.onnx", data), path := tmp_path / "o.onnx", convolutions=True)
    code = f"""
import onnxruntime
ortnorm.InferenceSession(path := {str(path)!r})
onnxruntime.InferenceSession(path, ortnorm.register(onnxruntime.SessionOptions(), optimize=True))
with ortnorm.patch():
    onnxruntime.InferenceSession(path)"""
    assert not {"onnx", "onnx_ir", "ortnorm.fusion"} & imported_by(code)


@pytest.fixture
def outcome(caplog):
    def load(model, *arguments, **keywords):
        with caplog.at_level(logging.INFO, "ortnorm"):
            session = ortnorm.InferenceSession(model.SerializeToString(), *arguments, **keywords)
        assert_is_norm_model(session.run(None, {"x": X})[0])
        return caplog.messages[-1].removeprefix("a model in memory: ")

    return load


def test_a_stamp_counts_only_for_the_same_version_settings_and_nodes(outcome, monkeypatch):
    model = ortnorm.optimize(norm_model(), convolutions=True).model
    assert outcome(model) == f"ortnorm {ortnorm.__version__} has optimized it already."
    assert outcome(model, convolutions=False) == "there is nothing to fuse."
    assert outcome(model, matmuls=False) == "there is nothing to fuse."

    undone = norm_model()  # As a tool leaves it that inlines the functions and keeps the metadata.
    undone.metadata_props.extend(model.metadata_props)
    assert outcome(undone).startswith("1 norm fused, 0 skipped.")
    assert not ortnorm.lower(model).model.metadata_props

    monkeypatch.setattr("ortnorm._session._create.__version__", "99")
    assert "already" not in outcome(model)


def test_a_stamp_that_does_not_mention_matmuls_is_one_without_them(outcome):
    entry = json.dumps({"version": ortnorm.__version__, "convolutions": True, "for_gpu": False})
    onnx.helper.set_model_props(model := norm_model(), {_stamp.KEY: entry})
    _stamp.seal(model)
    assert "already" in outcome(model, matmuls=False)
    assert "already" not in outcome(model)


def test_a_replaced_weight_needs_the_rewriter(outcome):
    (bias,) = (onnx.numpy_helper.to_array(t).copy() for t in norm_model().graph.initializer if t.name == "bias")
    options, value = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(bias)
    options.add_initializer("bias", value)
    assert "already" not in outcome(ortnorm.optimize(norm_model(), convolutions=True).model, options)


@pytest.mark.parametrize("value", ["", "[]", "3", "{}", '{"version": 1}', "\xe9"])
def test_a_damaged_stamp_is_none(value, outcome):
    onnx.helper.set_model_props(model := norm_model(), {_stamp.KEY: value})
    _stamp.seal(model)
    assert outcome(model).startswith("1 norm fused, 0 skipped.")
    assert _stamp.read(ortnorm.optimize(model).model.SerializeToString()).version == ortnorm.__version__


def test_a_session_logs_why_nothing_is_fused(caplog, tmp_path):
    text = "g (float[1,4,8,8] x, float[4,4,3,3] w) => (float[1,4,6,6] y) { y = Conv(x, w) }"
    with caplog.at_level(logging.INFO, "ortnorm"), ortnorm.patch():
        onnxruntime.InferenceSession(path := save(parse(text), tmp_path / "m.onnx"))
    (line,) = caplog.messages
    assert line.startswith(f"{path}: ")
    assert "kernel is faster for this shape" in line
