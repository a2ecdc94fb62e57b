"""Shows that ortnorm's time and memory grow in step with the tensor, up to ten times the main cases' sizes.

python benchmarks/scaling.py
"""

from __future__ import annotations

import ctypes
import statistics
import timeit
from pathlib import Path

import contenders
import numpy as np

import cases
from ortnorm import _timing

FACTORS = (1, 2, 5, 10)
# Each case, and the axis that grows.
CASES = [
    (cases.Case(cases.group_norm_silu, (2, 320, 64, 64)), 0),
    (cases.Case(cases.group_norm_silu, (1, 128, 512, 512)), 2),
    (cases.Case(cases.instance_norm, (1, 32, 64, 64, 64)), 2),
    (cases.Case(cases.layer_norm, (1, 2048, 4096)), 1),
    (cases.Case(cases.batch_norm_relu, (8, 256, 56, 56)), 0),
]


def peak_kilobytes() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def measure(case: cases.Case, axis: int, factor: int, cpus: list[int]) -> str:
    graph = cases.Graph(tuple(size * factor if k == axis else size for k, size in enumerate(case.shape)), case.dtype)
    case.build(graph)
    out = contenders.aligned(graph.inputs["x"])
    ours = contenders.session(graph.model(), graph, out, cpus, plugin=True)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
    before = peak_kilobytes()
    with _timing.pinned(cpus):
        seconds = statistics.median(timeit.repeat(ours.run, number=1, repeat=15))
    extra = peak_kilobytes() - before
    if not np.isfinite(out).all():
        raise SystemExit(f"{case} times {factor}: the result is not finite")
    return f"{seconds * 1e9 / out.size:.2f} ns, {extra} KB"


def main() -> None:
    print("Time for each element, and memory beyond input and output, on two threads\n")
    print(f"| case | {' | '.join(f'{factor}x' for factor in FACTORS)} |\n|---|{'--:|' * len(FACTORS)}")
    for case, axis in CASES:
        print(f"| {case} | {' | '.join(measure(case, axis, factor, _timing.cores(2)) for factor in FACTORS)} |")


if __name__ == "__main__":
    main()
