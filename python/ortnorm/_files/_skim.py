"""Takes the large tensors out of a serialized model without parsing it, so that they never enter memory whole.

In protobuf's wire format a message is a run of fields, and a nested message or a block of bytes starts with its length.
Only a field that is long enough to hold a large tensor is opened; all others are copied as they are.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import onnx

from ortnorm._errors import ModelError
from ortnorm._files import _external
from ortnorm._graph import MAX_NESTING

Store = Callable[[BinaryIO, int], _external.Span]
"""Copies so many bytes from where a file stands, and says where they went."""

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MAX_VARINT = 10
_MAX_DEPTH = 3 * (MAX_NESTING + 2)  # A subgraph is a graph, a node and an attribute further in.

# The fields that lead to a tensor which onnxruntime treats as an initializer, and the type of each.
_ROUTES: dict[type, dict[int, type]] = {
    onnx.ModelProto: {onnx.ModelProto.GRAPH_FIELD_NUMBER: onnx.GraphProto},
    onnx.GraphProto: {
        onnx.GraphProto.NODE_FIELD_NUMBER: onnx.NodeProto,
        onnx.GraphProto.INITIALIZER_FIELD_NUMBER: onnx.TensorProto,
    },
    onnx.NodeProto: {onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER: onnx.AttributeProto},
    onnx.AttributeProto: {
        onnx.AttributeProto.T_FIELD_NUMBER: onnx.TensorProto,
        onnx.AttributeProto.G_FIELD_NUMBER: onnx.GraphProto,
    },
}
_RAW, _FLOATS = onnx.TensorProto.RAW_DATA_FIELD_NUMBER, onnx.TensorProto.FLOAT_DATA_FIELD_NUMBER
_OPS = frozenset({"Constant", "If", "Loop", "Scan"})  # onnxruntime need not find the external attributes of others.


class _Field(NamedTuple):
    number: int
    start: int
    content: int
    """Where its content starts, after the key and the length."""
    end: int


def skim(file: BinaryIO, store: Store) -> bytes:
    """The model in `file`, with each large tensor handed to `store` and replaced by a reference to where it went."""
    return _Skimmer(file, store).message(onnx.ModelProto, 0, file.seek(0, os.SEEK_END), depth=0)


class _Skimmer:
    def __init__(self, file: BinaryIO, store: Store) -> None:
        self._file, self._store = file, store

    def message(self, kind: type, start: int, end: int, depth: int) -> bytes:
        fields = list(self._long_fields(start, end))
        if kind is onnx.TensorProto:
            return self._tensor(start, end, fields)
        if depth > _MAX_DEPTH or (
            kind is onnx.NodeProto and onnx.NodeProto.FromString(self._without(fields, start, end)).op_type not in _OPS
        ):
            return self._read(start, end)
        parts, copied_to = [], start
        for field in fields:
            if inner := _ROUTES[kind].get(field.number):
                content = self.message(inner, field.content, field.end, depth + 1)
                head = _varint(field.number << 3 | _DELIMITED) + _varint(len(content))
                parts += [self._read(copied_to, field.start), head, content]
                copied_to = field.end
        return b"".join([*parts, self._read(copied_to, end)])

    def _tensor(self, start: int, end: int, fields: list[_Field]) -> bytes:
        tensor = onnx.TensorProto.FromString(self._without(fields, start, end))
        # Packed floats are the same bytes as raw ones.
        plain = ([_RAW], [_FLOATS]) if tensor.data_type == onnx.TensorProto.FLOAT else ([_RAW],)
        has_other_data = tensor.HasField("raw_data") or tensor.float_data or tensor.data_location
        if [field.number for field in fields] not in plain or has_other_data:
            return self._read(start, end)
        self._file.seek(fields[0].content)
        _external.point_to(tensor, self._store(self._file, fields[0].end - fields[0].content))
        return bytes(tensor.SerializeToString())

    def _without(self, fields: list[_Field], start: int, end: int) -> bytes:
        starts, ends = [start, *(field.end for field in fields)], [*(field.start for field in fields), end]
        return b"".join(map(self._read, starts, ends))

    def _long_fields(self, start: int, end: int) -> Iterator[_Field]:
        while start < end:
            window = self._read(start, start + 2 * _MAX_VARINT)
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
            if length > _external.INLINE_EACH:
                yield _Field(key >> 3, start, start + used, stop)
            start = stop

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)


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
