"""`patch`. It imports nothing heavy: if the program has not imported onnxruntime yet, it waits until it does."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ortnorm._choices import Choices, Precision, checked_precision

__all__ = ["Patch", "patch"]

_RUNTIME = "onnxruntime"


class Patch:
    """A patch that is in force. It ends with its `with` block, or else lasts as long as the process."""

    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self._is_wanted = False
        self.__enter__()

    def __enter__(self) -> None:
        if not self._is_wanted:
            self._is_wanted = True
            _with_runtime(self._apply)

    def __exit__(self, *_: object) -> None:
        self._is_wanted = False
        _with_runtime(self._apply)

    def _apply(self) -> None:
        from ortnorm._session._hook import hold_patch, release_patch

        if self._is_wanted:
            hold_patch(self, self._choices)
        else:
            release_patch(self)


def patch(
    *, convolutions: bool | None = None, matmuls: bool | None = None, precision: Precision | None = None
) -> Patch:
    """Makes every `onnxruntime.InferenceSession` from now on, in any thread, optimize its model first.

    As `with ortnorm.patch():` it lasts for the block. Patches nest, and the latest one decides. Each session behaves
    as `ortnorm.InferenceSession` does, and has its `report`. One with `optimized_model_filepath` is left alone.

    Args:
        convolutions: False leaves the convolutions to onnxruntime.
        matmuls: The same for matrix products and attention. The default is as for `register`.
        precision: As for `register`.
    """
    return Patch(Choices(convolutions, matmuls, checked_precision(precision)))


class _AfterImport:
    """A finder that makes calls once onnxruntime has been imported."""

    def __init__(self) -> None:
        self.calls: list[Callable[[], None]] = []
        self._is_finding = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != _RUNTIME or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        loader: Any = spec and spec.loader
        execute = getattr(loader, "exec_module", None)

        def execute_and_call(module: ModuleType) -> None:
            assert execute is not None
            execute(module)
            while module.__name__ == _RUNTIME and self.calls:  # A loader may serve other modules too.
                self.calls.pop(0)()

        if execute is not None:
            loader.exec_module = execute_and_call
        return spec


_after_import = _AfterImport()


def _with_runtime(call: Callable[[], None]) -> None:
    if _RUNTIME in sys.modules:
        return call()
    _after_import.calls.append(call)
    if _after_import not in sys.meta_path:
        sys.meta_path.insert(0, _after_import)
