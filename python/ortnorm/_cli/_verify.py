"""`ortnorm verify`."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import onnxruntime

from ortnorm import _files, fusion
from ortnorm._cli._by_node import ByNode, compare_nodes
from ortnorm._cli._compare import FATAL_ONLY, Comparison, failing_as, outputs_of
from ortnorm._cli._inputs import Feeds, make_feeds, read_interface
from ortnorm._cli._tables import summary
from ortnorm._cli._terminal import Terminal
from ortnorm._errors import ModelError
from ortnorm._register import register
from ortnorm._session import InferenceSession

_MAGNIFIED = 10
_CPU = ["CPUExecutionProvider"]


def run(arguments: argparse.Namespace, terminal: Terminal) -> int:
    with terminal.working() as progress:
        progress("reading", 0, 4)
        interface = read_interface(arguments.model, arguments.tolerance)
        tolerance = interface.tolerance
        if arguments.optimized:
            tolerance = max(tolerance, read_interface(arguments.optimized, arguments.tolerance).tolerance)
        feeds = make_feeds(interface.inputs, arguments.shape, arguments.inputs)

        progress("running the optimized model", 1, 4)
        with failing_as(f"{arguments.optimized or arguments.model} does not run (see --shape and --inputs)"):
            if arguments.optimized:
                session = _start(arguments.optimized, True)
            else:
                session = InferenceSession(arguments.model, _options(), _CPU, convolutions=arguments.convolutions)
                report = session.report
            is_narrow = {value.name: value.type == "tensor(float16)" for value in session.get_inputs()}
            got = outputs_of(
                session, {name: x.astype(np.float16) if is_narrow.get(name) else x for name, x in feeds.items()}
            )
        del session

        progress("running the original", 2, 4)
        with failing_as(f"stock onnxruntime cannot run {arguments.model}, so there is nothing to compare with"):
            original = _start(arguments.model, False)
            for output in original.get_outputs():  # A conversion to float16 may have retyped the outputs too.
                if output.type == "tensor(float)" and getattr(got.get(output.name), "dtype", None) == np.float16:
                    got[output.name] = got[output.name].astype(np.float32)
            comparison = Comparison(got, original, feeds, tolerance)
        del original

        progress("comparing node by node", 3, 4)
        by_node = _compare_nodes(arguments, feeds, tolerance, terminal)

    # Rounding explains a difference of about the size by which it moves the original.
    is_magnified = comparison.error <= _MAGNIFIED * (comparison.sensitivity or 0)
    is_right = comparison.ok or (is_magnified and bool(by_node.results) and by_node.ok and not by_node.unchecked)
    terminal.data({"model": str(arguments.model), **comparison.to_dict(), **by_node.to_dict(), "ok": is_right})
    if not arguments.optimized:
        terminal.line(summary(report))
    comparison.show(terminal, every_output=True)
    by_node.show(terminal)
    if is_right and not comparison.ok:
        terminal.line("So the model is right: what differs is rounding, which it magnifies.", "green")
    return 0 if is_right else 1


def _compare_nodes(arguments: argparse.Namespace, feeds: Feeds, tolerance: float, terminal: Terminal) -> ByNode:
    try:
        with failing_as("the nodes cannot be compared one by one"):
            optimized = _files.load(arguments.optimized or arguments.model)
            if not arguments.optimized:
                fusion.fuse(optimized.model, convolutions=arguments.convolutions is not False)
            return compare_nodes(arguments.model, optimized, feeds, tolerance, _start)
    except ModelError as error:  # The outputs have been compared all the same.
        terminal.warn(str(error))
        return ByNode([], 0, tolerance)


def _start(model: str | Path, with_plugin: bool) -> onnxruntime.InferenceSession:
    options = register(_options()) if with_plugin else _options()
    if not with_plugin:  # Node by node, as written: onnxruntime's own fusions get some models wrong.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, _CPU)


def _options() -> onnxruntime.SessionOptions:
    onnxruntime.set_seed(0)  # Random ops take their seed when the session is made.
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    return options
