"""Times fast precision beside the other ways to trade accuracy for speed: OpenVINO's default, and stock int8.

python benchmarks/precisions.py FOLDER [NAME ...] [--threads 2] [--seconds 10]

A cell is the speed-up over stock float32, and the relative L2 error of the worst output. OpenVINO's default is bfloat16
on a processor that has it, and float32 elsewhere. There is no figure for a model that a contender cannot run.
"""

from __future__ import annotations

import argparse
import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import models
import numpy as np
import onnx
import onnxruntime
from contenders import open_vino_request
from onnxruntime import quantization
from whole_models import checkable

import ortnorm
from ortnorm import _timing

HEADER = "model | fast | OpenVINO's default | stock int8"
FAST_TOLERANCE = 5e-2
# Its default list fails on constants that are reshaped.
STATIC_OPS = ["Conv", "ConvTranspose", "MatMul", "Gemm", "Add", "Mul", "Relu", "Clip", "Sigmoid", "MaxPool", "Concat"]

Run = Callable[[models.Inputs], Sequence[np.ndarray]]


def quantized(path: Path, calibration: Sequence[models.Inputs]) -> bytes:
    """As onnxruntime's manual advises: dynamically for a transformer, and otherwise statically."""
    ops = Counter(node.op_type for node in onnx.load(path).graph.node)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "int8.onnx")
        # Without VNNI, weights of the full range saturate the sums.
        options = {"per_channel": True, "reduce_range": True}
        if ops["MatMul"] > ops["Conv"]:
            quantization.quantize_dynamic(path, target, ["MatMul", "Gemm"], **options)
        else:
            reader = SimpleNamespace(get_next=partial(next, iter(calibration), None))
            options |= {"activation_type": quantization.QuantType.QUInt8, "op_types_to_quantize": STATIC_OPS}
            quantization.quantize_static(path, target, reader, **options)
        return target.read_bytes()


def error(got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> float:
    pairs = zip(got, want, strict=True)
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) if a.shape == b.shape else np.inf for a, b in pairs)


def fast(model: Path | bytes, cpus: list[int]) -> Run:
    return partial(ortnorm.InferenceSession(model, _timing.session_options(cpus), precision="fast").run, None)


def stock(model: Path | bytes, cpus: list[int]) -> Run:
    return partial(onnxruntime.InferenceSession(model, _timing.session_options(cpus)).run, None)


def open_vino(path: Path, feeds: models.Inputs, cpus: list[int]) -> Run:
    shapes = {name: value.shape for name, value in feeds.items()}
    request = open_vino_request(path.read_bytes(), cpus, shapes, in_float32=False)
    return lambda given: request.infer(given, share_inputs=True, share_outputs=True).to_tuple()


def measure(name: str, folder: Path, threads: int, seconds: float) -> str:
    path, feeds, cpus = models.fetch(name, folder), models.inputs(name, folder), _timing.cores(threads)
    held, its_feeds = checkable(name, path, feeds)
    if not (ours := error(fast(held, cpus)(its_feeds), stock(held, cpus)(its_feeds))) <= FAST_TOLERANCE:
        raise SystemExit(f"{name}: in fast precision the outputs differ by {ours:.1e}")
    original = partial(stock(path, cpus), feeds)

    def cell(run: Run, off: float | None = None) -> str:
        if not np.isfinite(off := error(run(feeds), original()) if off is None else off):
            return "-"
        with _timing.pinned(cpus):
            return f"{_timing.paired(original, partial(run, feeds), seconds=seconds).ratio:.2f}, {off:.0e}"

    cells = [cell(fast(path, cpus), ours)]
    for make in (partial(open_vino, path, feeds, cpus), lambda: stock(quantized(path, [feeds]), cpus)):
        try:  # Their errors mean nothing on a model that can only be checked with a tensor held.
            cells.append(cell(make()) if held is path else "-")
        except Exception:  # Their exceptions have no base class of their own.
            cells.append("-")
    return f"| {models.title(name)} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the models are, or are to be put")
    parser.add_argument("names", nargs="*", help=f"any NAME.onnx with its NAME.npz, or {', '.join(models.MODELS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()
    _timing.keep_freed_memory()
    onnxruntime.set_default_logger_severity(3)
    print(f"| {HEADER} |\n|---|" + "--:|" * HEADER.count("|"))
    for name in arguments.names or models.MODELS:
        print(measure(name, arguments.folder, arguments.threads, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
