"""`ortnorm verify`."""

from __future__ import annotations

import argparse

import onnxruntime

from ortnorm._cli._compare import FATAL_ONLY, Comparison, failing_as, outputs_of
from ortnorm._cli._inputs import make_feeds, read_interface
from ortnorm._cli._tables import summary
from ortnorm._cli._terminal import Terminal
from ortnorm._register import register
from ortnorm._session import InferenceSession

_CPU = ["CPUExecutionProvider"]


def run(arguments: argparse.Namespace, terminal: Terminal) -> int:
    with terminal.working() as progress:
        progress("reading", 0, 3)
        interface = read_interface(arguments.model, arguments.tolerance)
        if arguments.optimized:
            read_interface(arguments.optimized)  # For its refusals, which name the cause.
        feeds = make_feeds(interface.inputs, arguments.shape, arguments.inputs)

        progress("running the optimized model", 1, 3)
        with failing_as(f"{arguments.optimized or arguments.model} does not run (see --shape and --inputs)"):
            if arguments.optimized:
                session = onnxruntime.InferenceSession(arguments.optimized, register(_options()), _CPU)
            else:
                session = InferenceSession(arguments.model, _options(), _CPU, convolutions=arguments.convolutions)
                report = session.report
            got = outputs_of(session, feeds)
        del session

        progress("running the original", 2, 3)
        with failing_as(f"stock onnxruntime cannot run {arguments.model}, so there is nothing to compare with"):
            options = _options()
            # Node by node, as written: onnxruntime's own fusions get some models wrong.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            original = onnxruntime.InferenceSession(arguments.model, options, _CPU)
            comparison = Comparison(got, original, feeds, interface.tolerance)

    terminal.data({"model": str(arguments.model), **comparison.to_dict()})
    if not arguments.optimized:
        terminal.line(summary(report))
    comparison.show(terminal, every_output=True)
    return 0 if comparison.ok else 1


def _options() -> onnxruntime.SessionOptions:
    onnxruntime.set_seed(0)  # Random ops take their seed when the session is made.
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    return options
