"""Takes the large tensors out of a serialized model without parsing it, so that they never enter memory whole.

Only a field that is long enough to hold a large tensor is opened; all others are copied as they are.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import BinaryIO

import onnx

from ortnorm import _wire
from ortnorm._files import _external
from ortnorm._graph import MAX_NESTING
from ortnorm._wire import Field

Store = Callable[[BinaryIO, int], _external.Span]
"""Copies so many bytes from where a file stands, and says where they went."""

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


def skim(file: BinaryIO, store: Store) -> bytes:
    """The model in `file`, with each large tensor handed to `store` and replaced by a reference to where it went."""
    return _Skimmer(file, store).message(onnx.ModelProto, 0, file.seek(0, os.SEEK_END), depth=0)


class _Skimmer:
    def __init__(self, file: BinaryIO, store: Store) -> None:
        self._file, self._store = file, store

    def message(self, kind: type, start: int, end: int, depth: int) -> bytes:
        fields = self._long_fields(start, end)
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
                parts += [self._read(copied_to, field.start), _wire.encode(field.number, content)]
                copied_to = field.end
        return b"".join([*parts, self._read(copied_to, end)])

    def _tensor(self, start: int, end: int, fields: list[Field]) -> bytes:
        tensor = onnx.TensorProto.FromString(self._without(fields, start, end))
        # Packed floats are the same bytes as raw ones.
        plain = ([_RAW], [_FLOATS]) if tensor.data_type == onnx.TensorProto.FLOAT else ([_RAW],)
        has_other_data = tensor.HasField("raw_data") or tensor.float_data or tensor.data_location
        if [field.number for field in fields] not in plain or has_other_data:
            return self._read(start, end)
        self._file.seek(fields[0].content)
        _external.point_to(tensor, self._store(self._file, fields[0].end - fields[0].content))
        return bytes(tensor.SerializeToString())

    def _without(self, fields: list[Field], start: int, end: int) -> bytes:
        starts, ends = [start, *(field.end for field in fields)], [*(field.start for field in fields), end]
        return b"".join(map(self._read, starts, ends))

    def _long_fields(self, start: int, end: int) -> list[Field]:
        return [f for f in _wire.fields(self._file, start, end) if f.end - f.content > _external.INLINE_EACH]

    def _read(self, start: int, end: int) -> bytes:
        return _wire.read(self._file, start, end)
