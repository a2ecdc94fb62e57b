"""Locks that hold between threads as between processes, end with their owner, and leave no file behind."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    import ctypes
    import hashlib
    from ctypes import wintypes

    _FOREVER = 0xFFFFFFFF
    _system = ctypes.WinDLL("kernel32", use_last_error=True)
    _system.CreateMutexW.restype = wintypes.HANDLE

    @contextlib.contextmanager
    def exclusive(folder: Path) -> Iterator[None]:
        """A folder cannot be locked here, so a mutex is named after it. It holds within one login."""
        digest = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(folder)))).hexdigest()
        if not (mutex := wintypes.HANDLE(_system.CreateMutexW(None, False, f"ortnorm-{digest}"))):
            raise ctypes.WinError(ctypes.get_last_error())
        try:
            _system.WaitForSingleObject(mutex, wintypes.DWORD(_FOREVER))
            yield
        finally:
            _system.ReleaseMutex(mutex)
            _system.CloseHandle(mutex)

    def claim(file: BinaryIO) -> BinaryIO:
        """An open file cannot be deleted here."""
        return open(file.name, "rb")

    def is_claimed(path: Path) -> bool:
        """Only deleting it can tell, which then fails."""
        return False

else:
    import fcntl

    @contextlib.contextmanager
    def exclusive(folder: Path) -> Iterator[None]:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not do: a forked child shares the lock.
            os.close(descriptor)

    def claim(file: BinaryIO) -> BinaryIO:
        """Marks a file as in use until both it and the result are closed."""
        with contextlib.suppress(OSError):  # Some network file systems lock no files. All count as claimed there.
            fcntl.flock(file, fcntl.LOCK_EX)
        return open(os.dup(file.fileno()), "wb")

    def is_claimed(path: Path) -> bool:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return False
        return True
