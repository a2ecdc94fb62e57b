"""What a CUDA build links and exports."""

import ctypes
import os
import subprocess
import sys

import pytest

import ortnorm
from ortnorm import _core

pytestmark = pytest.mark.skipif(not _core.cuda_built(), reason="ortnorm was built without CUDA")

# NumPy's memory, labelled as that of CUDA device 0. The call fails before anything would read it.
NO_DEVICE = """
import ctypes, types
import numpy as np
from ortnorm import _core

def export(op, name, array):
    capsule = array.__dlpack__()
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(tensor + ctypes.sizeof(ctypes.c_void_p)).value = 2
    return capsule

print(_core.cuda_device_count())
library = types.SimpleNamespace(export=export, empty=np.empty)
_core.run_cuda("LayerNorm", [np.ones((2, 8), np.float32)], {}, [0], None, library, 0, 0)
"""


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=300).stdout


def exports(path):
    return output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", path).split()


def test_needs_no_cuda_library():
    for path in ortnorm.get_library_path(), _core.__file__:
        needed = [line for line in output_of("readelf", "--dynamic", path).splitlines() if "NEEDED" in line]
        assert needed
        assert not [line for line in needed if "libcu" in line]


def test_keeps_its_cuda_runtime_to_itself():
    assert exports(ortnorm.get_library_path()) == ["RegisterCustomOps"]
    assert not [name for name in exports(_core.__file__) if name.lstrip("_").startswith("cuda")]


def test_counts_the_devices_that_the_driver_does():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        driver = None
    count = ctypes.c_int(0)
    if driver is not None and driver.cuInit(0) == 0:
        assert driver.cuDeviceGetCount(ctypes.byref(count)) == 0
    assert _core.cuda_device_count() == count.value


def test_a_call_without_a_device_is_an_error(tmp_path):
    """In a process that sees no device, whatever this machine has, the runtime is reached and its refusal reported."""
    script = tmp_path / "call.py"
    script.write_text(NO_DEVICE)
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": "-1"}
    result = subprocess.run([sys.executable, script], env=hidden, capture_output=True, text=True, timeout=300)
    assert result.stdout == "0\n"
    assert "RuntimeError: CUDA failed while finding the current device" in result.stderr
