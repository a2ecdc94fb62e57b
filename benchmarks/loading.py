"""What it costs to start: the time from a new process to its session, and peak memory through the first run.

python benchmarks/loading.py FOLDER [NAME ...] [--threads 2] [--repeats 5]

Each model is measured with its weights inside the file and outside it: in stock onnxruntime, under `patch`, and under
`patch` on the file that `optimize` writes. `over_2gb` is a stack of transformer-style layers, which is written here.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import models
import numpy as np
import onnx
import onnx_ir as ir

import ortnorm

DEFAULT = ("ddpm", "vae_decoder", "wav2vec2", "smollm2", "over_2gb")

CHILD = """
import json, sys, time
import numpy, onnxruntime

path, feeds, threads, contender = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = int(threads), 3
if contender != "stock":
    import ortnorm
    ortnorm.patch()
session = onnxruntime.InferenceSession(path, options)
loaded = time.time()
session.run(None, dict(numpy.load(feeds)))
print(json.dumps([loaded, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024]))
"""


def write_over_2gb(path: Path, layers: int = 36, width: int = 4096) -> models.Inputs:
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((width, width), dtype=np.float32) / np.float32(width**0.5)

    def rolled(layer: int) -> ir.Tensor:
        """Equal weights would be packed only once."""
        return ir.Tensor(np.roll(matrix, layer, 0))

    x = h = ir.val("x", ir.DataType.FLOAT, ["tokens", width])
    graph = ir.Graph([x], [], nodes=[], opset_imports={"": 18}, name="stack")
    for layer in range(layers):
        weight = ir.val(
            f"weight{layer}", const_value=ir.LazyTensor(partial(rolled, layer), x.dtype, ir.Shape([width] * 2))
        )
        scale = ir.val(f"scale{layer}", const_value=ir.tensor(rng.random(width, dtype=np.float32)))
        graph.initializers.update({weight.name: weight, scale.name: scale})
        graph.append(product := ir.node("MatMul", [h, weight]))
        graph.append(norm := ir.node("LayerNormalization", [product.outputs[0], scale]))
        h = norm.outputs[0]
    h.type, h.shape = x.type, x.shape
    graph.outputs.append(h)
    ir.save(ir.Model(graph, ir_version=9), path, external_data="weights")
    return {"x": rng.standard_normal((16, width), dtype=np.float32)}


def prepare(name: str, folder: Path, scratch: Path) -> dict[str, Path]:
    """The model's files by where the weights are. Its inputs go to scratch/feeds.npz."""
    outside = scratch / "model.onnx"
    if name == "over_2gb":
        np.savez(scratch / "feeds.npz", **write_over_2gb(outside))
        return {"external": outside}
    inside = models.fetch(name, folder)
    np.savez(scratch / "feeds.npz", **models.inputs(name, folder))
    onnx.save(onnx.load(inside), outside, save_as_external_data=True, location="weights")
    return {"inside": inside, "external": outside}


def measure(path: Path, feeds: Path, threads: int, repeats: int) -> str:
    ortnorm.optimize(path, optimized := feeds.with_name("optimized.onnx"))
    files = {"stock": path, "rewritten": path, "optimized": optimized}
    runs: dict[str, list[tuple[float, float]]] = {contender: [] for contender in files}
    for _ in range(repeats):
        for contender, file in files.items():
            command = [sys.executable, "-W", "error::RuntimeWarning", "-c", CHILD, file, feeds, str(threads)]
            started = time.time()
            loaded, peak = json.loads(subprocess.check_output([*command, contender]))
            runs[contender].append((loaded - started, peak))
    seconds, peaks = np.median(list(runs.values()), axis=1).T
    return f"{' / '.join(f'{each:.2f}' for each in seconds)} | {' / '.join(f'{each:.0f}' for each in peaks)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the models are, or are to be put")
    parser.add_argument("names", nargs="*", help=f"any NAME.onnx with its NAME.npz (default: {', '.join(DEFAULT)})")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print("| model | weights | seconds | peak, MB |\n|---|---|--:|--:|")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or DEFAULT:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            for weights, path in prepare(name, arguments.folder, Path(scratch)).items():
                figures = measure(path, Path(scratch, "feeds.npz"), arguments.threads, arguments.repeats)
                print(f"| {name} | {weights} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
