"""Times whole models in ortnorm.InferenceSession against stock onnxruntime, outputs checked first.

python benchmarks/whole_models.py FOLDER [NAME ...] [--threads 2] [--seconds 20]
"""

from __future__ import annotations

import argparse
from pathlib import Path

import models
import numpy as np
import onnx
import onnxruntime

import ortnorm
from ortnorm import _timing


def check(name: str, path: Path, feeds: models.Inputs) -> float:
    model: Path | bytes = path
    if name == "kokoro":
        model, feeds = hold_phases(path, feeds)
    want = onnxruntime.InferenceSession(model).run(None, feeds)
    got = ortnorm.InferenceSession(model).run(None, feeds)
    error = max(np.abs(a - b).max() / max(1, np.abs(b).max()) for a, b in zip(got, want, strict=True))
    if not error <= (2e-2 if name.endswith("fp16") else 1e-4):
        raise SystemExit(f"{name}: the outputs differ by {error:.1e}")
    return float(error)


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


def measure(name: str, folder: Path, cpus: list[int], seconds: float) -> str:
    path, feeds = models.fetch(name, folder), models.inputs(name)
    error = check(name, path, feeds)
    stock, twin = (onnxruntime.InferenceSession(path, _timing.session_options(cpus)) for _ in range(2))
    ours = ortnorm.InferenceSession(path, _timing.session_options(cpus))
    with _timing.pinned(cpus):
        timed = _timing.paired(lambda: stock.run(None, feeds), lambda: ours.run(None, feeds), seconds=seconds)
        same = _timing.paired(lambda: stock.run(None, feeds), lambda: twin.run(None, feeds), seconds=seconds / 2)
    return (
        f"| {models.MODELS[name].title} | {len(ours.report.fused)} | {error:.0e} | {timed.first * 1e3:.1f} "
        f"| {timed.second * 1e3:.1f} | {timed.ratio:.2f} | {same.ratio:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the models are, or are to be put")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(models.MODELS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    _timing.keep_freed_memory()
    onnxruntime.set_default_logger_severity(3)
    print("| model | fused | difference | stock, ms | ortnorm, ms | speed-up | stock/stock |\n|---|" + "--:|" * 6)
    for name in arguments.names or models.MODELS:
        print(measure(name, arguments.folder, _timing.cores(arguments.threads), arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
