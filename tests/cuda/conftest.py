import importlib
import os
import sys

import pytest

from ortnorm import _core, _cuda_arrays
from support.cuda_devices import Emulated, Gpu


@pytest.fixture(scope="session")
def emulation_folder():
    folder = os.environ.get("ORTNORM_EMULATION")
    if not folder:
        pytest.skip("the CUDA emulation needs its own build: tests/cuda/emulation/run")
    return folder


@pytest.fixture
def emulated(emulation_folder, monkeypatch):
    if "_emulated" not in sys.modules:
        monkeypatch.syspath_prepend(emulation_folder)
    module = importlib.import_module("_emulated")
    device = Emulated(module.reset())
    monkeypatch.setattr(_cuda_arrays, "_core", module)
    monkeypatch.setitem(sys.modules, "cupy", device.cupy)
    return device


@pytest.fixture
def gpu():
    if not _core.cuda_built():
        pytest.skip("ortnorm was built without CUDA")
    if _core.cuda_device_count() == 0:
        pytest.skip("there is no CUDA device")
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    return Gpu(torch)


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue(request.param)
