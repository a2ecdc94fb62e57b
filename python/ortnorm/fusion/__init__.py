"""Finds the norms in a model and replaces them with `ai.ortnorm` nodes."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from ortnorm._report import Report

__all__ = ["fuse", "scan"]


def fuse(model: ir.Model, *, progress: Callable[[int, int], None] | None = None) -> Report:
    """Rewrites `model` in place. `progress` receives (nodes done, nodes in all) now and then."""
    return Report()


def scan(model: ir.Model) -> Report:
    """Changes nothing, and fills only the report's warnings and disabled optimizers."""
    return Report()
