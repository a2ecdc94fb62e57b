"""Weights that a session's options supply in place of the model's own.

The rewriter reads and folds the values that the model stores, and so do onnxruntime's own optimizers.

- `add_initializer` takes effect after both. Neither touches a weight that is also an input of the graph, so such a
  weight is made one.
- `add_external_initializers` and `add_external_initializers_from_files_in_memory` take effect between the two. Such a
  weight stays a constant whose values the rewriter cannot read.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection

import numpy as np
import onnx_ir as ir
import onnxruntime

from ortnorm import _files, _graph
from ortnorm._errors import ModelError
from ortnorm._session._probe import copy_options

_IR_WITH_DEFAULTS = 4


class Replaced:
    """Options cannot list what they supply, but refuse a name twice. So each name is tried once, on a copy."""

    def __init__(self, options: onnxruntime.SessionOptions) -> None:
        copy, value = copy_options(options), onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32))
        add_files = getattr(copy, "add_external_initializers_from_files_in_memory", lambda *_: None)  # Not in 1.20.
        self._has_initializer = _refuses(lambda name: copy.add_initializer(name, value))
        self._has_external = _refuses(lambda name: copy.add_external_initializers([name], [value]))
        self._has_file = _refuses(lambda location: add_files([location], [b"."], [1]))

    def is_supplied(self, name: str, location: str) -> bool:
        """Whether the options hold the data of an external tensor."""
        return self._has_file(location) or self._has_external(name)

    def make_inputs(self, source: _files.Loaded) -> bool:
        """Says whether there was any to make."""
        constants = _constants(source.model)
        for name, value in constants.items():
            if self._has_external(name) and not source.is_supplied(value.const_value):
                raise ModelError(f"add_external_initializers replaces {name!r}, which is no external initializer")
        if names := set(filter(self._has_initializer, constants)):
            _make_inputs(source.model, names)
        return bool(names)


def _refuses(add: Callable[[str], None]) -> Callable[[str], bool]:
    @functools.cache
    def refuses(name: str) -> bool:
        try:
            add(name)
        except RuntimeError:
            return True
        return False

    return refuses


def _constants(model: ir.Model) -> dict[str, ir.Value]:
    """What onnxruntime takes for a constant initializer, in any graph: Constant nodes become such."""
    values = [node.outputs[0] for node, _ in _graph.walk(model.graph) if node.op_type == "Constant" and node.outputs]
    for graph in model.graphs():
        for value in graph.initializers.values():
            if model.ir_version < _IR_WITH_DEFAULTS or not value.is_graph_input():
                values.append(value)
    return {value.name: value for value in values if value.name}


def _make_inputs(model: ir.Model, names: Collection[str]) -> None:
    if others := set(names).difference(model.graph.initializers):
        raise ModelError(f"add_initializer replaces {min(others)!r}, which is no initializer of the main graph")
    _graph.raise_ir_version(model, _IR_WITH_DEFAULTS)
    model.graph.inputs.extend(value for name, value in model.graph.initializers.items() if name in names)
