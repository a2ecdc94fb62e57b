"""Times whole models in ortnorm.InferenceSession against stock onnxruntime and OpenVINO, outputs checked first.

python benchmarks/whole_models.py FOLDER [NAME ...] [--threads 1 2] [--seconds 10]

OpenVINO runs in float32 and is told the input shapes, which is its best case. It has no figure for a model that it
cannot load, or whose outputs differ from stock's.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import models
import numpy as np
import onnx
import onnxruntime
from contenders import open_vino_request

import ortnorm
from ortnorm import _timing

HEADER = "model | difference | stock, ms | ortnorm | OpenVINO | stock again"


def checkable(name: str, path: Path, feeds: models.Inputs) -> tuple[bytes | Path, models.Inputs]:
    return hold_phases(path, feeds) if name == "kokoro" else (path, feeds)


def check(name: str, path: Path, feeds: models.Inputs) -> float:
    model, feeds = checkable(name, path, feeds)
    want = onnxruntime.InferenceSession(model).run(None, feeds)
    got = ortnorm.InferenceSession(model).run(None, feeds)
    if not (error := difference(got, want)) <= tolerance(name):
        raise SystemExit(f"{name}: the outputs differ by {error:.1e}")
    return error


def difference(got: list[np.ndarray], want: list[np.ndarray]) -> float:
    return float(max(np.abs(a - b).max() / max(1, np.abs(b).max()) for a, b in zip(got, want, strict=True)))


def tolerance(name: str) -> float:
    return 2e-2 if name.endswith("fp16") else 1e-4


def hold_phases(path: Path, feeds: models.Inputs) -> tuple[bytes, models.Inputs]:
    """Kokoro takes the phase of a spectrum, which jumps by 2 pi on a change of one bit, in stock onnxruntime too.

    So for the check, both sessions are fed that one tensor from the same run.
    """
    model = onnx.load(path)
    readers = [node for node in model.graph.node if node.op_type == "Conv" and "noise_convs" in node.name]
    model.graph.output.add(name=readers[0].input[0])
    phases = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[-1]
    model.graph.input.append(onnx.helper.make_tensor_value_info("phases", onnx.TensorProto.FLOAT, phases.shape))
    del model.graph.output[-1]
    for node in readers:
        node.input[0] = "phases"
    return model.SerializeToString(), {**feeds, "phases": phases}


def open_vino(name: str, path: Path, feeds: models.Inputs, want: list[np.ndarray], cpus: list[int]) -> Callable | None:
    try:
        request = open_vino_request(path.read_bytes(), cpus, {key: value.shape for key, value in feeds.items()})
        got = list(request.infer(feeds).to_tuple())
    except RuntimeError:
        return None
    if [array.shape for array in got] != [array.shape for array in want] or not difference(got, want) <= tolerance(
        name
    ):
        return None
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)


def time_on(name: str, path: Path, feeds: models.Inputs, cpus: list[int], seconds: float) -> list[str]:
    """Stock's time, and the speed-ups of ortnorm, of OpenVINO and of a second stock session."""
    stock, twin = (onnxruntime.InferenceSession(path, _timing.session_options(cpus)) for _ in range(2))
    ours = ortnorm.InferenceSession(path, _timing.session_options(cpus))
    run = partial(stock.run, None, feeds)
    with _timing.pinned(cpus):
        timed = _timing.paired(run, partial(ours.run, None, feeds), seconds=seconds)
        same = _timing.paired(run, partial(twin.run, None, feeds), seconds=seconds / 2)
    peer = open_vino(name, path, feeds, run(), cpus)  # Its threads would inherit the caller's pin.
    peer_ratio = "-" if peer is None else f"{_timing.paired(run, peer, seconds=seconds / 2).ratio:.2f}"
    return [f"{timed.first * 1e3:.0f}", f"{timed.ratio:.2f}", peer_ratio, f"{same.ratio:.2f}"]


def measure(name: str, folder: Path, threads: list[int], seconds: float) -> str:
    path, feeds = models.fetch(name, folder), models.inputs(name, folder)
    shape = ",".join(map(str, next(iter(feeds.values())).shape))
    error = check(name, path, feeds)
    columns = zip(*(time_on(name, path, feeds, _timing.cores(count), seconds) for count in threads), strict=True)
    return f"| {models.title(name)} [{shape}] | {error:.0e} | {' | '.join(map(' / '.join, columns))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the models are, or are to be put")
    parser.add_argument("names", nargs="*", help=f"any NAME.onnx with its NAME.npz, or {', '.join(models.MODELS)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()
    _timing.keep_freed_memory()
    onnxruntime.set_default_logger_severity(3)
    print(f"| {HEADER} |\n|---|" + "--:|" * HEADER.count("|"))
    for name in arguments.names or models.MODELS:
        print(measure(name, arguments.folder, arguments.threads, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
