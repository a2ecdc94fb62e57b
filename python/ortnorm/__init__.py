"""Normalization kernels for onnxruntime, and a rewriter that puts them into ONNX models."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ortnorm._options import get_library_path
from ortnorm._patch import patch
from ortnorm._register import register
from ortnorm._version import __version__ as __version__

if TYPE_CHECKING:
    from ortnorm._api import lower, optimize
    from ortnorm._arrays import batch_norm, group_norm, instance_norm, layer_norm, pow, rms_norm
    from ortnorm._session import InferenceSession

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
    **dict.fromkeys(("batch_norm", "group_norm", "instance_norm", "layer_norm", "pow", "rms_norm"), "_arrays"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ortnorm' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"ortnorm.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
