"""Times the CUDA kernels beside PyTorch eager, torch.compile and a device copy, and prints a Markdown table.

Each contender is checked against float64 first, then captured in a CUDA graph, so that no figure includes Python.
The calls in a graph take turns on enough inputs to push each out of the L2 cache before its next turn.
"""

from __future__ import annotations

import argparse
import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import ortnorm

Function = Callable[..., torch.Tensor]

DTYPES = ("float32", "float16", "bfloat16")
STREAMED_BYTES = 1 << 30
LEAST_CALLS = 8


@dataclass(frozen=True)
class Case:
    """Both functions take x and two positive vectors of `channels` values."""

    name: str
    shape: tuple[int, ...]
    channels: int
    ours: Function
    eager: Function
    bandwidth_bound: bool  # which target applies


def nhwc(function: Function) -> Function:
    """A function of NCHW tensors, on PyTorch's channels-last view of an NHWC one."""
    return lambda x, *rest: function(x.permute(0, 3, 1, 2), *rest).permute(0, 2, 3, 1)


def cases(itemsize: int) -> Iterator[Case]:
    elements = STREAMED_BYTES // itemsize
    for row in (1024, 2048, 4096, 8192, 16384):
        shape = (elements // row, row)
        yield Case("LayerNorm", shape, row, ortnorm.layer_norm, lambda x, s, b: F.layer_norm(x, s.shape, s, b), True)
        yield Case(
            "RMSNorm",
            shape,
            row,
            lambda x, s, b: ortnorm.rms_norm(x, s),
            lambda x, s, b: F.rms_norm(x, s.shape, s, 1e-5),
            True,
        )

    def batch(last: bool) -> Function:
        return lambda x, s, b: ortnorm.batch_norm(x, s, b, b, s, channels_last=last)

    def eager_batch(x: torch.Tensor, s: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return F.batch_norm(x, b, s, s, b)

    samples = elements // (256 * 56 * 56)
    yield Case("BatchNorm", (samples, 256, 56, 56), 256, batch(False), eager_batch, True)
    yield Case("BatchNorm, last", (samples, 56, 56, 256), 256, batch(True), nhwc(eager_batch), True)

    def group(last: bool) -> Function:
        return lambda x, s, b: ortnorm.group_norm(x, 32, s, b, channels_last=last, activation="silu")

    def eager_group(x: torch.Tensor, s: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return F.silu(F.group_norm(x, 32, s, b))

    # Stable Diffusion's UNet, SDXL's, and the decoder.
    for n, c, side in (2, 320, 64), (2, 640, 32), (2, 1280, 16), (16, 320, 64), (2, 320, 128), (1, 128, 512):
        yield Case("GroupNorm+SiLU", (n, c, side, side), c, group(False), eager_group, False)
        yield Case("GroupNorm+SiLU, last", (n, side, side, c), c, group(True), nhwc(eager_group), False)


def microseconds(function: Function, inputs: list[torch.Tensor], *rest: torch.Tensor) -> float:
    turns = inputs * math.ceil(LEAST_CALLS / len(inputs))
    graph = torch.cuda.CUDAGraph()
    function(inputs[0], *rest)
    with torch.cuda.graph(graph):
        for x in turns:
            function(x, *rest)
    times = []
    for _ in range(11):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times[1:]) * 1000 / len(turns)


def measure(case: Case, dtype: torch.dtype) -> str:
    size = math.prod(case.shape) * dtype.itemsize
    copies = math.ceil(4 * torch.cuda.get_device_properties(0).L2_cache_size / size)
    inputs = [torch.randn(case.shape, dtype=dtype, device="cuda") for _ in range(copies)]
    vectors = [torch.rand(case.channels, dtype=dtype, device="cuda") + 0.5 for _ in range(2)]
    torch.compiler.reset()
    contenders = [case.ours, case.eager, torch.compile(case.eager, dynamic=False)]

    want = case.eager(inputs[0][-2:].double(), *(vector.double() for vector in vectors))
    for index, function in enumerate(contenders):
        error = (function(inputs[0], *vectors)[-2:] - want).abs().max() / want.abs().max().clamp(min=1)
        bound = 2e-6 + (torch.finfo(dtype).eps / 2 if dtype.itemsize == 2 else 0)
        if not error <= (bound if index == 0 else 50 * bound):
            raise SystemExit(f"{case.name} {case.shape} {dtype}: contender {index} is off by {error:.1e}")

    ours, eager, compiled = (microseconds(function, inputs, *vectors) for function in contenders)
    copy = microseconds(torch.clone, inputs)
    met = copy / ours >= 0.9 if case.bandwidth_bound else eager / ours >= 2 and ours <= compiled
    times = " | ".join(f"{time:.1f}" for time in (ours, eager, compiled, copy))
    rate = f"{2 * size / ours / 1000:.0f} | {copy / ours:.0%} | {'met' if met else 'missed'}"
    return f"| {case.name} | {list(case.shape)} | {str(dtype).removeprefix('torch.')} | {times} | {rate} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=DTYPES[:2])
    parser.add_argument("--only", default="", help="a part of the names of the cases to run")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; median microseconds a call\n")
    print("| op | shape | type | ortnorm | eager | torch.compile | copy | GB/s | of the copy's | target |")
    print("|---|---|---|--:|--:|--:|--:|--:|--:|---|")
    with torch.no_grad():
        for dtype in (getattr(torch, name) for name in arguments.dtype):
            for case in cases(dtype.itemsize):
                if arguments.only in case.name:
                    print(measure(case, dtype), flush=True)


if __name__ == "__main__":
    main()
