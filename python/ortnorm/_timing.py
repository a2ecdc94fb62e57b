"""Timing two things against each other on a busy machine.

Unpinned, identical sessions differ by tens of percent. So each thread gets a core of its own, and a ratio is the
median over pairs of back-to-back runs, which see the same clock speed and the same neighbours.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import onnxruntime

__all__ = ["Paired", "cores", "in_turn", "keep_freed_memory", "paired", "pinned", "session_options"]

_MIN_PAIRS = 6
_MIN_SAMPLE_SECONDS = 1e-3  # Shorter calls are timed several at a time.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # mallopt's parameters, from glibc's malloc.h.


class Paired(NamedTuple):
    first: float
    """Median seconds a call."""
    second: float
    ratio: float
    """The median of first / second: above 1 when the second is faster."""
    pairs: int


def cores(threads: int | None = None) -> list[int]:
    """A CPU for each of `threads` threads; by default, one on each physical core that this thread may use."""
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    by_core: dict[str, int] = {}
    for cpu in allowed:
        try:
            core = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
        except OSError:
            core = str(cpu)
        by_core.setdefault(core, cpu)
    physical = list(by_core.values())
    if threads is None:
        return physical
    order = physical + [cpu for cpu in allowed if cpu not in physical]
    return [order[thread % len(order)] for thread in range(threads)]


def session_options(cpus: Sequence[int]) -> onnxruntime.SessionOptions:
    """Options for a thread on each of `cpus`. The first is the caller's, which `pinned` holds in place."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(cpus)
    # A pool that spins after its run would take the cores from the session timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if len(cpus) > 1 and hasattr(os, "sched_setaffinity"):
        workers = ";".join(str(cpu + 1) for cpu in cpus[1:])  # onnxruntime counts CPUs from 1.
        options.add_session_config_entry("session.intra_op_thread_affinities", workers)
    return options


@contextlib.contextmanager
def pinned(cpus: Sequence[int]) -> Iterator[None]:
    """Holds the calling thread on the first of `cpus`. Threads that it starts meanwhile inherit that."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus[:1])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def keep_freed_memory() -> None:
    """Stops glibc from returning freed memory, for the life of the process, so that nobody is timed on page faults."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def paired(first: Callable[[], object], second: Callable[[], object], *, seconds: float = 2.0) -> Paired:
    """Times the two in turn for about `seconds`, after a warm-up. Each goes first in half of the pairs."""
    return in_turn(first, [second], seconds=seconds)[0]


def in_turn(first: Callable[[], object], others: Sequence[Callable[[], object]], *, seconds: float) -> list[Paired]:
    """`first` against each of `others`, on the same samples of `first`. Each is timed twice running, so alike."""
    for call in (first, *others) * 2:  # onnxruntime plans its memory in a first run and allocates it in a second.
        call()
    calls = max(1, int(_MIN_SAMPLE_SECONDS / max(_sample(call, 1) for call in (first, *others))))
    first_times: list[float] = []
    other_times: list[list[float]] = [[] for _ in others]
    deadline = time.perf_counter() + seconds
    while len(first_times) < _MIN_PAIRS or time.perf_counter() < deadline:
        first_times.append(_sample(first, calls))
        for call, times in zip(others, other_times, strict=True):
            times.extend((_sample(call, calls), _sample(call, calls)))
        first_times.append(_sample(first, calls))
    return [_paired(first_times, times) for times in other_times]


def _paired(first_times: Sequence[float], second_times: Sequence[float]) -> Paired:
    ratio = statistics.median(a / b for a, b in zip(first_times, second_times, strict=True))
    return Paired(statistics.median(first_times), statistics.median(second_times), ratio, len(first_times))


def _sample(call: Callable[[], object], calls: int) -> float:
    start = time.perf_counter_ns()
    for _ in range(calls):
        call()
    return max(1, time.perf_counter_ns() - start) / calls / 1e9
