"""Handing a model in memory to onnxruntime, which takes only bytes or a path."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx

from ortnorm._errors import about
from ortnorm._files import _protos, _save
from ortnorm._files._drafts import Drafts
from ortnorm._files._load import Loaded


@contextlib.contextmanager
def staged(proto: onnx.ModelProto, source: Loaded, data_folder: Path | None = None) -> Iterator[str | bytes]:
    """`proto`, which came from `source`, as bytes or as a file that lasts for the block.

    `data_folder` is where onnxruntime has been told to look for external data. Otherwise it looks only beside the
    model's file, so the file goes beside the data. Where that is read-only, the data is copied to the file.
    """
    inline = [tensor for tensor in _protos.tensors(proto) if not _protos.is_external(tensor)]
    needs_data = source.data is not None and any(map(_protos.is_external, _protos.tensors(proto)))
    with contextlib.ExitStack() as cleanup:
        model: str | bytes | None = None
        if sum(map(_protos.byte_size, inline)) < _save.MAX_INLINE:
            if source.data is None or not needs_data or (data_folder and source.data.folder == data_folder.resolve()):
                model = proto.SerializeToString()
            else:
                with contextlib.suppress(OSError):
                    model = _write_beside_data(proto, cleanup.enter_context(Drafts(source.data.folder, source.files)))
        if model is None:
            scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="ortnorm-", ignore_cleanup_errors=True))
            model = os.path.join(scratch, "model.onnx")
            _save.save(proto, Path(model), source)
        del proto, inline  # onnxruntime is about to make copies of its own.
        yield model
        with about(source.label):
            source.check_data()


def _write_beside_data(proto: onnx.ModelProto, drafts: Drafts) -> str:
    with drafts.write() as file:
        file.write(proto.SerializeToString())
    return file.name
