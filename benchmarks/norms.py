"""Times each kernel case in stock onnxruntime, OpenVINO, PyTorch and ortnorm, beside a plain copy.

python benchmarks/norms.py [--set main awkward forms edges] [--threads 1 2] [--only TEXT]
"""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import threading
import time

import contenders
import numpy as np
import torch
from contenders import Contender

from cases import SETS, Case, Graph
from ortnorm import _core, _timing

PEERS = ("stock", "openvino", "torch")
RATIOS = ("stock/ours", "peer/ours", "ours/copy", "same/same")
# Against float64. Peers get a looser bound, which only shows that they compute the same thing.
TOLERANCE = {"float32": 2e-6, "float16": 2**-11 + 2e-6, "bfloat16": 2**-8 + 2e-6}
PEER_TOLERANCE = 0.03


def prepare(case: Case, cpus: list[int], peers: list[str]) -> dict[str, Contender]:
    """Those who can run the case, each checked. They share their input and output memory where they allow it."""
    graph = Graph(case.shape, case.dtype)
    function = case.build(graph)
    model = graph.model()
    graph.inputs = {name: contenders.aligned(value) for name, value in graph.inputs.items()}
    want = contenders.eager(function, graph, torch.float64).result()
    out = contenders.aligned(np.zeros(case.shape, graph.dtype))
    makers = {
        "ours": lambda: contenders.session(model, graph, out, cpus, plugin=True),
        "twin": lambda: contenders.session(model, graph, out, cpus, plugin=True),
        "stock": lambda: contenders.session(model, graph, out, cpus, plugin=False),
        "openvino": lambda: contenders.open_vino(model, graph, out, cpus),
        "torch": lambda: contenders.eager(function, graph),
    }
    ready = {}
    for name in ("ours", "twin", *peers):
        out[...] = 0
        try:
            contender = makers[name]()
            contender.run()
        except Exception:
            if name in PEERS and case.dtype == "bfloat16":  # Not every peer has the type.
                continue
            raise
        error = np.abs(contender.result().astype(np.float64) - want).max() / max(1, np.abs(want).max())
        if not error <= (PEER_TOLERANCE if name in PEERS else TOLERANCE[case.dtype]):
            raise SystemExit(f"{case}: {name} is off by {error:.1e}")
        ready[name] = contender
    x = graph.inputs["x"]
    ready["copy"] = contenders.copy(x if x.shape == out.shape else contenders.aligned(out), out, cpus)
    return ready


def pin_workers(cpus: list[int]) -> None:
    """With two threads, every pool's one worker belongs on the second CPU."""
    for task in map(int, os.listdir("/proc/self/task")):
        if task != threading.get_native_id():
            with contextlib.suppress(OSError):
                os.sched_setaffinity(task, cpus[1:] or cpus)


def turn(contender: Contender) -> float:
    """The median seconds of a call, once the last contender's threads have stopped spinning and the caches are warm."""
    until = time.perf_counter() + 0.02
    while time.perf_counter() < until:
        contender.run()
    times: list[float] = []
    while len(times) < 2 or sum(times) < 0.01:
        start = time.perf_counter()
        contender.run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(case: Case, cpus: list[int], peers: list[str], rounds: int) -> dict[str, float]:
    torch.set_num_threads(len(cpus))
    ready = prepare(case, cpus, peers)
    times: dict[str, list[float]] = {name: [] for name in ready}
    with _timing.pinned(cpus):
        ready["copy"].run()
        pin_workers(cpus)
        for index in range(rounds):
            for name in list(ready)[:: 1 if index % 2 else -1]:
                times[name].append(turn(ready[name]))

    def ratio(first: str, second: str) -> float:
        return statistics.median(a / b for a, b in zip(times[first], times[second], strict=True))

    row = {name: statistics.median(values) * 1e6 for name, values in times.items() if name != "twin"}
    if "stock" in times:
        row["stock/ours"] = ratio("stock", "ours")
    if present := [peer for peer in PEERS if peer in times]:
        row["peer/ours"] = min(ratio(peer, "ours") for peer in present)
    return {**row, "ours/copy": ratio("ours", "copy"), "same/same": ratio("twin", "ours")}


def print_row(label: str, row: dict[str, float]) -> None:
    cells = [f"{row[name]:.0f}" if name in row else "" for name in (*PEERS, "ours", "copy")]
    cells += [f"{row[name]:.2f}" if name in row else "" for name in RATIOS]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--threads", nargs="+", type=int, choices=(1, 2), default=[1, 2])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    _timing.keep_freed_memory()
    for name in arguments.set:
        for threads in arguments.threads:
            print(f"\n{name}, {threads} thread(s), {_core.isa()}, times in microseconds\n")
            print(f"| case | {' | '.join((*PEERS, 'ortnorm', 'copy', *RATIOS))} |\n|---|{'--:|' * 9}")
            rows = []
            for case in SETS[name]:
                if arguments.only in str(case):
                    rows.append(measure(case, _timing.cores(threads), arguments.peers, arguments.rounds))
                    print_row(str(case), rows[-1])
            columns = {ratio: [row[ratio] for row in rows if ratio in row] for ratio in RATIOS}
            print_row("**geometric mean**", {k: statistics.geometric_mean(v) for k, v in columns.items() if v})


if __name__ == "__main__":
    main()
