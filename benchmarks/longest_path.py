"""Simulates our convolutions, matrix products and attentions of a model on more cores than the machine has.

python benchmarks/longest_path.py FOLDER NAME [NAME ...] [--threads 2 4 8 16]

Each layer is cut for P threads, and its tasks are timed one after another. Each then goes to the thread that would be
free first, and each parallel loop ends in a barrier. The figure is the time of the cut for one thread, over P times
that longest path. Contention for memory and caches is not simulated.
"""

from __future__ import annotations

import argparse
import heapq
from collections import Counter
from pathlib import Path
from typing import Any

import layers
import models
import numpy as np
import onnx
import onnxruntime

import ortnorm
from ortnorm import _core, _timing
from ortnorm._ops import BLOCK, CONVOLUTION_OPS, DOMAIN, MATMUL_OPS, OPS

BARRIER = 2e-6  # seconds, about what onnxruntime's spinning pool takes to start and join a loop
REPEATS = 3

Call = tuple[str, tuple[tuple[int, ...] | None, ...], tuple[tuple[str, Any], ...], tuple[int, ...]]


def calls_of(name: str, folder: Path) -> Counter[Call]:
    """The op, the shapes of the inputs, the attributes and the outputs of each such node."""
    model = ortnorm.optimize(onnx.load(models.fetch(name, folder)), convolutions=True).model
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
    events, _ = layers.profile(model, models.inputs(name, folder), _timing.cores(1), seconds=0)
    shapes = {event["name"]: event["args"]["input_type_shape"] for event in events}
    calls: Counter[Call] = Counter()
    for node in model.graph.node:
        if node.domain == DOMAIN and node.op_type in CONVOLUTION_OPS | MATMUL_OPS | {BLOCK}:
            present = (tuple(*entry.values()) for entry in shapes[f"{node.name}_kernel_time"])
            values = ((a.name, onnx.helper.get_attribute_value(a)) for a in node.attribute)
            attributes = tuple((key, tuple(value) if isinstance(value, list) else value) for key, value in values)
            outputs = tuple(index for index, name in enumerate(node.output) if name)
            calls[node.op_type, tuple(next(present) if name else None for name in node.input), attributes, outputs] += 1
    return calls


def longest_path(call: Call, threads: int) -> float:
    op, shapes, attributes, outputs = call
    rng = np.random.default_rng(0)
    inputs = [None if shape is None else rng.random(shape, np.float32) - np.float32(0.4) for shape in shapes]
    for index, slot in enumerate(OPS[op].inputs[: len(inputs)]):
        if slot == "condition" and inputs[index] is not None:
            inputs[index] = inputs[index] > 0
    runs = [_core.task_times(op, inputs, dict(attributes), outputs, threads) for _ in range(REPEATS)]
    path = 0.0
    for loop in zip(*runs, strict=True):
        ends = [0.0] * threads
        for seconds in np.min(loop, 0):
            heapq.heapreplace(ends, ends[0] + seconds)
        path += max(ends) + BARRIER * (threads > 1 and len(loop[0]) > 1)
    return path


def measure(name: str, folder: Path, threads: list[int], worst: int = 0) -> str:
    """The model's row, and one for each of the layers that lose most."""
    calls = calls_of(name, folder)
    times = {call: [count * n * longest_path(call, n) for n in (1, *threads)] for call, count in calls.items()}
    rows = [(models.MODELS[name].title if name in models.MODELS else name, np.sum([*times.values()], 0))]
    for call in sorted(times, key=lambda call: times[call][0] - times[call][-1])[:worst]:
        rows.append((f"{call[0]} {call[1][0]} on {call[1][-1]}, {times[call][0] / rows[0][1][0]:.0%}", times[call]))
    return "\n".join(f"| {title} | {' | '.join(f'{own[0] / each:.2f}' for each in own[1:])} |" for title, own in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the models are, or are to be put")
    parser.add_argument("names", nargs="+", help=f"any NAME.onnx with its NAME.npz, or {', '.join(models.MODELS)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[2, 4, 8, 16])
    parser.add_argument(
        "--layers", action="store_true", help="also show the layers that lose most, on the most threads"
    )
    arguments = parser.parse_args()
    _timing.keep_freed_memory()
    onnxruntime.set_default_logger_severity(3)
    print(f"| model | {' | '.join(map(str, arguments.threads))} |\n|---|" + "--:|" * len(arguments.threads))
    for name in arguments.names:
        print(measure(name, arguments.folder, arguments.threads, worst=8 * arguments.layers))


if __name__ == "__main__":
    main()
