"""What we rely on of onnxruntime's Python session, none of which is public."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import warnings
from collections.abc import Callable, Iterator

import onnxruntime

from ortnorm._errors import one_line

METHOD = "_create_inference_session"
"""onnxruntime calls it from its constructor, from `set_providers`, and when it falls back to another provider."""
_PARAMETERS = ["providers", "provider_options", "disabled_optimizers"]

_is_ours = contextvars.ContextVar("is_ours", default=False)


def version() -> tuple[int, ...]:
    return tuple(map(int, onnxruntime.__version__.split(".")[:2]))


def mismatch() -> str | None:
    """Why onnxruntime's method cannot be wrapped, if it is not the one that we know."""
    method: Callable[..., None] | None = getattr(onnxruntime.InferenceSession, METHOD, None)
    if method is not None and list(inspect.signature(method).parameters)[1:] == _PARAMETERS:
        return None
    return f"onnxruntime {onnxruntime.__version__} has no InferenceSession.{METHOD}({', '.join(_PARAMETERS)})"


@contextlib.contextmanager
def unhooked() -> Iterator[None]:
    """Sessions that this thread makes in the block load just what they are given."""
    token = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(token)


def is_unhooked() -> bool:
    return _is_ours.get()


def is_native(error: BaseException) -> bool:
    """Whether onnxruntime refused a model. Its errors have no base class of their own."""
    return type(error).__module__.startswith("onnxruntime.")


def warn(message: str) -> str:
    """Warns at the line that called into ortnorm or onnxruntime, and returns the text."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in ("ortnorm", "onnxruntime"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message := one_line(message), RuntimeWarning, stacklevel=level)
    return message
