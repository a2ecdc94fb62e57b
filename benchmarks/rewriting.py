"""Shows that the time of `optimize`, from file to file, grows in step with the number of nodes.

python benchmarks/rewriting.py [--nodes 50000]
"""

from __future__ import annotations

import argparse
import gc
import re
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import ortnorm

WIDTH = 16
SHARES = (1 / 8, 1 / 4, 1 / 2, 1)


class Block(NamedTuple):
    """Nodes from `x` to `y`, which are repeated. Each copy has its own constants, as exporters write them."""

    shape: str
    nodes: str
    constants: dict[str, np.ndarray]


def ones(*shape: int) -> np.ndarray:
    return np.ones(shape, np.float32)


_AFFINE = {"scale": 2 * ones(WIDTH), "bias": ones(WIDTH)}
_SPELLED = """
    mean = ReduceMean <axes = [-1]> (x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean <axes = [-1]> (squares)
    shifted = Add(variance, epsilon)
    deviation = Sqrt(shifted)
    standard = Div(centred, deviation)
    scaled = Mul(standard, scale)
    y = Add(scaled, bias)
"""
BLOCKS = {
    "nothing but spelled-out LayerNorms": Block(
        f"batch, tokens, {WIDTH}", _SPELLED, {**_AFFINE, "two": 2 * ones(), "epsilon": 1e-5 * ones()}
    ),
    "transformer layers": Block(
        f"batch, tokens, {WIDTH}",
        """
        normed = LayerNormalization(x, scale, bias)
        product = MatMul(normed, matrix)
        biased = Add(product, bias)
        leading = Shape <end = 2> (x)
        target = Concat <axis = 0> (leading, heads)
        split = Reshape(biased, target)
        query = Transpose <perm = [0, 2, 1, 3]> (split)
        key = Transpose <perm = [0, 2, 3, 1]> (split)
        scores = MatMul(query, key)
        weights = Softmax(scores)
        mixed = MatMul(weights, query)
        back = Transpose <perm = [0, 2, 1, 3]> (mixed)
        whole = Shape(x)
        merged = Reshape(back, whole)
        y = Add(x, merged)
        """,
        {**_AFFINE, "matrix": ones(WIDTH, WIDTH), "heads": np.array([4, WIDTH // 4])},
    ),
    "GroupNorm, SiLU and Conv": Block(
        f"batch, {WIDTH}, height, width",
        """
        grouped = Reshape(x, groups)
        standard = InstanceNormalization(grouped, unit, zero)
        whole = Shape(x)
        back = Reshape(standard, whole)
        scaled = Mul(back, scale)
        normed = Add(scaled, bias)
        gate = Sigmoid(normed)
        active = Mul(normed, gate)
        convolved = Conv <pads = [1, 1, 1, 1]> (active, kernel)
        y = Add(x, convolved)
        """,
        {
            "groups": np.array([0, 4, -1]),
            "unit": ones(4),
            "zero": 0 * ones(4),
            "scale": 2 * ones(WIDTH, 1, 1),
            "bias": ones(WIDTH, 1, 1),
            "kernel": ones(WIDTH, WIDTH, 3, 3),
        },
    ),
}


def write(block: Block, nodes: int, path: Path) -> int:
    """Writes a model of about so many nodes, and returns how many blocks it has."""
    count = nodes // len(block.nodes.strip().splitlines())
    names = re.compile(rf"\b({'|'.join([*re.findall(r'(?m)^ *([a-z]+) =', block.nodes), *block.constants])})\b")
    text = "".join(names.sub(rf"\g<0>{k + 1}", block.nodes).replace("(x", f"(y{k}") for k in range(count))
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[{block.shape}] y0) => (float[{block.shape}] y{count}) '
        f"{{ {text} }}"
    )
    for k in range(count):
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(array), f"{name}{k + 1}") for name, array in block.constants.items()
        )
    onnx.save(model, path)
    return count


def measure(block: Block, nodes: int, folder: Path) -> str:
    count = write(block, nodes, folder / "in.onnx")
    gc.collect()
    start = time.process_time()
    report = ortnorm.optimize(folder / "in.onnx", folder / "out.onnx").report
    seconds = time.process_time() - start
    if sum(fused.is_norm for fused in report.fused) != count:
        raise SystemExit(f"{len(report.fused)} nodes were made for {count} norms")
    return f"{seconds:.2f} s, {seconds * 1e6 / nodes:.0f} µs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=50_000, help="the largest size")
    sizes = [round(parser.parse_args().nodes * share) for share in SHARES]
    print("Processor time in all, and for each node\n")
    print(f"| graph | {' | '.join(f'{size:,} nodes' for size in sizes)} |\n|---|{'--:|' * len(sizes)}")
    with tempfile.TemporaryDirectory() as folder:
        for title, block in BLOCKS.items():
            measure(block, 100, Path(folder))  # Imports and caches.
            print(f"| {title} | {' | '.join(measure(block, size, Path(folder)) for size in sizes)} |", flush=True)


if __name__ == "__main__":
    main()
