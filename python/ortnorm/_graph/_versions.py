"""Opsets and IR versions."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph._walk import Scope

OLDEST_OPSET = 7
"""The first with NumPy's broadcasting."""
_FALLBACK_OPSET = 18  # For a model that holds no standard node. Every supported onnxruntime runs it.


def standard_opset(model: ir.Model) -> int:
    """0 if the model imports none."""
    return model.opset_imports.get("") or model.opset_imports.get("ai.onnx", 0)


def default_opset(*candidates: Scope) -> int:
    """The standard opset of the first scope that imports one."""
    imports = (scope.opset_imports.get(domain) for scope in candidates for domain in ("", "ai.onnx"))
    return next((version for version in imports if version is not None), _FALLBACK_OPSET)


def raise_ir_version(model: ir.Model, version: int) -> None:
    if model.ir_version < 4 <= version:
        # IR 3 lists every weight among the inputs. From IR 4 on, that would let a caller override it.
        for graph in model.graphs():
            graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    model.ir_version = max(model.ir_version, version)
