"""What a session does when the CUDA provider has started. The CPU provider answers to that name here."""

import warnings

import onnxruntime
import pytest

import ortnorm
from ortnorm import _core
from ortnorm._session import _create
from support.tool_models import X, assert_is_norm_model, norm_model

CUDA = "CUDAExecutionProvider"


@pytest.fixture(autouse=True)
def _on_device_3(monkeypatch):
    stock = onnxruntime.InferenceSession
    monkeypatch.setattr(stock, "get_providers", lambda session: [CUDA, "CPUExecutionProvider"])
    monkeypatch.setattr(stock, "get_provider_options", lambda session: {CUDA: {"device_id": "3"}})
    _create._warn_once.cache_clear()


def test_a_build_without_cuda_says_so_once(monkeypatch):
    monkeypatch.setattr(_core, "cuda_built", lambda: False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        reports = [ortnorm.InferenceSession(norm_model()).report for _ in range(2)]
    (warning,) = caught
    assert "built without CUDA" in str(warning.message)
    assert warning.filename == __file__
    assert [(report.fused, report.warnings) for report in reports] == [([], [str(warning.message)])] * 2


def test_the_device_is_asked_before_anything_is_fused(monkeypatch):
    monkeypatch.setattr(_core, "cuda_built", lambda: True)
    monkeypatch.setattr(_core, "cuda_obstacle", lambda device: f"device {device} is too old", raising=False)
    with pytest.warns(RuntimeWarning, match="fuses nothing for the CUDA provider: device 3 is too old"):
        session = ortnorm.InferenceSession(norm_model())
    assert not session.report.fused
    assert_is_norm_model(session.run(None, {"x": X})[0], 0)

    monkeypatch.setattr(_core, "cuda_obstacle", lambda device: None)
    assert len(ortnorm.InferenceSession(norm_model()).report.fused) == 1
