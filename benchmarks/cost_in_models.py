"""Fits what the cost model's single layers do not show: cold caches, other threads, and the nodes around them.

PYTHONPATH=tests python benchmarks/cost_in_models.py FOLDER [FOLDER ...]

The folders hold models with their inputs, as `.ci/sweep` and `models.py` write them. Each convolutional network is
timed with none of its layers ours, with all, and with some, in both precisions. That takes about seven minutes, and
writes cost_in_models.csv and in_models.json. Run it after `cost.py fit` and a build.
"""

from __future__ import annotations

import argparse
import csv
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from cost import LANES
from scipy.optimize import least_squares

import ortnorm
from ortnorm import _core, _timing
from ortnorm.fusion.norm_conv import _pass
from ortnorm.fusion.norm_conv.cost import _choice, _times
from ortnorm.fusion.norm_conv.cost._times import InModels, Layer
from sweep.check import stored_feeds

TIMINGS = Path(__file__).with_suffix(".csv")
RATES = Path(__file__).parents[1] / "python/ortnorm/fusion/norm_conv/cost/in_models.json"
PLAIN = InModels(call=0, handover=0, conversion=1, step=1, kept=0, gate=0, cold=0, entry=0)  # as for single layers
SCALES = {"call": 1e3, "handover": 1e3, "kept": 0.1, "gate": 30, "entry": 1e3}  # The others are about 1.
FEWEST_LAYERS = 3
LARGEST_FILE = 120e6
CAUTION = 2  # An estimate that is too low makes a model slower, so its error counts this many times.
CLOSE = 0.7  # Of the time with no layer ours. No choice is in doubt on a model that gains more.
HOPELESS = 0.15  # Nor is it on one that is plainly estimated to lose more.


def estimate(layers: list[Layer], rates: InModels) -> _choice._Model:
    with mock.patch.dict(_times.IN_MODELS, {1: rates}):
        return _choice._Model(layers, _times.Conditions(LANES[_core.isa()], 1))


def faster_alone(layers: list[Layer]) -> set[Layer]:
    return {layer for layer, extra in estimate(layers, PLAIN).extra.items() if extra < 0}


def rewritten(model: onnx.ModelProto, take: Callable, precision: str) -> tuple[bytes, list[float]]:
    """Also the estimate of the time that it takes more: a constant and what each rate multiplies, or none."""
    terms = []

    def choose(layers: list[Layer]) -> dict[Layer, str]:
        ours = {layer for layer in take(layers) if layer.state == "candidate"}
        if not all(layer.sizes and all(layer.sizes) for layer in layers):
            return {}
        # With static sizes the estimate is linear in the rates.
        models = (estimate(layers, InModels(*rates)) for rates in np.eye(len(PLAIN) + 1)[:, 1:])
        constant, *others = (-each.gain(ours) * each.stock for each in models)
        terms[:] = [constant, *(other - constant for other in others)]
        return {layer: "" for layer in layers if layer not in ours}

    with mock.patch.object(_pass, "choose", choose):
        result = ortnorm.optimize(model, convolutions=True, matmuls=False, precision=precision)
    return result.model.SerializeToString(), terms


def networks(folders: list[Path]) -> Iterator[tuple[str, onnx.ModelProto, dict]]:
    """One float32 export of each, with static sizes."""
    paths = {
        path.stem.split("__")[0]: path
        for folder in folders
        for path in sorted(folder.glob("*.onnx"))
        if not path.stem.endswith("h")
    }
    for name, path in paths.items():
        model = onnx.load(path) if path.stat().st_size < LARGEST_FILE else onnx.ModelProto()
        if sum(node.op_type == "Conv" for node in model.graph.node) < FEWEST_LAYERS:
            continue
        feeds = next(iter(stored_feeds(path))) if "__" in path.stem else dict(np.load(path.with_suffix(".npz")))
        for value in (value for value in model.graph.input if value.name in feeds):
            for dim, size in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=True):
                dim.dim_value = size
        for value in (*model.graph.output, *model.graph.value_info):
            value.type.tensor_type.ClearField("shape")
        yield name, model, feeds


def measure(folders: list[Path]) -> Iterator[list]:
    for name, model, feeds in networks(folders):
        choices = [(take, precision) for take in (list, faster_alone) for precision in ("full", "fast")]
        variants = [rewritten(model, *choice) for choice in [(lambda layers: (), "full"), *choices]]
        for threads in _choice._THREADS if variants[0][1] else ():
            cpus = _timing.cores(threads)
            options = partial(_timing.session_options, cpus)
            sessions = [onnxruntime.InferenceSession(data, ortnorm.register(options())) for data, _ in variants]
            first, *others = (partial(session.run, None, feeds) for session in sessions)
            with _timing.pinned(cpus):
                times = _timing.in_turn(first, others, seconds=0.5)
            if min(1 / time.ratio for time in times[::2]) < CLOSE:
                break
            for time, (_, terms) in zip(times, variants[1:], strict=True):
                shares = (f"{term / (time.first * 1e9 * threads):.4g}" for term in terms)
                yield [name, threads, f"{1 / time.ratio - 1:.3f}", *shares]


def fit() -> None:
    rows = np.loadtxt(TIMINGS, delimiter=",", skiprows=1, usecols=range(1, len(PLAIN) + 4))
    scale = np.array([SCALES.get(name, 1) for name in InModels._fields])
    least = [-2 if name == "call" else 0 for name in InModels._fields]  # No call is estimated at less than 2 µs.
    rates = {}
    print(
        "| estimate - time, over the model's time, at the percentile | runs | 2 | 10 | 50 | 90 | 98 |\n|---|"
        + "--:|" * 6
    )
    for threads in _choice._THREADS:
        own = rows[(rows[:, 0] == threads) & (rows[:, 2] + rows[:, 3:] @ PLAIN < HOPELESS)]
        errors = lambda x, own=own: own[:, 2] + own[:, 3:] @ (x * scale) - own[:, 1]  # noqa: E731
        weighed = lambda x, errors=errors: np.minimum(errors(x), CAUTION * errors(x))  # noqa: E731
        found = least_squares(weighed, np.ones(len(PLAIN)), bounds=(least, np.inf), loss="soft_l1", f_scale=0.05).x
        rates[threads] = InModels(*(round(rate, 2) for rate in found * scale))._asdict()
        spread = np.quantile(errors(found), [0.02, 0.1, 0.5, 0.9, 0.98])
        print(f"| on {threads} | {len(own)} | {' | '.join(f'{value:.2f}' for value in spread)} |")
    RATES.write_text(json.dumps(rates, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="*", help="with none, the timings that there are are fitted")
    _timing.keep_freed_memory()
    onnxruntime.set_default_logger_severity(4)
    if folders := parser.parse_args().folders:
        rows = list(measure(folders))
        with TIMINGS.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(
                [["model", "threads", "time", "constant", *InModels._fields], *rows]
            )
    fit()


if __name__ == "__main__":
    main()
