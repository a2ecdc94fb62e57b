"""Files that are being written, and the renames that turn them into an output.

A draft is claimed for as long as its writer lives, so one that is not was left by a killed process. Drafts are made,
published and swept under a lock on their folder.
"""

from __future__ import annotations

import contextlib
import filecmp
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from ortnorm._files import _locks

_DRAFT = re.compile(r"\.ortnorm-[0-9a-f]{16}\.tmp|(?P<model>.+)\.draft-[0-9a-f]{8}\.data", re.DOTALL)

# A reader opens a model's graph, and its data a moment later: some 10 ms for a small model. The old data outlives the
# old graph by this long, plus the time of one copy of the weights, which grows with the model as that moment does.
_GRACE_SECONDS = 0.1
# On Windows even a look at a file's size opens it, and so another writer can hold off a rename for a moment.
_BUSY_TRIES, _BUSY_SECONDS = 20 if sys.platform == "win32" else 0, 0.025


class Drafts(contextlib.ExitStack):
    """One writer's drafts in `folder`. Those that it has not published are removed at the end of the block."""

    def __init__(self, folder: Path, spare: Collection[Path] = ()) -> None:
        """`spare` names files that are in use, whatever they are called."""
        super().__init__()
        self._folder, self._spare = folder, spare
        self._open: dict[Path, tuple[BinaryIO, BinaryIO]] = {}
        """Each draft's file and claim."""

    @contextlib.contextmanager
    def write(self, target: Path | None = None, *, weights_of: Path | None = None) -> Iterator[BinaryIO]:
        """A new draft, with the permissions of `target`. Weights get a name that their model can refer to."""
        if weights_of is None:
            path = self._hidden()
        else:
            path = self._folder / f"{weights_of.name}.draft-{secrets.token_hex(4)}.data"
            self.callback(_discard, path)
        with _locks.exclusive(self._folder):
            self._sweep()
            file = self._create(path, target)
        yield file
        _flush(file)

    def open(self) -> BinaryIO:
        """A new draft that is never published, and so need not reach the disk."""
        with _locks.exclusive(self._folder):
            self._sweep()
            return self._create(self._hidden(), None)

    def finish(self) -> None:
        """Ends the writing of every draft. On Windows, onnxruntime cannot read a file that is open for that."""
        for file, _ in self._open.values():
            file.close()

    def publish(self, target: Path, content: bytes, check: Callable[[], None]) -> None:
        """Replaces one file, unless `check` raises. No other writer comes between the two."""
        with self.write(target) as file:
            file.write(content)
        with _locks.exclusive(self._folder):
            check()
            self._move(Path(file.name), target)
            self._sweep()

    def publish_pair(self, model: Path, graph: Callable[[str], bytes], weights: Path, data: Path) -> None:
        """Puts the draft `weights` at `data`, and `graph(data.name)` at `model`. That call is the last."""
        with _locks.exclusive(self._folder):
            same = data.is_file() and filecmp.cmp(weights, data, shallow=False)
            bridge = self._holding(graph(weights.name), model) if os.path.lexists(model) and not same else None
            final = self._holding(graph(data.name), model)
            if same:
                self._move(weights, data)
                self._move(final, model)
            else:
                self._replace_both(model, final, data, weights, bridge)
            self._sweep()

    def _replace_both(self, model: Path, final: Path, data: Path, weights: Path, bridge: Path | None) -> None:
        """Each rename leaves a whole model, and a failure undoes them all.

        Two files cannot be replaced at once. So an earlier model first gives way to `bridge`, the new graph on the
        weights' own name. No model then uses `data`, until `final` is in place.
        """
        old_model, old_data = self._hidden(), self._hidden()
        try:
            if bridge is not None:
                shutil.copy2(model, old_model, follow_symlinks=False)
                self._move(bridge, model)
                with open(weights, "rb") as original:  # A hard link would be quicker, but onnx.load refuses one.
                    shutil.copyfileobj(original, copy := self._create(self._hidden(), data))
                _flush(copy)
                weights = Path(copy.name)
                time.sleep(_GRACE_SECONDS)
            if os.path.lexists(data):
                self._move(data, old_data)
            self._move(weights, data)
            self._move(final, model)
        finally:
            # An interrupt can come between any two lines, so the files themselves say how far this got.
            if final.exists():
                if os.path.lexists(old_data):
                    self._move(old_data, data)
                elif not weights.exists():
                    data.unlink()
                if bridge is not None and not bridge.exists():
                    self._move(old_model, model)

    def _hidden(self) -> Path:
        path = self._folder / f".ortnorm-{secrets.token_hex(8)}.tmp"
        self.callback(_discard, path)
        return path

    def _create(self, path: Path, target: Path | None) -> BinaryIO:
        file = self.enter_context(open(path, "xb"))  # noqa: SIM115
        self._open[path] = file, self.enter_context(_locks.claim(file))
        if target is not None and target.exists():
            shutil.copymode(target, path)
        return file

    def _holding(self, content: bytes, target: Path) -> Path:
        file = self._create(self._hidden(), target)
        file.write(content)
        _flush(file)
        return Path(file.name)

    def _move(self, source: Path, target: Path) -> None:
        for file in self._open.pop(source, ()):  # Windows renames no open file.
            file.close()
        for _ in range(_BUSY_TRIES):
            with contextlib.suppress(PermissionError):
                return os.replace(source, target)
            time.sleep(_BUSY_SECONDS)
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if sys.platform == "win32":
                error.strerror = f"{error.strerror}; Windows replaces no file that a program or a session has open"
            raise

    def _sweep(self) -> None:
        for name in filter(_DRAFT.fullmatch, os.listdir(self._folder)):
            path = self._folder / name
            if path not in self._spare and path.is_file() and not _locks.is_claimed(path):
                _discard(path)


def _discard(draft: Path) -> None:
    """Removes a draft, unless it is the weights of a model whose writer stopped at the bridge."""
    owner = match["model"] if (match := _DRAFT.fullmatch(draft.name)) else None
    with contextlib.suppress(OSError):
        model = draft.with_name(owner) if owner and draft.exists() else None
        if model is None or not model.is_file() or os.fsencode(draft.name) not in model.read_bytes():
            draft.unlink()


def _flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
