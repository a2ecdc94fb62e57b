"""Errors, and their messages as one line."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

__all__ = ["FaultError", "ModelError", "about", "one_line", "printable"]

_MAX_MESSAGE = 1000


class ModelError(ValueError):
    """A model or file cannot be used. The message is one line: what, the value and the rule."""


class FaultError(RuntimeError):
    """ortnorm fails on what stock onnxruntime runs."""


def printable(text: str) -> str:
    """`text` with line breaks, terminal escapes and other control characters spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def one_line(message: object) -> str:
    """A message from anywhere as one printable line of bounded length."""
    text = " ".join(line.strip() for line in str(message).strip().split("\n"))
    if len(text) > _MAX_MESSAGE:
        text = f"{text[: _MAX_MESSAGE // 2]} ... {text[-_MAX_MESSAGE // 2 :]}"
    return printable(text)


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Puts `subject` before each refusal inside, and makes a refusal of each failed read or write."""
    try:
        yield
    except ModelError as error:
        error.args = (one_line(f"{subject}: {error}"),)
        raise
    except OSError as error:
        raise ModelError(one_line(f"{subject}: {error.strerror or error}")) from error
