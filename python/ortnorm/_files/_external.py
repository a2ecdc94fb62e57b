"""Weights kept outside the model file. They are checked and copied in ranges, never read whole."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import onnx

from ortnorm._errors import ModelError
from ortnorm._files import _protos

LFS_POINTER = b"version https://git-lfs"

# The rewriter reads small tensors (scales, axes, shapes). Left outside, each would hold a file descriptor and a map.
INLINE_EACH = 1 << 16
_INLINE_IN_ALL = 1 << 25
_CHUNK = 1 << 20  # Small enough to stay in the cache between its read and its write.
_DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data", "external_data")


class Span(NamedTuple):
    location: str
    offset: int
    length: int


def span(tensor: onnx.TensorProto) -> Span:
    """Where an external tensor says that its data is."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    what, need = f"tensor {tensor.name!r}", _protos.byte_size(tensor)
    location = entries.get("location")
    if not location or not isinstance(location, str) or "\0" in location:
        raise ModelError(f"{what} has its data at {location!r}, which is no file name")
    if tensor.data_type == onnx.TensorProto.STRING:
        raise ModelError(f"{what} holds strings, which cannot be external data")
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
    except ValueError:
        raise ModelError(f"{what} has an offset or a length that is no number: {entries}") from None
    if offset < 0 or length not in (0, need):
        raise ModelError(f"{what} needs {need} bytes, but its external data is {length} bytes at offset {offset}")
    return Span(location, offset, need)


def point_to(tensor: onnx.TensorProto, where: Span) -> None:
    for field in _DATA_FIELDS:
        tensor.ClearField(field)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in where._asdict().items():
        tensor.external_data.add(key=key, value=str(value))


def read_in(tensor: onnx.TensorProto, folder: Path) -> None:
    where = span(tensor)
    with open(folder / where.location, "rb") as file:
        file.seek(where.offset)
        tensor.raw_data = _read(file, where.length)
    for field in ("data_location", "external_data"):
        tensor.ClearField(field)


def copy(where: Span, folder: Path, target: BinaryIO) -> None:
    with open(folder / where.location, "rb") as file:
        file.seek(where.offset)
        copy_from(file, where.length, target)


def copy_from(origin: BinaryIO, length: int, target: BinaryIO) -> None:
    for start in range(0, length, _CHUNK):
        target.write(_read(origin, min(_CHUNK, length - start)))


def _read(file: BinaryIO, length: int) -> bytes:
    if len(data := file.read(length)) != length:
        raise ModelError(f"external data {file.name!r} shrank while it was being read")
    return data


Version = tuple[int, int, int] | None


def version(path: Path) -> Version:
    """What changes when a file is replaced or rewritten. None if there is no such file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class Data(NamedTuple):
    """A model's external data."""

    folder: Path
    """What the tensors' locations are relative to."""
    files: frozenset[Path]
    """Each file, both as the model names it and with links followed."""
    versions: dict[Path, Version]
    """Each real file, as it was when the model was read."""


def resolve(
    tensors: Sequence[onnx.TensorProto], folder_of: Callable[[onnx.TensorProto], Path], also_allowed: Path | None
) -> Data:
    """Checks each tensor's data, reads the small ones in, and points the rest at the real files under one folder.

    Data lies under the model's folder, links followed. Hugging Face's cache links a model and its data into one
    folder of blobs, so the folder that the model file really lies in is `also_allowed`.
    """
    files: dict[tuple[Path, str], tuple[Path, Path, int]] = {}
    found = []
    for tensor in tensors:
        where = span(tensor)
        key = (folder_of(tensor), where.location)
        if key not in files:
            files[key] = _find(*key, also_allowed)
        _, real, size = files[key]
        if where.offset + where.length > size:
            with open(real, "rb") as file:
                if file.read(len(LFS_POINTER)) == LFS_POINTER:
                    raise ModelError(f"external data {where.location!r} is a Git LFS pointer; run `git lfs pull`")
            raise ModelError(
                f"external data {where.location!r} is truncated: it has {size} bytes, "
                f"and tensor {tensor.name!r} ends at {where.offset + where.length}"
            )
        found.append((tensor, real, where))

    common = Path(os.path.commonpath([root for root, _, _ in files.values()]))
    versions = {real: version(real) for _, real, _ in files.values()}
    budget = _INLINE_IN_ALL
    for tensor, real, where in sorted(found, key=lambda entry: entry[2].length):
        point_to(tensor, where._replace(location=real.relative_to(common).as_posix()))
        if where.length <= min(INLINE_EACH, budget):
            budget -= where.length
            read_in(tensor, common)
    named = (entry_of(folder / location) for folder, location in files)
    return Data(common, frozenset({*named, *versions}), versions)


def entry_of(path: Path) -> Path:
    """The directory entry that `path` names: links are followed in its folder, but not in its last part."""
    return Path(os.path.realpath(path.parent), path.name)


def _find(folder: Path, location: str, also_allowed: Path | None) -> tuple[Path, Path, int]:
    """The allowed folder that holds a data file, the file's real path, and its size."""
    what = f"external data {location!r}"
    real = Path(os.path.realpath(folder / location))
    roots = [Path(os.path.realpath(root)) for root in (folder, also_allowed) if root is not None]
    root = next((root for root in roots if real.is_relative_to(root)), None)
    if root is None or os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir:
        raise ModelError(f"{what} is outside the model's folder; ONNX asks for a relative path inside it")
    if not real.is_file():
        raise ModelError(f"{what} is missing from {str(folder)!r}")
    if not os.access(real, os.R_OK):
        raise ModelError(f"{what} may not be read")
    return root, real, real.stat().st_size
