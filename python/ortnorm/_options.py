"""The plugin library and ortnorm's entries, in a SessionOptions."""

from __future__ import annotations

import itertools
import os
import sys
import weakref
from typing import TYPE_CHECKING

from ortnorm._choices import Choices, checked_precision
from ortnorm._probe import has_op

if TYPE_CHECKING:
    import onnxruntime

_LIBRARY = {"win32": "ortnorm.dll", "darwin": "libortnorm.dylib"}.get(sys.platform, "libortnorm.so")
OPTIMIZE_KEY = "ortnorm.optimize"
STANDARD_KEY = "ortnorm.moves_standard_nodes"
PRECISION_KEY = "ortnorm.precision"
_STANDARD_OPS_KEY = "ortnorm.standard_ops"
_FLAG_KEYS = ("ortnorm.convolutions", "ortnorm.matmuls")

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


def load_kernels(session_options: onnxruntime.SessionOptions, *, standard_ops: bool = False) -> None:
    """Hosts other than Python ask for the standard ops by an entry, so that counts too."""
    check_type(session_options)
    if standard_ops or config_entry(session_options, _STANDARD_OPS_KEY) == "1":
        set_flag(session_options, _STANDARD_OPS_KEY, True)
        set_flag(session_options, STANDARD_KEY, True)
    _load_library(session_options)


def check_type(session_options: object) -> None:
    if not hasattr(session_options, "register_custom_ops_library"):
        kind = type(session_options).__name__
        raise TypeError(f"register: session_options is a {kind}, but it must be an onnxruntime.SessionOptions")


def _load_library(session_options: onnxruntime.SessionOptions) -> None:
    """The library notes in the options which domains they have. A session's copy keeps the notes, not the domains."""
    is_noted = config_entry(session_options, "ortnorm.registered.0.ai.ortnorm") is not None
    if is_noted and session_options not in _registered and not has_op(session_options, "ai.ortnorm", "LayerNorm"):
        keys = (f"ortnorm.copy.{number}" for number in itertools.count())
        set_flag(session_options, next(key for key in keys if config_entry(session_options, key) is None), True)
    session_options.register_custom_ops_library(get_library_path())
    _registered.add(session_options)


def store_choices(session_options: onnxruntime.SessionOptions, choices: Choices) -> None:
    """An open choice leaves its entry as it is."""
    for key, choice in zip(_FLAG_KEYS, (choices.convolutions, choices.matmuls), strict=True):
        if choice is not None:
            set_flag(session_options, key, choice)
    if choices.precision is not None:
        _set_entry(session_options, PRECISION_KEY, choices.precision)


def stored_choices(session_options: onnxruntime.SessionOptions) -> Choices:
    entries = (config_entry(session_options, key) for key in _FLAG_KEYS)
    convolutions, matmuls = (None if entry is None else entry == "1" for entry in entries)
    return Choices(convolutions, matmuls, checked_precision(config_entry(session_options, PRECISION_KEY)))


def prepacks(session_options: onnxruntime.SessionOptions) -> bool:
    """Whether onnxruntime's own kernels keep a packed copy of their weights."""
    return config_entry(session_options, "session.disable_prepacking") != "1"


def set_flag(session_options: onnxruntime.SessionOptions, key: str, value: bool) -> None:
    _set_entry(session_options, key, "1" if value else "0")


def _set_entry(session_options: onnxruntime.SessionOptions, key: str, text: str) -> None:
    if config_entry(session_options, key) != text:  # onnxruntime logs each entry that is set twice.
        session_options.add_session_config_entry(key, text)


def config_entry(session_options: onnxruntime.SessionOptions, key: str) -> str | None:
    try:
        return str(session_options.get_session_config_entry(key))
    except RuntimeError:
        return None
