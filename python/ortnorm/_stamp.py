"""The entry in a model's metadata that says which ortnorm optimized it, and how.

With it a session knows that there is nothing left to rewrite, before it imports the rewriter. Other tools keep a
model's metadata as they change its graph, so the entry counts only while a checksum of the nodes matches.
That is part of the key, since `onnx.compose` refuses to merge models that differ in a key's value.
"""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from ortnorm import _wire

if TYPE_CHECKING:
    import onnx

    from ortnorm._choices import Settings
    from ortnorm._report import Report, ReportedPrecision

__all__ = ["KEY", "Stamp", "initializer_names", "read", "seal", "take"]

KEY = "ortnorm.optimized"

# Field numbers, from onnx.proto.
_GRAPH, _METADATA = 7, 14  # of a model
_NODE, _INITIALIZER = 1, 5  # of a graph
_NAME = 8  # of a tensor
_KEY, _VALUE = 1, 2  # of an entry
_HEAD = 4096  # Bytes of a node that are summed. One that is longer holds weights.
_DAMAGED = (ValueError, LookupError, TypeError)


class Stamp(NamedTuple):
    version: str
    convolutions: bool
    for_gpu: bool
    matmuls: bool = False
    """A file that was written before there was a choice lacks the field, as it does those below."""
    precision: ReportedPrecision = "full"
    fast_nodes: int = 0

    @classmethod
    def of(cls, version: str, settings: Settings, report: Report) -> Stamp:
        return cls(
            version, settings.convolutions, settings.for_gpu, settings.matmuls, report.precision, report.fast_nodes
        )

    def matches(self, version: str, settings: Settings) -> bool:
        """Whether that rewrite is the one that was made. An open precision takes the file's."""
        made = (self.version, self.convolutions, self.matmuls, self.for_gpu)
        asked = (version, settings.convolutions, settings.matmuls, settings.for_gpu)
        return made == asked and settings.precision in (None, self.precision)

    def entry(self) -> str:
        return json.dumps(self._asdict())


def seal(model: onnx.ModelProto) -> None:
    """Gives the stamp, if there is one, the checksum of the model as it is about to be serialized."""
    for entry in model.metadata_props:
        if entry.key == KEY:
            entry.key = _key_of(model)


def take(model: onnx.ModelProto) -> Stamp | None:
    """Removes the entries, and gives the stamp of one that still holds."""
    found = None
    for index in reversed([index for index, entry in enumerate(model.metadata_props) if entry.key.startswith(KEY)]):
        with contextlib.suppress(*_DAMAGED):
            if model.metadata_props[index].key == _key_of(model):
                found = _parse(model.metadata_props[index].value)
        del model.metadata_props[index]
    return found


def read(model: str | bytes) -> Stamp | None:
    """None for a model that has no stamp, has changed since, or cannot be read."""
    try:
        with _wire.opened(model) as file:
            for entry in _top_level(file, _METADATA):
                texts = {part.number: _content(file, part) for part in _wire.fields(file, entry.content, entry.end)}
                if texts.get(_KEY, b"").startswith(KEY.encode()):
                    heads = (_content(file, node, _HEAD) for node in _of_graph(file, _NODE))
                    return _parse(texts[_VALUE]) if texts[_KEY].decode() == _key(heads) else None
    except (OSError, *_DAMAGED):
        pass
    return None


def initializer_names(model: str | bytes) -> list[str]:
    """Those of the main graph."""
    with _wire.opened(model) as file:
        parts = (part for t in _of_graph(file, _INITIALIZER) for part in _wire.fields(file, t.content, t.end))
        return [_content(file, part).decode() for part in parts if part.number == _NAME]


def _parse(entry: str | bytes) -> Stamp:
    values = json.loads(entry)
    return Stamp(**{name: values[name] for name in Stamp._fields if name in values})


def _key(heads: Iterable[bytes]) -> str:
    return f"{KEY}.{zlib.crc32(b''.join(heads)):08x}"


def _key_of(model: onnx.ModelProto) -> str:
    return _key(node.SerializeToString()[:_HEAD] for node in model.graph.node)


def _top_level(file: BinaryIO, number: int) -> Iterator[_wire.Field]:
    return (field for field in _wire.fields(file, 0, file.seek(0, os.SEEK_END)) if field.number == number)


def _of_graph(file: BinaryIO, number: int) -> Iterator[_wire.Field]:
    for graph in _top_level(file, _GRAPH):
        yield from (field for field in _wire.fields(file, graph.content, graph.end) if field.number == number)


def _content(file: BinaryIO, field: _wire.Field, most: int | None = None) -> bytes:
    return _wire.read(file, field.content, field.end if most is None else min(field.end, field.content + most))
