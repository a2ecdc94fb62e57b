"""`ortnorm bench`."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnxruntime

from ortnorm import _core, _timing
from ortnorm._cli import _block
from ortnorm._cli._compare import FATAL_ONLY, Comparison, caller, failing_as, outputs_of
from ortnorm._cli._inputs import Feeds, make_feeds, read_interface
from ortnorm._cli._tables import summary
from ortnorm._cli._terminal import Terminal, count
from ortnorm._session import InferenceSession

_WARM_UP_RUNS = 2
_OPS_SHOWN = 12
_CONTAINERS = ("If", "Loop", "Scan")  # Their time is that of the nodes inside, which are counted too.

Shares = dict[str, float]


def run(arguments: argparse.Namespace, terminal: Terminal) -> int:
    model = arguments.model or _block.diffusion_block()
    title = str(arguments.model or _block.TITLE)
    cpus = _timing.cores(arguments.threads)
    _timing.keep_freed_memory()

    def start(kind: type[onnxruntime.InferenceSession], profile: str | None = None, **kwargs: Any) -> Any:
        onnxruntime.set_seed(0)  # Random ops take their seed when the session is made.
        options = _timing.session_options(cpus)
        options.log_severity_level = FATAL_ONLY
        if profile is not None:
            options.enable_profiling, options.profile_file_prefix = True, profile
        return kind(model, options, ["CPUExecutionProvider"], **kwargs)

    def start_ours(profile: str | None = None) -> Any:
        return start(InferenceSession, profile, convolutions=arguments.convolutions)

    with terminal.working() as progress, _timing.pinned(cpus):
        progress("reading", 0, 6)
        interface = read_interface(model, arguments.tolerance)
        feeds = make_feeds(interface.inputs, arguments.shape, arguments.inputs)

        progress("optimizing", 1, 6)
        with failing_as(f"{title} does not run (see --shape and --inputs)"):
            ours = start_ours()
            got = outputs_of(ours, feeds)
        report = ours.report

        def start_stock(profile: str | None = None) -> Any:
            # A fusion that gets this model wrong would give no outputs to check against, nor a time worth having.
            return start(onnxruntime.InferenceSession, profile, disabled_optimizers=report.disabled_optimizers)

        progress("checking", 2, 6)
        with failing_as(f"stock onnxruntime cannot run {title}, so there is nothing to compare with"):
            stock = start_stock()
            comparison = Comparison(got, stock, feeds, interface.tolerance)

        progress("timing", 3, 6)
        times = _timing.paired(caller(stock, feeds), caller(ours, feeds), seconds=arguments.seconds)
        del ours
        progress("timing stock against itself", 4, 6)
        noise = _timing.paired(caller(stock, feeds), caller(start_stock(), feeds), seconds=arguments.seconds / 3)
        del stock

        progress("profiling", 5, 6)
        runs = min(15, max(3, times.pairs // 4))
        before = _profile(start_stock, feeds, runs)
        after = _profile(start_ours, feeds, runs)

    terminal.data(
        {
            "model": title,
            "threads": len(cpus),
            "isa": _core.isa(),
            "stock_seconds": times.first,
            "ortnorm_seconds": times.second,
            "speedup": times.ratio,
            "stock_against_itself": noise.ratio,
            "pairs": times.pairs,
            "shares": {"stock": before, "ortnorm": after},
            **comparison.to_dict(),
            "report": report.to_dict(),
        }
    )
    terminal.line(f"{title}: {summary(report)}")
    comparison.show(terminal, every_output=False)
    terminal.line()
    columns = ("op", ">stock ms", ">share", ">ortnorm ms", ">share")
    terminal.table("Time by op type", columns, _rows(before, after, times))
    terminal.line(f"{count(len(cpus), 'thread')}, {_core.isa()}, medians of {count(times.pairs, 'pair')} of runs")
    terminal.line(f"stock onnxruntime {times.first * 1e3:10.3f} ms")
    terminal.line(f"ortnorm           {times.second * 1e3:10.3f} ms")
    terminal.line(f"speedup           {times.ratio:10.2f} x  (stock against itself: {noise.ratio:.2f} x)", "bold")
    return 0 if comparison.ok else 1


def _profile(start: Callable[[str], onnxruntime.InferenceSession], feeds: Feeds, runs: int) -> Shares:
    """Each op type's share of the time in kernels, by onnxruntime's profiler, largest first."""
    with tempfile.TemporaryDirectory(prefix="ortnorm-") as scratch:
        session = start(os.path.join(scratch, "profile"))
        call = caller(session, feeds)
        for _ in range(_WARM_UP_RUNS + runs):
            call()
        events = json.loads(Path(session.end_profiling()).read_text(errors="replace"), strict=False)

    by_run: list[Counter[str]] = [Counter()]
    for event in events:  # A run's own event follows those of its nodes.
        if event["name"] == "model_run":
            by_run.append(Counter())
        elif event["name"].endswith("_kernel_time") and event["args"]["op_name"] not in _CONTAINERS:
            by_run[-1][event["args"]["op_name"]] += event["dur"]
    counted = by_run[_WARM_UP_RUNS:-1] or by_run[:1]  # The profiler stops at a million events.
    medians = {op: statistics.median(times[op] for times in counted) for op in counted[0]}
    total = sum(medians.values()) or 1
    return {op: time / total for op, time in sorted(medians.items(), key=lambda entry: -entry[1])}


def _rows(before: Mapping[str, float], after: Mapping[str, float], times: _timing.Paired) -> list[list[str]]:
    ops = sorted({**before, **after}, key=lambda op: -max(before.get(op, 0), after.get(op, 0)))
    groups = [(op, [op]) for op in ops[:_OPS_SHOWN]]
    if rest := ops[_OPS_SHOWN:]:
        groups.append((count(len(rest), "other"), rest))
    rows = []
    for label, members in groups:
        rows.append([label])
        for shares, seconds in ((before, times.first), (after, times.second)):
            share = sum(shares.get(op, 0) for op in members)
            present = any(op in shares for op in members)
            rows[-1] += (f"{share * seconds * 1e3:.3f}", f"{share:.1%}") if present else ("-", "-")
    return rows
