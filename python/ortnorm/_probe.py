"""Asking onnxruntime what a SessionOptions holds, which it cannot list.

Each probe is a native session that is never initialized, so no provider starts and no model is saved.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ortnorm._wire import encode

if TYPE_CHECKING:
    import onnxruntime

__all__ = ["copy_options", "has_op"]

_NO_SUCH_OP = "ProbeEnd"


def has_op(options: onnxruntime.SessionOptions, domain: str, op: str) -> bool:
    """Loads that op followed by one that does not exist, and sees which is blamed."""
    try:
        _load(options, _model(domain, op, _NO_SUCH_OP))
    except Exception as error:
        return f"{domain}:{_NO_SUCH_OP}" in str(error)
    return False


def copy_options(options: onnxruntime.SessionOptions) -> onnxruntime.SessionOptions:
    return _load(options, _model("", "Abs")).session_options


def _load(options: onnxruntime.SessionOptions, model: bytes) -> Any:
    from onnxruntime.capi import _pybind_state as native

    is_profiled, options.enable_profiling = options.enable_profiling, False  # That would write a file.
    try:
        return native.InferenceSession(options, model, False, os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1")
    finally:
        options.enable_profiling = is_profiled


def _model(domain: str, *ops: str) -> bytes:
    """A chain of those ops on a float tensor. The numbers are those of the fields in onnx.proto."""
    nodes = (
        encode(1, f"v{i}") + encode(2, f"v{i + 1}") + encode(4, op) + encode(7, domain) for i, op in enumerate(ops)
    )
    floats = encode(2, encode(1, encode(1, 1)))
    ends = encode(11, encode(1, "v0") + floats) + encode(12, encode(1, f"v{len(ops)}") + floats)
    graph = b"".join(encode(1, node) for node in nodes) + encode(2, "probe") + ends
    opsets = (encode(8, encode(1, name) + encode(2, version)) for name, version in {domain: 1, "": 13}.items())
    return encode(1, 7) + encode(7, graph) + b"".join(opsets)
