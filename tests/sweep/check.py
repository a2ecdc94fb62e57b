"""Checks every export in FOLDER against stock onnxruntime with its optimizations off, and times it against stock.

python -m sweep.check FOLDER [PATTERN ...] [--precision full|fast|both]

It fails if an output is wrong or a session falls back to the original model. A slower model is only listed.
"""

from __future__ import annotations

import argparse
import contextlib
import fnmatch
import functools
import statistics
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import ortnorm
from ortnorm import _timing
from ortnorm._choices import PRECISIONS, Precision

Feeds = dict[str, np.ndarray]

_TOLERANCES = {np.dtype(np.float32): 1e-4, np.dtype(np.float16): 1e-2}
_FAST_TOLERANCE = 5e-3  # As in `ortnorm verify`.
_FAST_STEP = 1e-4  # A node's error in fast precision, which takes the place of the last bit.
_LAST_BITS = 4  # A model that magnifies rounding may differ by this many times what the last bits do.
_DRAWS = 5  # What the last bit does varies fourfold from one draw to the next.
_SLOWER = 0.95
_TIMINGS = 5  # Two sessions of one model can differ by a tenth.
_FEWEST_ARCHITECTURES = 150


@dataclass
class Outcome:
    faults: list[str] = field(default_factory=list)
    runs: int = 0
    """How many sets of inputs stock onnxruntime runs."""
    speeds: dict[Precision, float] = field(default_factory=dict)
    """Against stock's, in each precision that changes something."""


def _options(threads: int = 1) -> onnxruntime.SessionOptions:
    options = _timing.session_options(_timing.cores(threads))
    options.log_severity_level = 4
    return options


def stored_feeds(path: Path) -> list[Feeds]:
    runs: dict[str, Feeds] = {}
    with np.load(path.with_suffix(".npz")) as stored:
        for key in stored:
            run, kind, name = key.split("/", 2)
            if kind == "in":
                runs.setdefault(run, {})[name] = stored[key]
    return list(runs.values())


def _partly_zero(feeds: Feeds) -> Feeds:
    """The end of each image, sound or text is padding."""
    padded = {name: x.copy() for name, x in feeds.items()}
    for x in padded.values():
        if x.ndim > 1:
            x[..., x.shape[-1] * 2 // 5 + 1 :] = 0
    return padded


def _nudged(feeds: Feeds, seed: int, step: float) -> Feeds:
    """By `step` of each value, or by its last bit if that is more."""
    rng = np.random.default_rng(seed)
    return {
        name: x * (1 + max(step, np.finfo(x.dtype).eps) * rng.integers(-1, 2, x.shape)).astype(x.dtype)
        if x.dtype.kind == "f"
        else x
        for name, x in feeds.items()
    }


def _run(session: onnxruntime.InferenceSession, feeds: Feeds) -> list[np.ndarray]:
    """An exporter drops the inputs that nothing reads."""
    return session.run(None, {value.name: feeds[value.name] for value in session.get_inputs()})


def _error(results: Sequence[np.ndarray], wanted: Sequence[np.ndarray]) -> float:
    """max|got - want| / max(1, max|want|). What is not finite must be equal."""
    errors = [0.0]
    for got, want in zip(results, wanted, strict=True):
        finite = np.isfinite(want)
        if (got.shape, got.dtype) != (want.shape, want.dtype) or not np.array_equal(np.isfinite(got), finite):
            return np.inf
        got, want = got[finite].astype(np.float64), want[finite].astype(np.float64)
        errors.append(np.abs(got - want).max(initial=0) / np.abs(want).max(initial=1))
    return max(errors)


def _sessions(path: Path, folder: Path, precision: Precision) -> Iterator[tuple[str, Any, Precision]]:
    """Each way to run it, and the precision in which that computes."""
    session = ortnorm.InferenceSession(path, _options(), precision=precision)
    yield "the session", session, "fast" if session.report.fast_nodes else "full"
    ortnorm.optimize(path, optimized := folder / "optimized.onnx", convolutions=True, precision=precision)
    yield "the optimized file without the plugin", onnxruntime.InferenceSession(optimized, _options()), "full"
    ortnorm.lower(optimized, lowered := folder / "lowered.onnx")
    yield "the lowered file", onnxruntime.InferenceSession(lowered, _options()), "full"


def _plain(model: Path | bytes) -> onnxruntime.InferenceSession:
    options = _options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def _references(path: Path) -> Iterator[tuple[Feeds, list[np.ndarray]]]:
    """Each set of inputs that stock runs, with its outputs."""
    try:
        stock = _plain(path)
    except Exception:  # An exporter can write an invalid model.
        return
    stored = stored_feeds(path)
    for feeds in (*stored, _partly_zero(stored[0])):
        with contextlib.suppress(Exception):  # A trace can fix a size that it declares dynamic.
            yield feeds, _run(stock, feeds)


def _magnified(path: Path, feeds: Feeds, want: list[np.ndarray], step: float) -> float:
    """The tolerance that the model earns by what stock makes of a nudge to its inputs and to each layer's weights."""
    model, errors = onnx.load(path), []
    tensors = [each for each in model.graph.initializer if each.data_type == each.FLOAT and len(each.dims) > 1]
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
    for seed in range(_DRAWS):
        for tensor, nudged in zip(tensors, _nudged(weights, seed, step).values(), strict=True):
            tensor.CopyFrom(onnx.numpy_helper.from_array(nudged, tensor.name))
        errors.append(_error(_run(_plain(model.SerializeToString()), _nudged(feeds, seed, step)), want))
    return _LAST_BITS * noise if np.isfinite(noise := np.median(errors)) else 0


def _tolerance(path: Path, feeds: Feeds, want: list[np.ndarray], precision: Precision, error: float) -> float:
    """The model's own is only measured for an error that needs it."""
    step, least = (_FAST_STEP, _FAST_TOLERANCE) if precision == "fast" else (0, 0)
    usual = max(_TOLERANCES[want[0].dtype], least)
    return usual if error <= usual else max(usual, _magnified(path, feeds, want, step))


def check(path: Path, precisions: Sequence[Precision] = ("full",)) -> Outcome:
    references = list(_references(path))
    outcome = Outcome(runs=len(references))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)  # A session that falls back gives one.
        warnings.simplefilter("ignore", UserWarning)
        for precision in precisions if references else ():
            try:
                for way, session, computed in _sessions(path, Path(folder, precision), precision):
                    for run, (feeds, want) in enumerate(references):
                        error = _error(_run(session, feeds), want)
                        if error > (tolerance := _tolerance(path, feeds, want, computed, error)):
                            fault = f"{way} is off by {error:.1e} on run {run}, past {tolerance:.1e}"
                            outcome.faults.append(f"{precision}: {fault}")
            except Exception as error:
                outcome.faults.append(f"{precision}: {type(error).__name__}: {error}")
    return outcome


