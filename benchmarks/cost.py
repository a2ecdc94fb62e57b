"""Times single convolutions on both sides, and fits the cost model's rates to those timings.

python benchmarks/cost.py measure    # about two minutes; writes cost_timings.csv and cost_activations.json
python benchmarks/cost.py fit        # writes rates.h and rates.json; build again afterwards
python benchmarks/cost.py judge      # how much the built library loses by the algorithms that it chooses

A time is a sum of counts times rates. The rates are at least zero, and give the least squared error of the
logarithm. `fit` prints the residuals.
"""

from __future__ import annotations

import argparse
import csv
import functools
import json
import math
import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from scipy.optimize import least_squares, nnls

import ortnorm
from ortnorm import _core, _timing
from ortnorm._ops import DOMAIN
from ortnorm.fusion.norm_conv.cost._shape import Shape
from ortnorm.fusion.norm_conv.cost._stock import conversion_counts, is_blocked, stock_counts

ROOT = Path(__file__).parents[1]
TIMINGS = ROOT / "benchmarks/cost_timings.csv"
ACTIVATION_TIMINGS = ROOT / "benchmarks/cost_activations.json"
OUR_RATES = ROOT / "csrc/cpu/conv/rates.h"
STOCK_RATES = ROOT / "python/ortnorm/fusion/norm_conv/cost/rates.json"
# In the order of algorithm.cc.
FULL = ("planar", "direct", "winograd", "indirect", "depthwise", "grouped", "pointwise")
ALGORITHMS = (*FULL, "rounded_planar", "rounded_winograd", "rounded_pointwise")
REORDERS = ("ReorderInput", "ReorderOutput")
LANES = {"avx512": 16, "avx2": 8}
SLOW_ACTIVATIONS = {
    "silu": "s = Sigmoid(x)  y = Mul(x, s)",
    "gelu": "y = Gelu(x)",
    "gelu_tanh": 'y = Gelu<approximate="tanh">(x)',
    "mish": "y = Mish(x)",
}
# onnxruntime fuses these into a convolution, but applies them in a pass of their own.
FUSED_ACTIVATIONS = {
    "relu6": "low = Constant<value_float=0.0>()  high = Constant<value_float=6.0>()  y = Clip(x, low, high)",
    "leaky_relu": "y = LeakyRelu(x)",
    "hard_swish": "y = HardSwish(x)",
}
LAYERS = 2000
RUNS = 7
COLUMNS = "layers | 1 | 10 | 50 | 90 | 99 |\n|---|" + "--:|" * 6

Times = dict[str, float]


