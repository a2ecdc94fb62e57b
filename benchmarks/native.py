"""The yardsticks that are written in C."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path


@functools.cache
def library(name: str) -> ctypes.CDLL:
    """NAME.c of this folder, compiled for this machine."""
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name(f"{name}.c"), Path(folder, f"{name}.so")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-fPIC", "-shared"]
        subprocess.run(["cc", *flags, source, "-o", built], check=True)
        return ctypes.CDLL(str(built))
