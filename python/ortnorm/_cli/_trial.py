"""What `verify` and `bench` share: inputs for a model, and the comparison of ortnorm's outputs with stock's on them."""

from __future__ import annotations

import argparse
import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnxruntime

from ortnorm import _files, fusion
from ortnorm._cli import _copies
from ortnorm._cli._by_node import ByNode, compare_nodes
from ortnorm._cli._compare import Comparison, Distance, Outputs, distance, failing_as, outputs_of
from ortnorm._cli._info import describe_system
from ortnorm._cli._inputs import Feeds, make_feeds, partly_zero, read_interface
from ortnorm._cli._parser import choices_of
from ortnorm._cli._terminal import Terminal
from ortnorm._errors import FaultError, ModelError
from ortnorm._report import Report, count

Model = Path | bytes
Start = Callable[[Model], onnxruntime.InferenceSession]

_NAMES_SHOWN = 4
_MAGNIFIED = 10
# In fast precision a node is off by 1e-4 to 1e-3 of its largest output, and a trained model by up to 2e-3 of its
# output's L2 norm. The worst element, which these bound, is a few times the typical one.
_FAST_NODE_TOLERANCE = 2e-3
_FAST_TOLERANCE = 5e-3


class Trial(contextlib.ExitStack):
    """Its models last for the block. `optimized` is a file to run in place of a rewrite of `model`."""

    def __init__(self, model: Model, title: str, arguments: argparse.Namespace, optimized: Path | None = None) -> None:
        super().__init__()
        self._title, self._optimized_title = title, optimized
        self._settings = choices_of(arguments).settle()
        interfaces = [read_interface(each, arguments.tolerance) for each in (model, optimized) if each is not None]
        self.tolerance = max(interface.tolerance for interface in interfaces)
        self._node_tolerance = self._fast_node_tolerance = max(interface.node_tolerance for interface in interfaces)
        precision = self._settings.precision
        if arguments.tolerance is None and (precision == "fast" or (not precision and interfaces[-1].has_fast_nodes)):
            self.tolerance = max(self.tolerance, _FAST_TOLERANCE)
            self._fast_node_tolerance = max(self._node_tolerance, _FAST_NODE_TOLERANCE)
        self._random_nodes = interfaces[0].random_nodes
        self._is_quantized = interfaces[0].is_quantized and arguments.tolerance is None
        self.feeds, self.made_up = make_feeds(interfaces[0].inputs, arguments.shape, arguments.inputs)
        self.original = self._seeded(model)
        self.ours = self.original if optimized is None else self._seeded(optimized)
        self._comparisons: list[Comparison] = []
        self._by_node = ByNode([], 0)
        self._stock_outputs: Outputs = {}

    def compare(self, start_ours: Start, start_stock: Start) -> None:
        trials = {"": self.feeds}
        if (zeros := partly_zero(self.feeds, self.made_up.inputs)) is not None:
            trials["with part of each input zero"] = zeros
        ours, stock = self._runner(start_ours, self.ours), self._runner(start_stock, self.original)
        for name, feeds in trials.items():
            try:
                want = stock(feeds)
            except Exception as error:
                if feeds is not self.feeds:
                    continue  # Not every model takes zeros.
                with failing_as(f"{self._title} does not run (see --shape and --inputs)"):
                    ours(feeds)
                cause = f"stock onnxruntime cannot run {self._title}, so there is nothing to compare with"
                raise ModelError(f"{cause}: {error}") from error
            if feeds is self.feeds:
                self._stock_outputs = want
            with self._as_our_fault():
                got = ours(feeds)
            nudge = functools.partial(self._nudged_outputs, start_stock, feeds)
            self._comparisons.append(Comparison(got, want, self.tolerance, nudge, name, self._is_quantized))

    def distance(self, start_ours: Start) -> Distance:
        """From the outputs that stock gave in `compare`. It has no say in the verdict."""
        with self._as_our_fault():
            return distance(outputs_of(start_ours(self.ours), self.feeds), self._stock_outputs)

    def compare_nodes(self, terminal: Terminal) -> None:
        try:
            with failing_as("the nodes cannot be compared one by one"):
                optimized = _files.load(self.ours)
                if self._optimized_title is None:
                    fusion.fuse(optimized.model, **self._settings._asdict())
                else:
                    fusion.set_precision(optimized.model, self._settings.precision, Report())
                self._by_node = compare_nodes(
                    self.original, optimized, self.feeds, self._node_tolerance, self._fast_node_tolerance
                )
        except ModelError as error:  # The outputs have been compared all the same.
            terminal.warn(str(error))

    @property
    def outputs_match(self) -> bool:
        return all(each.ok for each in self._comparisons)

    @property
    def is_right(self) -> bool:
        """Rounding explains a difference of about the size by which it moves the original, if every node is right."""
        rounding = max(each.sensitivity or 0 for each in self._comparisons)
        is_magnified = all(each.ok or each.error <= _MAGNIFIED * rounding for each in self._comparisons)
        nodes = self._by_node
        if self._is_quantized and not nodes.ok:  # Its outputs' tolerance is wide enough to hide a fault.
            return False
        return self.outputs_match or (is_magnified and bool(nodes.results) and nodes.ok and not nodes.unchecked)

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self._title,
            "inputs": {name: list(array.shape) for name, array in self.feeds.items()},
            "made_up": self.made_up._asdict(),
            "random_nodes": [{"op": op, "name": name} for op, name in self._random_nodes],
            **next((each for each in self._comparisons if not each.ok), self._comparisons[0]).to_dict(),
            **self._by_node.to_dict(),
            "ok": self.is_right,
            **describe_system(),
        }

    def show(self, terminal: Terminal, *, every_output: bool) -> None:
        inputs = (
            f"{name} {list(x.shape)}{' (made up)' * (name in self.made_up.inputs)}" for name, x in self.feeds.items()
        )
        terminal.line(f"Inputs: {', '.join(inputs) or 'none'}")
        if nodes := self._random_nodes:
            names = [f"{op} at {name}" for op, name in nodes[:_NAMES_SHOWN]] + ["..."] * (len(nodes) > _NAMES_SHOWN)
            terminal.line(f"Both sides get the same noise from {count(len(nodes), 'random node')}: {', '.join(names)}")
        for comparison in self._comparisons:
            comparison.show(terminal, every_output=every_output and comparison is self._comparisons[0])
        self._by_node.show(terminal)
        if self.is_right and not self.outputs_match:
            terminal.line("So the model is right: what differs is rounding, which it magnifies.", "green")

    def _seeded(self, model: Model) -> Model:
        if not self._random_nodes:
            return model
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="ortnorm-", ignore_cleanup_errors=True))
        return _copies.seeded(model, Path(folder))

    def _runner(self, start: Start, model: Model) -> Callable[[Feeds], Outputs]:
        """A random node goes on from its last run, so such a model gets a new session for each."""
        session = start if self._random_nodes else functools.cache(start)
        return lambda feeds: outputs_of(session(model), feeds)

    def _nudged_outputs(self, start: Start, feeds: Feeds) -> Outputs:
        """Stock's, after a change in the last bit of the weights and the inputs."""
        with tempfile.TemporaryDirectory(prefix="ortnorm-", ignore_cleanup_errors=True) as folder:
            session = start(_copies.nudged(self.original, Path(folder)))
            return outputs_of(session, {name: _copies.last_bit_changed(x) for name, x in feeds.items()})

    @contextlib.contextmanager
    def _as_our_fault(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            what = "ortnorm does not" if self._optimized_title is None else f"{self._optimized_title} does not run"
            unless = "" if self._optimized_title is None else " if ortnorm wrote that file"
            raise FaultError(
                f"stock onnxruntime runs {self._title} and {what}. The fault is ortnorm's{unless}; please report it, "
                f"with the output of `ortnorm info`: {error}"
            ) from error
