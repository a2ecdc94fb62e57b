"""Loading the plugin library into onnxruntime."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnxruntime


def get_library_path() -> str:
    """The plugin's shared library, for any host of onnxruntime."""
    return os.path.join(os.path.dirname(__file__), "libortnorm.so")


def register(
    session_options: onnxruntime.SessionOptions, *, standard_ops: bool = False, extensions: bool = False
) -> onnxruntime.SessionOptions:
    session_options.register_custom_ops_library(get_library_path())
    return session_options
