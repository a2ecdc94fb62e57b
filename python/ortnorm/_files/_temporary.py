"""Private folders for the files that a session loads.

A folder can outlive its use: its process may be killed, and Windows deletes no file that a session has mapped. So each
holds a mark, which its owner claims and only then writes to. A folder whose mark has content and no claim is left over.
It is removed when any process makes the next one, or when one that has ortnorm's sessions ends.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ortnorm._files._locks import claim, is_claimed

_PREFIX, _MARK = "ortnorm-", "in-use-while-locked"


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """onnxruntime refuses data that it reaches through a symbolic link, so the path has none."""
    _sweep()
    folder = Path(os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX)))
    try:
        with open(folder / _MARK, "xb", buffering=0) as mark, claim(mark):
            mark.write(b"\n")
            yield folder
    finally:
        _remove(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError), open(folder / _MARK, "xb") as mark:  # As a rule the folder has gone.
        mark.write(b"\n")


@atexit.register
def _sweep() -> None:
    with contextlib.suppress(OSError):  # There may be no temporary folder.
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with contextlib.suppress(OSError):  # It is another user's, or has just gone.
                mark = folder / _MARK
                if not folder.is_symlink() and mark.stat().st_size and not is_claimed(mark):
                    mark.unlink()  # On Windows this is what fails while it is claimed.
                    _remove(folder)
