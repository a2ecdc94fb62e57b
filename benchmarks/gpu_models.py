"""Times whole models on onnxruntime-gpu's CUDA provider, with ortnorm and without, outputs checked first.

python benchmarks/gpu_models.py FOLDER NAME ...

Inputs and outputs stay on the device. The models are those of models.py.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

import models
import numpy as np
import onnxruntime

import ortnorm
from ortnorm import _timing

CUDA = "CUDAExecutionProvider"


def bound(session: onnxruntime.InferenceSession, feeds: models.Inputs) -> tuple[Callable[[], None], np.ndarray]:
    """A call that runs the session and waits for it, and the first output."""
    if session.get_providers()[0] != CUDA:
        raise SystemExit("the CUDA provider did not start")
    binding = session.io_binding()
    for name, value in feeds.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(value, "cuda"))
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")
    session.run_with_iobinding(binding)
    return lambda: session.run_with_iobinding(binding), binding.copy_outputs_to_cpu()[0]


def measure(name: str, folder: Path, seconds: float) -> str:
    path, feeds = models.fetch(name, folder), models.inputs(name, folder)
    session = ortnorm.InferenceSession(path, providers=[CUDA])
    stock, want = bound(onnxruntime.InferenceSession(path, providers=[CUDA]), feeds)
    ours, got = bound(session, feeds)
    error = np.abs(got - want).max() / max(1, np.abs(want).max())
    if not error <= (2e-2 if name.endswith("fp16") else 5e-3):  # The provider's float32 products are TF32.
        raise SystemExit(f"{name}: the outputs differ by {error:.1e}")
    before, after, ratio, _ = _timing.paired(stock, ours, seconds=seconds)
    return (
        f"| {name} | {len(session.report.fused)} | {before * 1e3:.2f} | {after * 1e3:.2f} | {ratio:.2f} | {error:.0e} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument("--seconds", type=float, default=1)
    arguments = parser.parse_args()
    print(f"onnxruntime {onnxruntime.__version__}; median milliseconds a run\n")
    print("| model | nodes fused | stock | ortnorm | speed-up | difference |\n|---|--:|--:|--:|--:|--:|")
    for name in arguments.names:
        print(measure(name, arguments.folder, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
