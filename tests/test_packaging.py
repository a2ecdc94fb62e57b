"""The two distributions, and what configuring says."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import ortnorm

ROOT = Path(__file__).parents[1]


def test_the_gpu_distribution_differs_only_in_its_runtime():
    tomllib = pytest.importorskip("tomllib")
    plain, gpu = (tomllib.loads((ROOT / folder / "pyproject.toml").read_text()) for folder in (".", "gpu"))
    assert gpu["build-system"] == plain["build-system"]
    assert gpu["project"]["version"] == ortnorm.__version__
    for key in ("version", "license", "requires-python", "scripts"):
        assert gpu["project"][key] == plain["project"][key]
    wanted = [bound.replace("onnxruntime", "onnxruntime-gpu") for bound in plain["project"]["dependencies"]]
    assert gpu["project"]["dependencies"] == wanted


@pytest.mark.skipif(not shutil.which("cmake") or os.name != "posix", reason="needs CMake and a shell")
def test_auto_builds_for_the_cpu_when_nvcc_is_too_old(tmp_path):
    for name, says in ("nvidia-smi", "GPU 0: Tesla T4"), ("nvcc", "Cuda compilation tools, release 11.8, V11.8.89"):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{says}'\n")
        (tmp_path / name).chmod(0o755)
    command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", "-DORTNORM_PYTHON=OFF"]
    result = subprocess.run(
        [*command, f"-DCMAKE_CUDA_COMPILER={tmp_path / 'nvcc'}"],
        env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "CUDA kernels OFF" in result.stdout
    assert "nvcc is version 11.8, but the CUDA kernels need 12 or newer" in " ".join(result.stderr.split())
