import os

import onnxruntime
import pytest

from ortnorm import _timing
from support.tool_models import X, assert_is_norm_model, norm_model


def test_pairs_see_through_drift_and_spikes(monkeypatch):
    now = calls = 0

    def taking(milliseconds):
        def call():
            nonlocal now, calls
            calls += 1
            spike = 50 if calls % 17 == 0 else 1
            now += int(milliseconds * 1e6 * (1 + calls / 200) * spike)

        return call

    monkeypatch.setattr(_timing.time, "perf_counter_ns", lambda: now)
    monkeypatch.setattr(_timing.time, "perf_counter", lambda: now / 1e9)
    result = _timing.paired(taking(6), taking(2), seconds=5)
    assert result.ratio == pytest.approx(3, rel=0.01)
    assert result.first > result.second > 2e-3


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="no thread affinity here")
def test_pinning_is_undone():
    allowed = os.sched_getaffinity(0)
    assert set(_timing.cores(len(allowed))) == allowed
    cpus = _timing.cores(3)
    with _timing.pinned(cpus):
        assert os.sched_getaffinity(0) == {cpus[0]}
        session = onnxruntime.InferenceSession(norm_model().SerializeToString(), _timing.session_options(cpus))
        assert_is_norm_model(session.run(None, {"x": X})[0])
    assert os.sched_getaffinity(0) == allowed
