"""`ortnorm optimize`."""

from __future__ import annotations

import argparse

from ortnorm._api import optimize
from ortnorm._cli._parser import choices_of, output_path
from ortnorm._cli._tables import show_report
from ortnorm._cli._terminal import Terminal


def run(arguments: argparse.Namespace, terminal: Terminal) -> int:
    output = output_path(arguments, ".opt.onnx")
    with terminal.working() as progress:
        report = optimize(arguments.model, output, progress=progress, **choices_of(arguments)._asdict()).report
    terminal.data({"model": str(arguments.model), "output": str(output), **report.to_dict()})
    show_report(report, terminal, every_node=arguments.all)
    terminal.line(f"Wrote {output}")
    return 0
