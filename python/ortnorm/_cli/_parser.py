"""The commands and their arguments."""

from __future__ import annotations

import argparse
import math
import os
import re
import shutil
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import ortnorm
from ortnorm._choices import PRECISIONS, Choices
from ortnorm._cli._run import shebang

_Number = TypeVar("_Number", int, float)


class ShapeArgument(NamedTuple):
    name: str
    """An input or a named dimension; empty for a model's only input."""
    sizes: tuple[int, ...]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ortnorm", description=ortnorm.__doc__)
    parser.add_argument("--version", action="version", version=f"ortnorm {ortnorm.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        sub.add_argument("--json", action="store_true", help="print the result as one JSON object")
        return sub

    optimize = command("optimize", "fuse a model's norms, convolutions and matrix products, and write the result")
    _add_model_and_output(optimize, "MODEL's name, ending in .opt.onnx")

    inspect = command("inspect", "show what is fused already, and what would be")
    inspect.add_argument("--dimensions", action="store_true", help="also show which dynamic sizes are equal")
    inspect.add_argument("model", type=Path, metavar="MODEL")

    for sub in (optimize, inspect):
        sub.add_argument("--all", action="store_true", help="give each node a row, instead of counting those alike")

    verify = command("verify", "compare the optimized model's outputs with the original's")
    verify.add_argument("model", type=Path, metavar="MODEL", help="the original")
    verify.add_argument("optimized", type=Path, nargs="?", metavar="OPTIMIZED", help="default: optimize MODEL now")
    _add_inputs(verify)

    bench = command("bench", "time a model in stock onnxruntime and through ortnorm")
    bench.add_argument("model", type=Path, nargs="?", metavar="MODEL", help="default: a built-in diffusion-style block")
    _add_inputs(bench)
    bench.add_argument("--threads", type=_within(int, 1, 1024), metavar="N", help="default: one for each physical core")
    bench.add_argument("--seconds", type=_within(float, 0), default=3.0, help="how long to measure (default: 3)")

    for sub in (optimize, inspect, verify, bench):
        default = "on, unless onnxruntime has a GPU provider" if sub in (optimize, inspect) else "on"
        summary = f"take convolutions too, which then run on the CPU alone (default: {default})"
        sub.add_argument("--convolutions", action=argparse.BooleanOptionalAction, help=summary)
        summary = "take matrix products and attention too, which then run on the CPU alone (default: as convolutions)"
        sub.add_argument("--matmuls", action=argparse.BooleanOptionalAction, help=summary)

    lower = command("lower", "turn ortnorm's ops back into standard ONNX, or the model into StableHLO")
    _add_model_and_output(lower, "MODEL's name, ending in .lowered.onnx or .mlir")
    lower.add_argument("--to", choices=("onnx", "stablehlo"), default="onnx", help="default: onnx")
    lower.add_argument("--expand", action="store_true", help="ONNX: write standard norms as primitives too")
    lower.add_argument("--strict", action="store_true", help="StableHLO: fail instead of writing a custom call")
    _add_shape(lower, "StableHLO: fix")

    command("info", "show versions, the instruction set, CUDA and the library's path")

    summary = "run a Python program unchanged, with every onnxruntime session in it and its workers optimized"
    usage = "%(prog)s [--no-convolutions] [--no-matmuls] [--precision {full,fast}] [--verbose] "
    usage += "(SCRIPT | COMMAND | -m MODULE) [ARGUMENT ...]"
    run = commands.add_parser("run", help=summary, description=f"R{summary[1:]}.", usage=usage)
    for name, what in (("convolutions", "convolutions, matrix products"), ("matmuls", "matrix products")):
        summary = f"leave {what} and attention to onnxruntime"
        run.add_argument(f"--no-{name}", dest=name, action="store_false", default=None, help=summary)
    for sub in (optimize, inspect, verify, bench, run):
        summary = "fast lets nodes multiply in 16 bits (default: full, but a file that was written fast stays so)"
        sub.add_argument("--precision", choices=PRECISIONS, help=summary)
    run.add_argument("-v", "--verbose", action="store_true", help="print what was fused in each session, or why not")
    run.add_argument("-m", dest="module", action="store_true", help="the program is a module, as for python -m")
    run.add_argument("program", nargs=argparse.REMAINDER, action=_Program, help="the script and its arguments")
    return parser


class _Program(argparse.Action):
    """A script, command or module, and everything after it as it was typed."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, _: str | None = None
    ) -> None:
        words = values[1:] if values[:1] == ["--"] else values
        if not words:
            parser.error("name a script, or a module after -m")
        namespace.program, namespace.executable = words, None
        if not namespace.module and not _is_script(words[0]):
            beside_python = sysconfig.get_path("scripts")  # The environment need not be active.
            namespace.executable = shutil.which(words[0], path=beside_python) or shutil.which(words[0])
            if namespace.executable is None:
                parser.error(f"there is no script {words[0]!r}, and no such command")


def _is_script(path: str) -> bool:
    """Whether `python PATH` would run it. A folder may just share its name with a command."""
    if os.path.isdir(path):
        return os.path.exists(os.path.join(path, "__main__.py"))
    is_command = shutil.which(os.path.abspath(path)) and not path.lower().endswith((".py", ".pyw", ".pyz", ".pyc"))
    return os.path.exists(path) and (not is_command or "python" in shebang(path))


def _add_model_and_output(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("target", type=Path, nargs="?", metavar="OUTPUT", help=f"default: {default}")
    parser.add_argument("-o", "--output", type=Path, help="another way to give OUTPUT")


def choices_of(arguments: argparse.Namespace) -> Choices:
    return Choices(arguments.convolutions, arguments.matmuls, arguments.precision)


def output_path(arguments: argparse.Namespace, default_suffix: str) -> Path:
    if arguments.target and arguments.output:
        raise ValueError("the output is given twice, with and without --output")
    model: Path = arguments.model
    stem = model.stem if model.suffix.lower() == ".onnx" else model.name
    return arguments.target or arguments.output or model.parent / (stem + default_suffix)


def _add_shape(parser: argparse.ArgumentParser, verb: str) -> None:
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="NAME=SIZES",
        help=f"{verb} an input's shape (x=1,3,64,64) or a named dimension (batch=4); may be repeated",
    )


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    _add_shape(parser, "choose")
    parser.add_argument("--inputs", type=Path, metavar="FILE.npz", help="arrays by input name; others are made up")
    parser.add_argument(
        "--tolerance",
        type=_within(float, 0),
        help="the bound on max|got - want| / max(1, max|want|) (default: 1e-4, or more for 16- and 8-bit models "
        "and fast precision)",
    )


def _shape(text: str) -> ShapeArgument:
    # The name is whatever comes before the last = or colon, since names may hold both.
    match = re.fullmatch(r"(?:(.+)[=:])?\[?\s*(\d{1,18}(?:\s*[,x]\s*\d{1,18})*)?\s*]?", text, re.DOTALL | re.ASCII)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not like x=1,3,64,64 or batch=4")
    return ShapeArgument(match[1] or "", tuple(map(int, re.findall(r"\d+", match[2] or ""))))


def _within(kind: type[_Number], low: int, high: float = math.inf) -> Callable[[str], _Number]:
    def number(text: str) -> _Number:
        value = kind(text)
        if not (low <= value <= high and math.isfinite(value)):
            rule = f"{low} or more" if high == math.inf else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"{text!r} must be {rule}")
        return value

    return number
