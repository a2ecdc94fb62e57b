"""`ortnorm verify`."""

from __future__ import annotations

import argparse
import functools

import onnxruntime

from ortnorm._cli._compare import CPU, quiet_options, start_as_written, start_with_kernels
from ortnorm._cli._parser import choices_of
from ortnorm._cli._terminal import Terminal
from ortnorm._cli._trial import Model, Trial
from ortnorm._report import Report
from ortnorm._session import InferenceSession


def run(arguments: argparse.Namespace, terminal: Terminal) -> int:
    reports: list[Report] = []

    def start_rewritten(model: Model) -> onnxruntime.InferenceSession:
        session = InferenceSession(model, quiet_options(), CPU, **choices_of(arguments)._asdict())
        reports.append(session.report)
        return session

    start_file = functools.partial(start_with_kernels, precision=arguments.precision)
    model, optimized = arguments.model, arguments.optimized
    with terminal.working() as progress, Trial(model, str(model), arguments, optimized) as trial:
        progress("comparing outputs", 1, 3)
        trial.compare(start_file if optimized else start_rewritten, start_as_written)
        progress("comparing node by node", 2, 3)
        trial.compare_nodes(terminal)
    terminal.data(trial.to_dict())
    if reports:
        terminal.line(reports[0].summary())
    trial.show(terminal, every_output=True)
    return 0 if trial.is_right else 1
