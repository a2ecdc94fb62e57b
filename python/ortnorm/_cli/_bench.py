"""`ortnorm bench`."""

from __future__ import annotations

import argparse
import functools
import json
import math
import os
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

import onnxruntime

from ortnorm import _core, _files, _timing, fusion
from ortnorm._choices import PRECISIONS, Precision
from ortnorm._cli import _block
from ortnorm._cli._compare import CPU, FATAL_ONLY, Distance, caller
from ortnorm._cli._inputs import Feeds
from ortnorm._cli._parser import choices_of
from ortnorm._cli._terminal import Terminal
from ortnorm._cli._trial import Model, Trial
from ortnorm._report import count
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

    def options(profile: str | None) -> onnxruntime.SessionOptions:
        made = _timing.session_options(cpus)
        made.log_severity_level = FATAL_ONLY
        if profile is not None:
            made.enable_profiling, made.profile_file_prefix = True, profile
        return made

    def start_ours(model: Model, profile: str | None = None, precision: Precision | None = None) -> InferenceSession:
        choices = choices_of(arguments)._replace(precision=precision or arguments.precision)
        return InferenceSession(model, options(profile), CPU, **choices._asdict())

    def start_stock(model: Model, profile: str | None = None) -> onnxruntime.InferenceSession:
        return onnxruntime.InferenceSession(model, options(profile), CPU, disabled_optimizers=disabled)

    with terminal.working() as progress, _timing.pinned(cpus), Trial(model, title, arguments) as trial:
        feeds = trial.feeds
        progress("reading", 0, 6)
        # A fusion that gets this model wrong would give no outputs to check against, nor a time worth having.
        disabled = fusion.scan(_files.load(model).model).disabled_optimizers

        progress("checking", 1, 6)
        trial.compare(start_ours, start_stock)
        if not trial.outputs_match:
            trial.compare_nodes(terminal)
        ours, distances = _in_each_precision(start_ours, model, trial)
        report, stock = next(iter(ours.values())).report, start_stock(model)

        progress("timing", 3, 6)
        calls = [caller(session, feeds) for session in ours.values()]
        timings = dict(zip(ours, _timing.in_turn(caller(stock, feeds), calls, seconds=arguments.seconds), strict=True))
        times = timings[report.precision]
        del ours, calls
        progress("timing stock against itself", 4, 6)
        noise = _timing.paired(caller(stock, feeds), caller(start_stock(model), feeds), seconds=arguments.seconds / 3)
        del stock

        progress("profiling", 5, 6)
        runs = min(15, max(3, times.pairs // 4))
        before = _profile(functools.partial(start_stock, model), feeds, runs)
        after = _profile(functools.partial(start_ours, model), feeds, runs)

    terminal.data(
        {
            "threads": len(cpus),
            "stock_seconds": times.first,
            "ortnorm_seconds": times.second,
            "speedup": times.ratio,
            "stock_against_itself": noise.ratio,
            "pairs": times.pairs,
            "precisions": {name: _figures(timings[name], distances[name]) for name in timings},
            "shares": {"stock": before, "ortnorm": after},
            **trial.to_dict(),
            "report": report.to_dict(),
        }
    )
    terminal.line(f"{title}: {report.summary()}")
    trial.show(terminal, every_output=False)
    terminal.line()
    columns = ("op", ">stock ms", ">share", ">ortnorm ms", ">share")
    terminal.table("Time by op type", columns, _rows(before, after, times))
    if len(timings) > 1:
        _show_precisions(timings, distances, terminal)
    terminal.line(f"{count(len(cpus), 'thread')}, {_core.isa()}, medians of {count(times.pairs, 'pair')} of runs")
    terminal.line(f"stock onnxruntime {times.first * 1e3:10.3f} ms")
    terminal.line(f"ortnorm           {times.second * 1e3:10.3f} ms")
    terminal.line(f"speedup           {times.ratio:10.2f} x  (stock against itself: {noise.ratio:.2f} x)", "bold")
    if arguments.model and trial.made_up.inputs:
        sizes = ", ".join(f"{name}={size}" for name, size in trial.made_up.sizes.items())
        terminal.line(
            f"This timing rests on made-up inputs{f' and sizes ({sizes})' if sizes else ''}. "
            "With real ones it may differ: see --inputs and --shape.",
            "yellow",
        )
    return 0 if trial.is_right else 1


def _in_each_precision(
    start_ours: Callable[..., InferenceSession], model: Model, trial: Trial
) -> tuple[dict[str, InferenceSession], dict[str, Distance]]:
    """The session that was asked for comes first. One in fast precision is left out if no node would take that."""
    sessions: dict[str, InferenceSession] = {}
    distances: dict[str, Distance] = {}
    for precision in (None, *PRECISIONS):
        if precision not in sessions:
            # The trial starts the same model, unless it has had to seed a copy.
            start = functools.cache(functools.partial(start_ours, precision=precision))
            report = start(model).report
            if precision is None or report.precision == "full" == precision or report.fast_nodes:
                sessions[report.precision], distances[report.precision] = start(model), trial.distance(start)
    return sessions, distances


def _figures(times: _timing.Paired, distance: Distance) -> dict[str, float | None]:
    errors = {name: error if math.isfinite(error) else None for name, error in distance._asdict().items()}
    return {"seconds": times.second, "speedup": times.ratio, **errors}


def _show_precisions(
    timings: Mapping[str, _timing.Paired], distances: Mapping[str, Distance], terminal: Terminal
) -> None:
    rows = [
        (name, f"{times.second * 1e3:.3f}", f"{times.ratio:.2f} x", *(f"{error:.1e}" for error in distances[name]))
        for name, times in sorted(timings.items(), key=lambda entry: entry[0] != "full")
    ]
    terminal.table("Each precision against stock", ("precision", ">ms", ">speedup", ">error", ">relative L2"), rows)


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