def random_shape(rng: np.random.Generator) -> Shape:
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def width() -> int:
        return pick(
            1, 3, 4, 8, 12, 16, 18, 24, 32, 32, 40, 48, 64, 64, 96, 128, 128, 160, 256, 256, 384, 512, 960, 2048
        )

    rank = pick(1, 1, 2, 2, 2, 2, 2, 2, 2, 3)
    form = pick("pointwise", "pointwise", "dense", "dense", "dense", "depthwise", "depthwise", "groups", "transposed")
    channels, groups = width(), 1
    filters = pick(channels, width())
    if form == "depthwise":
        filters = groups = channels
    elif form == "groups":
        groups, each = pick(2, 4, 8, 32), pick(1, 2, 4, 8, 16, 24, 32, 48)
        channels, filters = groups * each, groups * each * pick(1, 1, 2)
    taps = pick(*{1: (2, 3, 3, 5, 7, 11, 31, 127), 2: (2, 3, 3, 3, 3, 3, 5, 7), 3: (2, 3, 3)}[rank])
    taps, stride = 1 if form == "pointwise" else taps, pick(1, 1, 1, 2, 2) * pick(*[1] * 15, 2)
    if form == "pointwise":
        stride = pick(1, 1, 1, 1, 1, 2)
    dilation = pick(*[1] * 12, 2, 4, 12) if stride == 1 and form != "transposed" else 1
    reach = max(taps - stride, 0) if form == "transposed" else (taps - 1) * dilation
    sides = {
        1: (1, 8, 20, 32, 75, 250, 1000, 4000, 30000),
        2: (1, 2, 3, 4, 6, 7, 8, 12, 14, 20, 28, 32, 56, 80, 160, 320),
    }
    side = pick(*sides.get(rank, (2, 4, 8, 16, 32)))
    kernel, strides, dilations, sizes = ((value,) * rank for value in (taps, stride, dilation, side))
    pads = (reach // 2,) * rank + (reach - reach // 2,) * rank
    batch = pick(1, 1, 1, 1, 1, 2, 8, 32)
    return Shape(channels, filters, groups, kernel, strides, dilations, pads, form == "transposed", batch, sizes)


def multiplications(shape: Shape) -> int:
    return shape.batch * math.prod(shape.sizes if shape.transposed else shape.result) * math.prod(shape.weights)


def shapes() -> Iterator[Shape]:
    rng, seen = np.random.default_rng(0), set()
    while len(seen) < LAYERS:
        shape = random_shape(rng)
        elements = max(shape.inputs, shape.outputs, math.prod(shape.weights))
        if shape not in seen and 1e3 <= multiplications(shape) <= 2.5e8 and elements <= 3e6:
            seen.add(shape)
            yield shape


def model_of(shape: Shape, ours: bool, precision: str = "full") -> bytes:
    """Copies of the layer with weights of their own, so that those come from as far away as in a network."""
    copies = int(np.clip(3e7 // (multiplications(shape) + 30 * (shape.inputs + shape.outputs)), 1, 6))
    weights = np.random.default_rng(0).standard_normal(shape.weights, np.float32)
    nodes, constants = [], []
    for i in range(copies):
        own = {f"w{i}": weights + np.float32(i / 64), f"b{i}": weights.ravel()[:1].repeat(shape.filters) + i}
        constants += (onnx.numpy_helper.from_array(array, name) for name, array in own.items())
        if ours:
            given = {**shape.attributes, "transposed": int(shape.transposed), "precision": precision}
            nodes.append(helper.make_node("Conv", [*own, "", "", "x"], [f"y{i}"], domain=DOMAIN, **given))
        else:
            op = "ConvTranspose" if shape.transposed else "Conv"
            nodes.append(helper.make_node(op, ["x", *own], [f"y{i}"], **shape.attributes))
        nodes.append(helper.make_node("Shape", [f"y{i}"], [f"z{i}"]))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", shape.channels, *shape.sizes])
    outputs = [onnx.ValueInfoProto(name=f"z{i}") for i in range(copies)]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(DOMAIN, 1)]
    graph = helper.make_graph(nodes, "layer", [x], outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def start(model: bytes, algorithm: str, prefix: Path) -> onnxruntime.InferenceSession:
    options = ortnorm.register(_timing.session_options(_timing.cores(1)))
    options.enable_profiling, options.profile_file_prefix = True, str(prefix)
    with mock.patch.dict(os.environ, ORTNORM_CONV=algorithm):
        return onnxruntime.InferenceSession(model, options)


def nanoseconds(session: onnxruntime.InferenceSession) -> Times:
    """By op. A Shape node does next to nothing, so its time is the profiler's own."""
    path = Path(session.end_profiling())
    durations = defaultdict(lambda: defaultdict(list))
    for event in json.loads(path.read_text()):
        if event["name"].endswith("_kernel_time"):
            durations[event["args"]["op_name"]][event["name"]].append(event["dur"])
    path.unlink()
    means = {
        op: statistics.mean(t for each in nodes.values() for t in sorted(each)[:3]) for op, nodes in durations.items()
    }
    return {op: 1e3 * max(mean - means["Shape"], 0) + 500 for op, mean in means.items()}


def measure_layer(shape: Shape, lanes: int, folder: Path) -> Times:
    products = {name: counts[0] for name, _, counts in shape.estimates(lanes, is_fast=True)}
    sessions = {"stock": start(model_of(shape, ours=False), "", folder / "stock")}
    for name in products:
        if products[name] <= max(10 * min(products.values()), 1e6):
            ours = model_of(shape, ours=True, precision="full" if name in FULL else "fast")
            sessions[name] = start(ours, name.removeprefix("rounded_"), folder / name)
    feeds = {"x": np.random.default_rng(0).standard_normal((shape.batch, shape.channels, *shape.sizes), np.float32)}
    for session in [*sessions.values()] * RUNS:
        session.run(None, feeds)
    by_op = {name: nanoseconds(session) for name, session in sessions.items()}
    assert ("ReorderOutput" in by_op["stock"]) == is_blocked(shape, lanes), shape
    times = {name: ops.get("Conv") or ops["ConvTranspose"] for name, ops in by_op.items()}
    return times | {op: by_op["stock"][op] for op in REORDERS if op in by_op["stock"]}


def measure_activation(name: str) -> float:
    """The nanoseconds for an element that onnxruntime's node takes more than ours."""
    header = f'<ir_version: 9, opset_import: ["": 20, "{DOMAIN}": 1]> g (float[32768] x) => (float[32768] y)'
    bodies = (SLOW_ACTIVATIONS[name], f'y = {DOMAIN}.Activation<output_activation="{name}">(x)')
    options = ortnorm.register(_timing.session_options(_timing.cores(1)))
    models = (onnx.parser.parse_model(f"{header} {{ {body} }}").SerializeToString() for body in bodies)
    stock, ours = (onnxruntime.InferenceSession(model, options) for model in models)
    feeds = {"x": np.random.default_rng(0).standard_normal(32768, np.float32)}
    times = _timing.paired(lambda: stock.run(None, feeds), lambda: ours.run(None, feeds), seconds=0.5)
    return round((times.first - times.second) * 1e9 / 32768, 2)


def measure_fused_activation(name: str) -> float:
    """The nanoseconds for an element that it adds to onnxruntime's convolution, more than to ours."""
    shape = (1, 16, 64, 64)
    header = f'<ir_version: 9, opset_import: ["": 20, "{DOMAIN}": 1]> g (float{[*shape]} a) => (float[] z)'
    bodies = [f"x = Conv(a, w)  {step}" for step in ("y = Relu(x)", FUSED_ACTIVATIONS[name])]
    bodies += [f'y = {DOMAIN}.Conv<output_activation="{each}">(w, "", "", "", a)' for each in ("relu", name)]
    weights = np.random.default_rng(0).standard_normal((64, shape[1], 1, 1), np.float32)
    options, runs = ortnorm.register(_timing.session_options(_timing.cores(1))), []
    for body in bodies:
        # onnxruntime does not fuse a HardSwish that gives the graph's output.
        model = onnx.parser.parse_model(f"{header} {{ {body}  z = GlobalMaxPool(y) }}")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        runs.append(functools.partial(session.run, None, {"a": np.ones(shape, np.float32)}))
    stock, ours = (_timing.paired(*pair, seconds=0.5) for pair in (runs[:2], runs[2:]))
    return round(max(stock.second - stock.first - ours.second + ours.first, 0) * 1e9 / 64**3, 2)


def measure() -> None:
    lanes = LANES[_core.isa()]
    activations = {name: measure_activation(name) for name in SLOW_ACTIVATIONS}
    activations |= {name: measure_fused_activation(name) for name in FUSED_ACTIVATIONS}
    ACTIVATION_TIMINGS.write_text(json.dumps(activations) + "\n")
    with TIMINGS.open("w", newline="") as file, tempfile.TemporaryDirectory() as folder:
        writer = csv.DictWriter(file, ["lanes", *Shape._fields, "stock", *REORDERS, *ALGORITHMS], lineterminator="\n")
        writer.writeheader()
        with _timing.pinned(_timing.cores(1)):
            for shape in shapes():
                sizes = {
                    name: " ".join(map(str, np.ravel(value).astype(int))) for name, value in shape._asdict().items()
                }
                times = {name: round(time) for name, time in measure_layer(shape, lanes, Path(folder)).items()}
                writer.writerow({"lanes": lanes, **sizes, **times})


def timings() -> Iterator[tuple[Shape, int, Times]]:
    with TIMINGS.open(newline="") as file:
        for row in csv.DictReader(file):
            lists = {name: tuple(map(int, row.pop(name).split())) for name in Shape._fields}
            is_list = ("kernel", "strides", "dilations", "pads", "sizes")
            shape = Shape(**{name: values if name in is_list else values[0] for name, values in lists.items()})
            yield shape, int(row.pop("lanes")), {name: float(time) for name, time in row.items() if time}


def spread(ratios: list[float]) -> str:
    return " | ".join(f"{value:.2f}" for value in np.quantile(ratios, [0.01, 0.1, 0.5, 0.9, 0.99]))


def solve(relative: np.ndarray) -> list[float]:
    """The rates for rows of counts that have each been divided by their time. Outliers count less."""
    scale = relative.max(0) + 1e-30
    first = nnls(relative / scale, np.ones(len(relative)))[0] + 1e-3
    found = least_squares(
        lambda x: np.log(relative / scale @ x), first, bounds=(0, np.inf), loss="soft_l1", f_scale=0.2
    )
    return [float(f"{rate:.3g}") for rate in found.x * (found.x > 2e-3) * relative.any(0) / scale]


def fit() -> None:
    samples: dict[str, list[tuple[list[float], float]]] = defaultdict(list)
    for shape, lanes, times in timings():
        name, counts = stock_counts(shape, lanes)
        samples[name].append((counts, times["stock"]))
        for op, elements in zip(REORDERS, (shape.inputs, shape.outputs), strict=True):
            if op in times:
                samples["conversion"].append((conversion_counts(elements), times[op]))
        for name, _, counts in shape.estimates(lanes, is_fast=True):
            if name in times:
                samples[f"our {name}"].append((counts, times[name]))

    print(f"| estimate ÷ time, at the percentile | {COLUMNS}")
    rates = {}
    for name, rows in sorted(samples.items()):
        relative = np.array([np.divide(*row) for row in rows])
        rates[name] = solve(relative)
        print(f"| {name} | {len(rows)} | {spread(relative @ rates[name])} |")
    rates |= {name: [time] for name, time in json.loads(ACTIVATION_TIMINGS.read_text()).items()}
    lines = "".join(f"    {{{str(rates.pop(f'our {name}'))[1:-1]}}},  // {name}\n" for name in ALGORITHMS)
    OUR_RATES.write_text(
        "// Nanoseconds for each of an algorithm's counts, as benchmarks/cost.py fits them.\n#pragma once\n\n"
        "namespace ortnorm::cpu::conv {\n\n// clang-format off\n"
        f"inline constexpr double kRates[][13] = {{\n{lines}}};\n"
        "// clang-format on\n\n}  // namespace ortnorm::cpu::conv\n"
    )
    STOCK_RATES.write_text("{\n" + ",\n".join(f'  "{name}": {row}' for name, row in rates.items()) + "\n}\n")


def judge() -> None:
    ratios = defaultdict(list)
    for shape, lanes, times in timings():
        full, fast = (
            next(times[name] for name, *_ in shape.estimates(lanes, is_fast=is_fast) if name in times)
            for is_fast in (False, True)
        )
        ratios["time of our choice ÷ our best"].append(full / min(times[name] for name in FULL if name in times))
        ratios["stock's time ÷ our choice's"].append(times["stock"] / full)
        if fast != full:
            ratios["full precision's time ÷ fast's, where they differ"].append(full / fast)
    print(f"| at the percentile | {COLUMNS}")
    for title, values in ratios.items():
        print(f"| {title} | {len(values)} | {spread(values)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    steps = {"measure": measure, "fit": fit, "judge": judge}
    parser.add_argument("step", choices=steps)
    _timing.keep_freed_memory()
    onnxruntime.set_default_logger_severity(3)
    steps[parser.parse_args().step]()


if __name__ == "__main__":
    main()
