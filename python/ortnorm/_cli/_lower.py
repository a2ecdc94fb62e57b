"""`ortnorm lower`."""

from __future__ import annotations

import argparse

from ortnorm._api import lower
from ortnorm._cli._inputs import fixed_shapes, read_interface
from ortnorm._cli._parser import output_path
from ortnorm._cli._tables import group
from ortnorm._cli._terminal import Terminal
from ortnorm._report import count


def run(arguments: argparse.Namespace, terminal: Terminal) -> int:
    to_onnx = arguments.to == "onnx"
    if to_onnx and (arguments.strict or arguments.shape):
        raise ValueError("--strict and --shape need --to stablehlo")
    if arguments.expand and not to_onnx:
        raise ValueError("--expand needs --to onnx")
    output = output_path(arguments, ".lowered.onnx" if to_onnx else ".mlir")
    with terminal.working() as progress:
        shapes = fixed_shapes(read_interface(arguments.model).inputs, arguments.shape) if arguments.shape else None
        _, report = lower(
            arguments.model,
            output,
            to=arguments.to,
            expand=arguments.expand,
            strict=arguments.strict,
            shapes=shapes,
            progress=progress,
        )
    terminal.data({"model": str(arguments.model), "output": str(output), "to": arguments.to, **report.to_dict()})
    terminal.table("Lowered", (">count", "op"), ((number, op) for op, number in report.lowered.items()))
    calls = (((call.op_type, call.reason), call.name) for call in report.custom_calls)
    terminal.table("Left as stablehlo.custom_call", (">count", "op", "reason", "at"), group(calls))
    left = "" if to_onnx else f", {count(len(report.custom_calls), 'custom call')} left"
    terminal.line(f"{count(sum(report.lowered.values()), 'node')} lowered{left}.")
    terminal.line(f"Wrote {output}")
    return 0
