import functools
import os
import re

import onnxruntime
import pytest
from hypothesis import HealthCheck, settings

from ortnorm import _core
from ortnorm._options import config_entry
from support.nodes import RUNTIME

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


# What an onnxruntime before 1.27 says, and whether that is its own limit even with the plugin registered.
_LIMITS = [
    ("register ortnorm, or run", False, "this onnxruntime ignores the overloads of functions"),
    ("NOT_IMPLEMENTED", False, "this onnxruntime lacks the kernel of a standard op"),
    ("com.microsoft.QuickGelu", True, "this onnxruntime fuses a float64 QuickGelu, for which it has no kernel"),
    ("ScalesValidation", False, "this onnxruntime misreads a negative axis of Resize"),
    (r"bfloat16.* output arg \(\w*[Mm]ean\)", True, "before 1.28, a Mean of ours is float32"),
    ("ValidateOpsetForDomain", True, "this onnxruntime is older than the model's opset"),
]


@pytest.fixture(autouse=RUNTIME < (1, 27))
def _skip_at_the_runtime_s_limits(monkeypatch):
    start = onnxruntime.InferenceSession.__init__

    @functools.wraps(start)
    def start_or_skip(session, *arguments, **keywords):
        try:
            start(session, *arguments, **keywords)
        except Exception as error:
            options = getattr(session, "_sess_options", None)
            has_plugin = options is not None and config_entry(options, "ortnorm.registered.0.ai.ortnorm")
            for pattern, with_plugin, reason in _LIMITS:
                if re.search(pattern, str(error)) and (with_plugin or not has_plugin):
                    pytest.skip(reason)
            raise

    monkeypatch.setattr(onnxruntime.InferenceSession, "__init__", start_or_skip)
