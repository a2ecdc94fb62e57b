"""Weights that a session's options supply in place of the model's own.

The rewriter reads and folds the values that the model stores, and so do onnxruntime's own optimizers.

- `add_initializer` takes effect after both. Neither touches a weight that is also an input of the graph, so such a
  weight is made one.
- `add_external_initializers` and `add_external_initializers_from_files_in_memory` take effect between the two. Such a
  weight stays a constant whose values the rewriter cannot read.
"""

from __future__ import annotations

import onnx_ir as ir

from ortnorm import _files, _graph
from ortnorm._errors import ModelError
from ortnorm._session._supplied import Supplied

_IR_WITH_DEFAULTS = 4


def make_inputs(source: _files.Loaded, supplied: Supplied) -> bool:
    """Says whether there was any to make."""
    model, constants = source.model, _constants(source.model)
    for name, value in constants.items():
        if supplied.has_external(name) and not source.is_supplied(value.const_value):
            raise ModelError(f"add_external_initializers replaces {name!r}, which is no external initializer")
    if not (names := set(filter(supplied.has_initializer, constants))):
        return False
    if others := names.difference(model.graph.initializers):
        raise ModelError(f"add_initializer replaces {min(others)!r}, which is no initializer of the main graph")
    _graph.raise_ir_version(model, _IR_WITH_DEFAULTS)
    model.graph.inputs.extend(value for name, value in model.graph.initializers.items() if name in names)
    return True


def _constants(model: ir.Model) -> dict[str, ir.Value]:
    """What onnxruntime takes for a constant initializer, in any graph: Constant nodes become such."""
    values = [node.outputs[0] for node, _ in _graph.walk(model.graph) if node.op_type == "Constant" and node.outputs]
    for graph in model.graphs():
        for value in graph.initializers.values():
            if model.ir_version < _IR_WITH_DEFAULTS or not value.is_graph_input():
                values.append(value)
    return {value.name: value for value in values if value.name}
