"""Which weights a session's options supply in place of the model's own."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import onnxruntime

from ortnorm._probe import copy_options


class Supplied:
    """Options cannot list what they supply, but refuse a name twice. So each name is tried once, on a copy."""

    def __init__(self, options: onnxruntime.SessionOptions) -> None:
        copy, value = copy_options(options), onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32))
        add_files = getattr(copy, "add_external_initializers_from_files_in_memory", lambda *_: None)  # Not in 1.20.
        self.has_initializer = _refuses(lambda name: copy.add_initializer(name, value))
        self.has_external = _refuses(lambda name: copy.add_external_initializers([name], [value]))
        self._has_file = _refuses(lambda location: add_files([location], [b"."], [1]))

    def has_data(self, name: str, location: str) -> bool:
        """Of an external tensor."""
        return self._has_file(location) or self.has_external(name)


def _refuses(add: Callable[[str], None]) -> Callable[[str], bool]:
    @functools.cache
    def refuses(name: str) -> bool:
        try:
            add(name)
        except RuntimeError:
            return True
        return False

    return refuses
