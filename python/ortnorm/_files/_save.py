"""Writing a model and its data, so that a failure leaves every file that was there as it was."""

from __future__ import annotations

import contextlib
import itertools
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import onnx

from ortnorm._errors import ModelError, about
from ortnorm._files import _external, _protos
from ortnorm._files._load import Loaded

MAX_INLINE = 2**31 - 2**27  # Protobuf's limit, less room for the graph.
_MIN_EXTERNAL = 1024  # Shape inference cannot read a tensor that is outside the file, so small ones stay in.
_MAPPED = 1 << 20  # A tensor this large starts on a boundary from which every system can map it.


def fits_in_one_file(proto: onnx.ModelProto) -> bool:
    return sum(map(_protos.byte_size, _protos.tensors(proto))) < MAX_INLINE


def read_weights(proto: onnx.ModelProto, source: Loaded) -> None:
    """Moves the external data of `source` into `proto`."""
    if source.data is not None:
        with about(source.label):
            for tensor in filter(_protos.is_external, _protos.tensors(proto)):
                _external.read_in(tensor, source.data.folder)


def save(
    proto: onnx.ModelProto, output: Path, source: Loaded, progress: Callable[[int, int], None] | None = None
) -> None:
    """Writes `proto`, which came from `source`, and leaves it pointing at the data that the file points at.

    The weights go to OUTPUT.data if the source had external data, or if they pass protobuf's limit. A model that
    replaces its own file keeps the data files that it has.
    """
    with about(output), _Drafts() as drafts:
        output = _prepare(output, source)
        in_place = source.path is not None and output == _external.entry_of(source.path)
        keeps_data = in_place and source.data is not None and source.data.folder == output.parent
        if not keeps_data and (source.data is not None or not fits_in_one_file(proto)):
            tensors = [tensor for tensor in _protos.tensors(proto) if _goes_outside(tensor)]
            if tensors:
                data_path = _data_path(output, source)
                with drafts.open(data_path) as file:
                    _write_data(tensors, source, file, data_path.name, progress)
        with drafts.open(output) as file:
            file.write(proto.SerializeToString())
        drafts.commit()


def save_text(text: str, output: Path, source: Loaded) -> None:
    with about(output), _Drafts() as drafts:
        output = _prepare(output, source)
        if source.path is not None and output in (_external.entry_of(source.path), source.path.resolve()):
            raise ModelError("is the input, and text would take the model's place; choose another output")
        with drafts.open(output) as file:
            file.write(text.encode())
        drafts.commit()


def _prepare(output: Path, source: Loaded) -> Path:
    if "\0" in str(output):
        raise ModelError("a path cannot hold a null character")
    if output.exists() and not output.is_file():
        raise ModelError("is a folder or a device; the output is a file")
    output.parent.mkdir(parents=True, exist_ok=True)
    output = _external.entry_of(output)
    if source.data is not None and output in source.data.files:
        raise ModelError("holds the input's weights; choose another output")
    return output


def _data_path(output: Path, source: Loaded) -> Path:
    """OUTPUT.data, or OUTPUT.1.data and so on while the input needs that name."""
    taken = set() if source.data is None else set(source.data.files)
    if source.path is not None:
        taken |= {_external.entry_of(source.path), source.path.resolve()}
    names = (f"{output.name}.{number}.data" if number else f"{output.name}.data" for number in itertools.count())
    return next(path for name in names if (path := output.with_name(name)) not in taken and not path.is_dir())


def _goes_outside(tensor: onnx.TensorProto) -> bool:
    if _protos.is_external(tensor):
        return True
    return tensor.data_type != onnx.TensorProto.STRING and _protos.byte_size(tensor) >= _MIN_EXTERNAL


def _write_data(
    tensors: list[onnx.TensorProto],
    source: Loaded,
    file: BinaryIO,
    location: str,
    progress: Callable[[int, int], None] | None,
) -> None:
    copied: dict[_external.Span, _external.Span] = {}  # Tensors that share their bytes go on sharing them.
    done, total = 0, sum(map(_protos.byte_size, tensors))
    for tensor in tensors:
        length = _protos.byte_size(tensor)
        old = _external.span(tensor) if _protos.is_external(tensor) else None
        if old in copied:
            new = copied[old]
        else:
            file.write(bytes(-file.tell() % (1 << 16 if length >= _MAPPED else 64)))
            new = _external.Span(location, file.tell(), length)
            if old is None:
                file.write(_take_bytes(tensor))
            else:
                assert source.data is not None
                _external.copy(old, source.data.folder, file)
                copied[old] = new
        _external.point_to(tensor, new)
        done += length
        if progress is not None:
            progress(done, total)


def _take_bytes(tensor: onnx.TensorProto) -> bytes:
    if tensor.HasField("raw_data"):
        return bytes(tensor.raw_data)
    content = bytes(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data)
    tensor.ClearField(onnx.helper.tensor_dtype_to_field(tensor.data_type))
    return content


class _Drafts(contextlib.AbstractContextManager["_Drafts"]):
    """Files written under hidden names, which `commit` puts in place in the order they were opened."""

    def __init__(self) -> None:
        self._drafts: dict[Path, Path] = {}

    def __exit__(self, *_: object) -> None:
        for draft in self._drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()

    @contextlib.contextmanager
    def open(self, target: Path) -> Iterator[BinaryIO]:
        draft = self._drafts[target] = hidden_in(target.parent)
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())

    def commit(self) -> None:
        *data, model = self._drafts
        # Two files cannot be replaced at once. The old model steps aside before the old data does, so that no
        # moment pairs a model with another's weights.
        old = [model, *data] if any(map(os.path.lexists, data)) else []
        aside = {path: hidden_in(path.parent) for path in old if os.path.lexists(path)}
        moves = [*aside.items(), *((self._drafts[path], path) for path in data)]
        try:
            for origin, target in (*moves, (self._drafts[model], model)):
                os.replace(origin, target)
        finally:
            # An interrupt can come between any two lines, so the files themselves say how far this got.
            if self._drafts[model].exists():
                for origin, target in reversed(moves):
                    if os.path.lexists(target) and not os.path.lexists(origin):
                        os.replace(target, origin)
            else:
                for path in aside.values():
                    path.unlink()


def hidden_in(folder: Path) -> Path:
    return folder / f".ortnorm-{secrets.token_hex(8)}.tmp"
