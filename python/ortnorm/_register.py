"""Loading the plugin library into onnxruntime."""

from __future__ import annotations

import itertools
import os
import sys
import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnxruntime

_LIBRARY = {"win32": "ortnorm.dll", "darwin": "libortnorm.dylib"}.get(sys.platform, "libortnorm.so")
OPTIMIZE_KEY = "ortnorm.optimize"
CONVOLUTIONS_KEY = "ortnorm.convolutions"
STANDARD_KEY = "ortnorm.moves_standard_nodes"
_STANDARD_OPS_KEY = "ortnorm.standard_ops"

_registered: weakref.WeakSet[onnxruntime.SessionOptions] = weakref.WeakSet()


def get_library_path() -> str:
    """The plugin's shared library, for any host of onnxruntime."""
    import ortnorm

    # An editable install keeps the built files in a second folder of the package.
    for folder in ortnorm.__path__:
        path = os.path.join(folder, _LIBRARY)
        if os.path.isfile(path):
            return path
    raise FileNotFoundError(
        f"{_LIBRARY} is not in {ortnorm.__path__[0]}: build and install ortnorm with `pip install .`"
    )


def register(
    session_options: onnxruntime.SessionOptions,
    *,
    optimize: bool = False,
    convolutions: bool | None = None,
    standard_ops: bool = False,
    extensions: bool = False,
) -> onnxruntime.SessionOptions:
    """Gives sessions made from these options the `ai.ortnorm` kernels, and returns the options.

    It can be called any number of times; what one call has added stays.

    Args:
        session_options: The options to change.
        optimize: Sessions made from these options rewrite their model first, as `InferenceSession` does, and have its
            `report`. Without it, only the `ai.ortnorm` nodes that a model already has use the kernels.
        convolutions: False makes that rewrite leave the convolutions to onnxruntime.
        standard_ops: Also serve the standard and `com.microsoft` norm nodes, and Pow, in place of onnxruntime's own
            kernels, except those that it folds or fuses away. Nothing is fused. Meant for CPU sessions.
        extensions: Also load onnxruntime-extensions.
    """
    if not hasattr(session_options, "register_custom_ops_library"):
        kind = type(session_options).__name__
        raise TypeError(f"register: session_options is a {kind}, but it must be an onnxruntime.SessionOptions")
    if extensions and not _has_op(session_options, "ai.onnx.contrib", "NegPos"):
        session_options.register_custom_ops_library(_extensions_path())
    standard_ops = standard_ops or config_entry(session_options, _STANDARD_OPS_KEY) == "1"
    if standard_ops:
        _set_flag(session_options, _STANDARD_OPS_KEY, True)
        _set_flag(session_options, STANDARD_KEY, True)
    _load_library(session_options)
    if convolutions is not None:
        _set_flag(session_options, CONVOLUTIONS_KEY, convolutions)
    if optimize or standard_ops:
        from ortnorm._session import keep_installed  # It brings onnx and the rewriter.

        keep_installed()
    if optimize:
        _set_flag(session_options, OPTIMIZE_KEY, True)
    return session_options


def _load_library(session_options: onnxruntime.SessionOptions) -> None:
    """The library notes in the options which domains they have. A session's copy keeps the notes, not the domains."""
    is_noted = config_entry(session_options, "ortnorm.registered.0.ai.ortnorm") is not None
    if is_noted and session_options not in _registered and not _has_op(session_options, "ai.ortnorm", "LayerNorm"):
        keys = (f"ortnorm.copy.{number}" for number in itertools.count())
        _set_flag(session_options, next(key for key in keys if config_entry(session_options, key) is None), True)
    session_options.register_custom_ops_library(get_library_path())
    _registered.add(session_options)


def _has_op(session_options: onnxruntime.SessionOptions, domain: str, op: str) -> bool:
    from ortnorm._session import has_op

    return has_op(session_options, domain, op)


def _set_flag(session_options: onnxruntime.SessionOptions, key: str, value: bool) -> None:
    text = "1" if value else "0"
    if config_entry(session_options, key) != text:  # onnxruntime logs each entry that is set twice.
        session_options.add_session_config_entry(key, text)


def config_entry(session_options: onnxruntime.SessionOptions, key: str) -> str | None:
    try:
        return str(session_options.get_session_config_entry(key))
    except RuntimeError:
        return None


def _extensions_path() -> str:
    try:
        import onnxruntime_extensions
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "register: extensions=True needs the onnxruntime-extensions package, which is ortnorm's `extensions` extra"
        ) from error
    return str(onnxruntime_extensions.get_library_path())