def _speed(path: Path, precision: Precision, seconds: float, threads: int = 1) -> float | None:
    """At the worst of its sizes."""
    ours = ortnorm.InferenceSession(path, _options(threads), precision=precision)
    if not (ours.report.fast_nodes if precision == "fast" else ours.report.changed):
        return None
    speeds = []
    with contextlib.suppress(Exception):  # Its own optimizations break some models, and a trace can fix a size.
        stock = onnxruntime.InferenceSession(path, _options(threads))
        for feeds in stored_feeds(path):
            calls = (functools.partial(_run, session, feeds) for session in (stock, ours))
            with _timing.pinned(_timing.cores(threads)) if threads > 1 else contextlib.nullcontext():
                speeds.append(_timing.paired(*calls, seconds=seconds).ratio)
    return min(speeds, default=None)


def _check_and_time(path: Path, precisions: Sequence[Precision]) -> Outcome:
    outcome = check(path, precisions)
    for precision in precisions if outcome.runs and not outcome.faults else ():
        if (speed := _speed(path, precision, seconds=0.05)) is not None:
            outcome.speeds[precision] = speed
    return outcome


def _slower(speeds: dict[Path, float], precision: Precision) -> set[Path]:
    """Prints them. `speeds` are from short runs side by side, so the doubtful ones are timed again alone,
    and count by the median of several pairs of sessions."""
    slower = set()
    for threads in (1, 2):
        for path, speed in speeds.items():
            if threads > 1:
                speed = _speed(path, precision, 0.03, threads) or 1
            if speed >= 0.97:
                continue
            again = statistics.median(_speed(path, precision, 0.15, threads) or 1 for _ in range(_TIMINGS))
            if again < _SLOWER:
                print(f"{path.stem}: {precision}: {again:.2f} of stock's speed on {threads} threads", flush=True)
                slower.add(path)
    return slower


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", help="of architectures, such as 'monai.*'")
    parser.add_argument("--precision", choices=(*PRECISIONS, "both"), default="full", help="default: full")
    arguments = parser.parse_args()
    precisions = PRECISIONS if arguments.precision == "both" else (arguments.precision,)
    paths = [
        path
        for path in sorted(arguments.folder.glob("*__*.onnx"))
        if any(fnmatch.fnmatch(path.stem.rpartition("__")[0], pattern) for pattern in arguments.patterns or "*")
    ]
    _timing.keep_freed_memory()
    outcomes = {}
    with ProcessPoolExecutor(len(_timing.cores())) as pool:
        results = pool.map(functools.partial(_check_and_time, precisions=precisions), paths)
        for path, outcome in zip(paths, results, strict=True):
            outcomes[path] = outcome
            for note in outcome.faults or ([] if outcome.runs else ["stock onnxruntime does not run it"]):
                print(f"{path.stem}: {note}", flush=True)

    for precision in precisions:
        speeds = {path: each.speeds[precision] for path, each in outcomes.items() if precision in each.speeds}
        slower, median = _slower(speeds, precision), statistics.median(speeds.values() or [1])
        print(
            f"{precision} precision: {len(slower)} of {len(speeds)} timed are below {_SLOWER} of "
            f"stock's speed on one or two threads, median speed-up on one {median:.2f}"
        )
    checked = [path.stem for path, outcome in outcomes.items() if outcome.runs]
    architectures = len({name.rpartition("__")[0] for name in checked})
    wrong = sum(bool(outcome.faults) for outcome in outcomes.values())
    print(f"{len(checked)} exports of {architectures} architectures: {wrong} wrong")
    return int(wrong > 0 or architectures < (1 if arguments.patterns else _FEWEST_ARCHITECTURES))


if __name__ == "__main__":
    sys.exit(main())
