"""What a CUDA build links and exports."""

import subprocess

import pytest

import ortnorm
from ortnorm import _core

pytestmark = pytest.mark.skipif(not _core.cuda_built(), reason="ortnorm was built without CUDA")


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


def test_counts_devices_with_or_without_a_driver():
    try:
        listed = output_of("nvidia-smi", "-L").count("UUID")
    except (FileNotFoundError, subprocess.CalledProcessError):
        listed = 0
    assert 0 <= _core.cuda_device_count() <= listed
