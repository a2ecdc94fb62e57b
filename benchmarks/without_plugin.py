"""Times optimized files in stock onnxruntime, which runs their function bodies, and the same files lowered.

python benchmarks/without_plugin.py FOLDER NAME ... [--seconds 4]
"""

from __future__ import annotations

import argparse
import tempfile
from functools import partial
from pathlib import Path

import models
import onnxruntime
from whole_models import difference, tolerance

import ortnorm
from ortnorm import _timing


def measure(name: str, folder: Path, seconds: float) -> str:
    path, feeds, cpus = models.fetch(name, folder), models.inputs(name, folder), _timing.cores(1)
    with tempfile.TemporaryDirectory() as scratch:
        ortnorm.optimize(path, optimized := Path(scratch, "optimized.onnx"), convolutions=True)
        ortnorm.lower(optimized, lowered := Path(scratch, "lowered.onnx"))
        files = path, optimized, lowered, path
        sessions = [onnxruntime.InferenceSession(file, _timing.session_options(cpus)) for file in files]
    original, *others = (partial(session.run, None, feeds) for session in sessions)
    for other in others:
        if not (error := difference(other(), original())) <= tolerance(name):
            raise SystemExit(f"{name}: the outputs differ by {error:.1e}")
    with _timing.pinned(cpus):
        ratios = [_timing.paired(original, other, seconds=seconds).ratio for other in others]
    return f"| {name} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument("--seconds", type=float, default=4)
    arguments = parser.parse_args()
    _timing.keep_freed_memory()
    print("Speed as a share of the original's, on one thread\n")
    print("| model | optimized | lowered | the original again |\n|---|--:|--:|--:|")
    for name in arguments.names:
        print(measure(name, arguments.folder, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
