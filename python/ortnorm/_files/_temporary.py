"""Private folders for the files that a session loads.

Windows deletes no file that a session has mapped. Such a folder is marked as left over, and removed when this process
ends or any makes the next one, if its session has gone by then.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX, _MARK = "ortnorm-", "left-over"


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """onnxruntime refuses data that it reaches through a symbolic link, so the path has none."""
    _sweep()
    folder = Path(os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX)))
    try:
        yield folder
    finally:
        _remove(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):  # As a rule it has gone.
        (folder / _MARK).touch()


@atexit.register
def _sweep() -> None:
    if sys.platform == "win32":
        for mark in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_MARK}"):
            _remove(mark.parent)
