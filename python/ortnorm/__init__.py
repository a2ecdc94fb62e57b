"""Normalization kernels for onnxruntime, and a rewriter that puts them into ONNX models."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ortnorm._register import get_library_path, register

if TYPE_CHECKING:
    from ortnorm._api import lower, optimize
    from ortnorm._arrays import batch_norm, group_norm, instance_norm, layer_norm, pow, rms_norm
    from ortnorm._session import InferenceSession, patch

__version__ = "0.3.0"

__all__ = [
    "InferenceSession",
    "batch_norm",
    "get_library_path",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "lower",
    "optimize",
    "patch",
    "pow",
    "register",
    "rms_norm",
]

# Loaded on first use, so that a server which only registers the kernels never pays for onnx and the rewriter.
_LAZY = {
    "InferenceSession": "_session",
    "lower": "_api",
    "optimize": "_api",
    "patch": "_session",
    **dict.fromkeys(("batch_norm", "group_norm", "instance_norm", "layer_norm", "pow", "rms_norm"), "_arrays"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ortnorm' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"ortnorm.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
