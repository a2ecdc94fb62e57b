"""Weights that the user replaces through `SessionOptions.add_initializer`.

The rewriter reads and folds the values that the model stores, and so do onnxruntime's own optimizers. Neither touches
a weight that is also an input of the graph, so a replaced weight is made one.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np
import onnx_ir as ir
import onnxruntime

from ortnorm import _graph
from ortnorm._errors import ModelError

_IR_WITH_DEFAULTS = 4


def constant_names(model: ir.Model) -> set[str]:
    """What onnxruntime takes for a constant initializer, in any graph: Constant nodes become such."""
    values = [node.outputs[0] for node, _ in _graph.walk(model.graph) if node.op_type == "Constant" and node.outputs]
    for graph in model.graphs():
        for value in graph.initializers.values():
            if model.ir_version < _IR_WITH_DEFAULTS or not value.is_graph_input():
                values.append(value)
    return {value.name for value in values if value.name}


def among(names: Iterable[str], session: onnxruntime.InferenceSession) -> set[str]:
    """Those of `names` that the session's options replace.

    Options cannot list them, but refuse a name twice. The test is made on a copy, which only a session can give.
    """
    copy, replaced = session._sess.session_options, set()
    value = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32))
    for name in names:
        try:
            copy.add_initializer(name, value)
        except RuntimeError:
            replaced.add(name)
    return replaced


def make_inputs(model: ir.Model, names: Collection[str]) -> None:
    if others := set(names).difference(model.graph.initializers):
        raise ModelError(f"add_initializer replaces {min(others)!r}, which is no initializer of the main graph")
    _graph.raise_ir_version(model, _IR_WITH_DEFAULTS)
    model.graph.inputs.extend(value for name, value in model.graph.initializers.items() if name in names)
