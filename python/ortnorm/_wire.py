"""Protobuf's wire format, for looking into a serialized model without parsing it, or importing onnx.

A message is a run of fields. A nested message, a string or a block of bytes starts with its length.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from ortnorm._errors import ModelError

__all__ = ["Field", "encode", "fields", "is_ort_format", "opened", "read"]

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MAX_VARINT = 10


class Field(NamedTuple):
    number: int
    start: int
    content: int
    """Where its content starts, after the key and the length. A number has none."""
    end: int


def opened(model: str | bytes) -> BinaryIO:
    """A model's path or its bytes, as a file."""
    return open(model, "rb") if isinstance(model, str) else io.BytesIO(model)


def read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def is_ort_format(model: str | bytes) -> bool:
    try:
        with opened(model) as file:
            return read(file, 4, 8) == b"ORTM"
    except (OSError, ValueError):
        return False


def fields(file: BinaryIO, start: int, end: int) -> Iterator[Field]:
    """Those of the message that lies from `start` to `end`."""
    while start < end:
        window = read(file, start, start + 2 * _MAX_VARINT)
        key, used = _parse_varint(window, 0)
        wire_type, length = key & 7, 0
        if wire_type == _DELIMITED:
            length, used = _parse_varint(window, used)
        elif wire_type == _VARINT:
            _, used = _parse_varint(window, used)
        elif wire_type in _FIXED_SIZES:
            used += _FIXED_SIZES[wire_type]
        else:
            raise ModelError(f"has a field of wire type {wire_type}")
        if (stop := start + used + length) > end:
            raise ModelError("has a field that is longer than its message")
        yield Field(key >> 3, start, start + used, stop)
        start = stop


def encode(number: int, value: int | str | bytes) -> bytes:
    """One field."""
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | _DELIMITED) + _varint(len(content)) + content


def _parse_varint(window: bytes, start: int) -> tuple[int, int]:
    """The number at `start`, and where it ends: seven bits a byte, low ones first, the top bit set but in the last."""
    value = 0
    for index, byte in enumerate(window[start : start + _MAX_VARINT]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise ModelError("has a number that does not end")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
