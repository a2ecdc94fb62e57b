"""Carrying a model through a rewrite and into onnxruntime, with its large weights in files all the way.

onnxruntime maps external data into memory. So weights that were inside the model's file go to a private copy: a
reference into that file would let whoever overwrites it change a live session. Weights that were external stay where
they are, as in any session. A mapping outlives its file, so nothing is kept once the session has started, except on
Windows.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import os
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from ortnorm import _wire
from ortnorm._errors import ModelError, about
from ortnorm._files import _external, _protos, _save, _skim
from ortnorm._files._drafts import Drafts
from ortnorm._files._load import MAX_FILE, IsSupplied, Loaded, Source, load
from ortnorm._files._temporary import private_folder

_ALIGNMENT = 4096  # A page. A kernel that has packed a weight can then have all of it unmapped.


class Stage(contextlib.ExitStack):
    """The files of one session's model. They last for the block.

    Args:
        data_folder: Where the session's options say that external data is. onnxruntime then looks nowhere else.
        is_saved: Whether onnxruntime is to save the model. Its file would keep references to ours.
    """

    def __init__(self, data_folder: Path | None = None, *, is_saved: bool = False) -> None:
        super().__init__()
        self._data_folder, self._is_saved = data_folder, is_saved
        self._may_add_data = data_folder is None and not is_saved
        self._drafts: list[Drafts] = []

    @functools.cached_property
    def folder(self) -> Path:
        return self.enter_context(private_folder())

    def load(self, source: Source, is_supplied: IsSupplied = lambda *_: False) -> Loaded:
        """As `load`, but the large weights inside a file or bytes become external tensors."""
        if self._may_add_data and isinstance(source, str | bytes):
            # The ordinary load names a fault better, needs no room on disk, and knows of the model's own data files.
            with contextlib.suppress(OSError, ValueError, DecodeError):
                if loaded := self._load_skimmed(source):
                    return loaded
        loaded = load(source, data_folder=self._data_folder, is_supplied=is_supplied)
        if loaded.supplied and loaded.data is None:  # With files in memory, onnxruntime reads none from the disk.
            self._may_add_data = False
        return loaded

    def _load_skimmed(self, source: str | bytes) -> Loaded | None:
        """None if the model has no large weight inside it."""
        with (
            _wire.opened(source) as file,
            contextlib.ExitStack() as undo,
        ):
            if file.seek(0, os.SEEK_END) > MAX_FILE:
                return None

            @functools.cache
            def weights() -> _Weights:
                undo.callback(_discard, drafts := self._drafts_in(self.folder))
                return _Weights(drafts)

            content = _skim.skim(file, lambda origin, length: weights().add(origin, length))
            if not weights.cache_info().currsize:
                return None
            loaded = load(content, data_folder=self.folder)
            undo.pop_all()
        return dataclasses.replace(loaded, label=source) if isinstance(source, str) else loaded

    def hand_over(self, source: Loaded) -> str | bytes:
        """The model as onnxruntime takes it. This spends `source.model`, whose weights are dropped."""
        proto = source.to_proto()
        for value in source.model.graph.initializers.values():
            value.const_value = None  # The graph has cycles, so it would keep them until the next collection.
        with about(source.label):
            model = self._hand_over(proto, source)
        for drafts in self._drafts:
            with contextlib.suppress(OSError):  # Those that filled the disk are not part of the model.
                drafts.finish()
        return model

    def _hand_over(self, proto: onnx.ModelProto, source: Loaded) -> str | bytes:
        external = source.in_files(proto)
        home = source.data.folder if source.data is not None and external else None
        if not self._may_add_data:
            if home is not None and self._data_folder and home == self._data_folder.resolve() and not self._is_saved:
                return bytes(proto.SerializeToString())
            if _save.fits_in_one_file(proto, source.supplied):
                _save.read_weights(proto, source)
                return bytes(proto.SerializeToString())
            if home is None:
                raise ModelError("is too large to load with optimized_model_filepath or a folder of external data set")
            return self._write(proto, self._drafts_in(home, source.files), [])

        large = [tensor for tensor in _protos.constants(proto) if _is_large_and_inside(tensor)]
        if home is None:
            try:
                return self._write(proto, self._drafts_in(self.folder), large) if large else proto.SerializeToString()
            except OSError:
                if not _save.fits_in_one_file(proto):
                    with _about_the_temporary_folder():
                        raise
                return bytes(proto.SerializeToString())
        # onnxruntime looks for data only beside the model's file. Where we may not write, the data comes to the file.
        with contextlib.suppress(OSError):
            return self._write(proto, self._drafts_in(home, source.files), large)
        with _about_the_temporary_folder():
            return self._write_with_data(proto, home, external, large)

    def _write_with_data(
        self, proto: onnx.ModelProto, home: Path, external: list[onnx.TensorProto], large: list[onnx.TensorProto]
    ) -> str:
        weights = _Weights(self._drafts_in(self.folder))
        copies = functools.cache(lambda where: weights.add_from(home, where))  # Tensors may share their bytes.
        for tensor in external:
            _external.point_to(tensor, copies(_external.span(tensor)))
        return self._write(proto, self._drafts_in(self.folder), [t for t in large if not _protos.is_external(t)])

    def _write(self, proto: onnx.ModelProto, drafts: Drafts, outside: list[onnx.TensorProto]) -> str:
        file = drafts.open()
        if outside:
            weights = _Weights(drafts)
            spans = [weights.add(io.BytesIO(_protos.raw_bytes(t)), _protos.byte_size(t)) for t in outside]
            for tensor, where in zip(outside, spans, strict=True):  # Only now, so that a full disk changes none.
                _external.point_to(tensor, where)
        file.write(proto.SerializeToString())
        file.flush()
        return file.name

    def _drafts_in(self, folder: Path, spare: Collection[Path] = ()) -> Drafts:
        self.callback(_discard, drafts := Drafts(folder, spare))
        self._drafts.append(drafts)
        return drafts


def _about_the_temporary_folder() -> contextlib.AbstractContextManager[None]:
    folder = tempfile.tempdir or os.environ.get("TMPDIR")  # The first is unset if none could be written to.
    return about(f"its weights cannot be copied to the temporary folder{f' {folder!r}' if folder else ''}")


def _discard(drafts: Drafts) -> None:
    with contextlib.suppress(OSError):  # On a full disk, closing a file fails once more to write its buffer.
        drafts.close()


def _is_large_and_inside(tensor: onnx.TensorProto) -> bool:
    is_numeric = tensor.data_type != onnx.TensorProto.STRING
    return is_numeric and not _protos.is_external(tensor) and _protos.byte_size(tensor) > _external.INLINE_EACH


class _Weights:
    """A data file that is being written."""

    def __init__(self, drafts: Drafts) -> None:
        self.file = drafts.open()

    def add(self, origin: BinaryIO, length: int) -> _external.Span:
        offset = self.file.seek(-self.file.tell() % _ALIGNMENT, os.SEEK_CUR)
        _external.copy_from(origin, length, self.file)
        self.file.flush()
        return _external.Span(os.path.basename(self.file.name), offset, length)

    def add_from(self, folder: Path, where: _external.Span) -> _external.Span:
        with open(folder / where.location, "rb") as origin:
            origin.seek(where.offset)
            return self.add(origin, where.length)
