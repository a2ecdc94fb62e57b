import os

import pytest
from hypothesis import HealthCheck, settings

from ortnorm import _core

# Tests make no network calls, and onnxruntime otherwise would.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=_core.available_isas())
def isa(request, monkeypatch):
    """Runs the test on each instruction set that this machine has."""
    monkeypatch.setenv("ORTNORM_ISA", request.param)
    return request.param
