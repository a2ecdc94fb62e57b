"""Times each of our convolutions inside a whole model, against the machine's multiply-add peak.

python benchmarks/layers.py FOLDER NAME [NAME ...] [--threads 1] [--seconds 10]

Layers of one shape share a row. `of peak` counts only the multiply-adds of the microkernels, after Winograd's saving
and with idle lanes, against the layer's whole time, norm and transforms included. `as direct` counts those of a direct
convolution instead, which cannot pass 100%. Times are the least of all runs, and so is that of the peak's loop, which
takes turns with them.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import math
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import models
import onnx
import onnxruntime

import native
import ortnorm
from ortnorm import _core, _timing
from ortnorm._ops import DOMAIN
from ortnorm.fusion.norm_conv.cost import _shape

SMALLEST_SHARE = 0.015  # of the model's time, for a row of its own


class Shape(NamedTuple):
    title: str
    multiplications: float
    direct: float


def core_peak() -> float:
    """Multiply-adds a second, over about 3 ms."""
    loop = native.library("peak").multiply_adds
    loop.argtypes, loop.restype = [ctypes.c_long, ctypes.c_float, ctypes.c_void_p], ctypes.c_double
    start = time.perf_counter()
    return loop(1_000_000, 0.5, ctypes.byref(ctypes.c_float())) / (time.perf_counter() - start)


def shape_of(node: onnx.NodeProto, weights: tuple[int, ...], data: list[int], result: list[int]) -> Shape:
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    transposed, upsampled = bool(given.get("transposed")), "upsample" in given
    channels, filters, kernel = weights[0 if transposed else 1], result[1], weights[2:]
    strides, dilations = (tuple(given.get(name, [1] * len(kernel))) for name in ("strides", "dilations"))
    groups, pads = given.get("group", 1), tuple(given.get("pads", [0] * 2 * len(kernel)))
    upsample = tuple(given.get("upsample", [1] * len(kernel)))
    sizes = tuple(size * factor for size, factor in zip(data[2:], upsample, strict=True))
    layer = _shape.Shape(
        channels * groups, filters, groups, kernel, strides, dilations, pads, transposed, result[0], sizes
    )
    lanes = {"avx512": 16, "avx2": 8}.get(_core.isa(), 4)
    algorithm, _, counts = layer.estimates(lanes, upsample=upsample)[0]
    notes = {
        "transposed": transposed,
        "upsampled": upsampled,
        "strided": max(strides) > 1,
        "dilated": max(dilations) > 1,
    }
    title = f"{node.op_type} {'x'.join(map(str, kernel))}, {channels * groups} to {result}, {algorithm}"
    title += "".join(f", {note}" for note, holds in notes.items() if holds)
    direct = math.prod(result) * channels * math.prod(kernel) / (math.prod(strides) if transposed else 1)
    return Shape(title, counts[0] * lanes, direct)


def profile(model: onnx.ModelProto, feeds: models.Inputs, cpus: list[int], seconds: float) -> tuple[list[dict], float]:
    """The events of the nodes, and the peak of all threads."""
    with tempfile.TemporaryDirectory() as scratch, _timing.pinned(cpus):
        options = ortnorm.register(_timing.session_options(cpus))
        options.enable_profiling, options.profile_file_prefix = True, f"{scratch}/profile"
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        peaks: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(peaks) < 4 or time.perf_counter() < deadline:
            session.run(None, feeds)
            peaks.append(core_peak())
        events = json.loads(Path(session.end_profiling()).read_text())
    return [event for event in events if event["name"].endswith("_kernel_time")], max(peaks) * len(cpus)


def report(name: str, folder: Path, cpus: list[int], seconds: float) -> None:
    model = ortnorm.optimize(onnx.load(models.fetch(name, folder)), convolutions=True).model
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
    ours = {f"{n.name}_kernel_time": n for n in model.graph.node if n.domain == DOMAIN and n.op_type.endswith("Conv")}
    events, peak = profile(model, models.inputs(name, folder), cpus, seconds)
    fastest = {event["name"]: event for event in sorted(events, key=lambda event: -event["dur"])}

    rows: dict[Shape, list[float]] = defaultdict(list)
    for key, event in fastest.items():
        details = event["args"]
        if key in ours:
            (weights,), (result,) = (details[f"{side}_type_shape"][0].values() for side in ("input", "output"))
            (data,) = details["input_type_shape"][-1].values()
            shape = shape_of(ours[key], tuple(weights), data, result)
        else:
            shape = Shape(details["op_name"], 0, 0)
        rows[shape].append(event["dur"] * 1e-6)

    total = sum(map(sum, rows.values()))

    def show(title: str, shapes: list[Shape]) -> None:
        spent = sum(sum(rows[shape]) for shape in shapes)
        ours, direct = (sum(shape[field] * len(rows[shape]) for shape in shapes) / spent / peak for field in (1, 2))
        rates = f"{ours:.0%} | {direct:.0%}" if ours else " | "
        count = sum(len(rows[shape]) for shape in shapes)
        print(f"| {title} | {count} | {spent * 1e3:.2f} | {spent / total:.0%} | {rates} |")

    print(f"\n{name}: {total * 1e3:.1f} ms; the peak is {peak * 1e-9:.1f} billion multiply-adds a second\n")
    print("| layer | nodes | ms | of the model | of peak | as direct |\n|---|" + "--:|" * 5)
    for shape in sorted(rows, key=lambda shape: -sum(rows[shape])):
        if sum(rows[shape]) >= SMALLEST_SHARE * total:
            show(shape.title, [shape])
    if convolutions := [shape for shape in rows if shape.multiplications]:
        show("**all of our convolutions**", convolutions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the models are, or are to be put")
    parser.add_argument("names", nargs="+", help=f"any NAME.onnx with its NAME.npz, or {', '.join(models.MODELS)}")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()
    _timing.keep_freed_memory()
    onnxruntime.set_default_logger_severity(3)
    for name in arguments.names:
        report(name, arguments.folder, _timing.cores(arguments.threads), arguments.seconds)


if __name__ == "__main__":
    main()
