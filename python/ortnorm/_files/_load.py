"""From a path, bytes, a ModelProto or an onnx_ir.Model to a checked model that is ours to change."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from ortnorm import _stamp
from ortnorm._errors import ModelError, about
from ortnorm._files import _check, _external, _protos, _sparse
from ortnorm._graph import CHECKED, check_limits, sort_nodes
from ortnorm._ops import DOMAIN, VERSION

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto | ir.Model
IsSupplied = Callable[[str, str], bool]
"""Takes the name and the location of an external tensor."""

_HEAD = 64
_STAMPED_VERSION = 1000  # What onnxruntime writes for each domain that its process knows and the model did not import.
MAX_FILE = 2**31 - 1
_PYTORCH = "is a PyTorch checkpoint or another {}, not an ONNX model; export it with torch.onnx.export"
_SIGNATURES = (  # Offset, bytes, cause.
    (0, _external.LFS_POINTER, "is a Git LFS pointer, not the model; run `git lfs pull`"),
    (4, b"ORTM", "is in onnxruntime's .ort format, which cannot be rewritten; use the .onnx file that it came from"),
    (0, b"PK\x03\x04", _PYTORCH.format("zip archive")),
    *((0, bytes([0x80, protocol]), _PYTORCH.format("pickle")) for protocol in range(2, 6)),
    (6, b'\0\0{"', "is a safetensors file, which holds weights but no graph; export the model to ONNX"),
    (4, b"TFL3", "is a TensorFlow Lite model, not an ONNX model"),
    (0, b"GGUF", "is a GGUF model, not an ONNX model"),
    (0, b"\x89HDF", "is an HDF5 (Keras) file, not an ONNX model"),
    (0, b"\x1f\x8b", "is a gzip archive; unpack it first"),
    *((0, tag, "is a web page, not an ONNX model; download the raw file") for tag in (b"<!DOCTYPE", b"<!doctype")),
)


@dataclass
class Loaded:
    model: ir.Model
    label: str
    """What messages call it."""
    path: Path | None
    data: _external.Data | None
    """None when the source held all its weights."""
    map_types: dict[str, onnx.TypeProto]
    """Types of the main graph's values that onnx_ir cannot hold, by name."""
    supplied: frozenset[_external.Span]
    """What the external tensors say whose data comes from a session's options. No file holds it."""
    stamp: _stamp.Stamp | None

    @staticmethod
    def is_supplied(tensor: ir.TensorProtocol | None) -> bool:
        return isinstance(tensor, ir.ExternalTensor) and tensor.base_dir == os.devnull

    def in_files(self, proto: onnx.ModelProto) -> list[onnx.TensorProto]:
        """The external tensors of this model's `proto` whose data is in `data.folder`."""
        return [t for t in _protos.tensors(proto) if _protos.is_external(t) and _external.span(t) not in self.supplied]

    @property
    def files(self) -> frozenset[Path]:
        """The model's file and its data, both as they are named and with links followed."""
        own = () if self.path is None else (_external.entry_of(self.path), self.path.resolve())
        return frozenset((*own, *(self.data.files if self.data else ())))

    def check_data(self) -> None:
        """Call this after reading weights: another writer may have put other weights under the same name."""
        for path, version in self.data.versions.items() if self.data else ():
            if _external.version(path) != version:
                raise ModelError(f"external data {str(path)!r} was replaced while it was being read; try again")

    def to_proto(self) -> onnx.ModelProto:
        """The model as it now is. External tensors stay where they are, relative to `data.folder`."""
        with about(self.label):
            try:
                proto = ir.to_proto(self.model)
            except (ir.serde.SerdeError, ValueError) as error:
                raise ModelError(f"cannot be written as ONNX: {_root_cause(error)}") from error
        for info in (*proto.graph.input, *proto.graph.output):
            if info.name in self.map_types:
                info.type.CopyFrom(self.map_types[info.name])
        return proto


def load(source: Source, *, data_folder: Path | None = None, is_supplied: IsSupplied = lambda *_: False) -> Loaded:
    """A copy of `source`. External data is looked for in `data_folder`, or else beside the model's file.

    A tensor that `is_supplied` is left as it is, and cannot be read.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    label = "model" if path is None else str(path)
    with about(label):
        version = None if path is None else _external.version(path)
        proto = _to_proto(source)
        stamp = _stamp.take(proto)  # A model is loaded to be changed.
        _sparse.densify(proto)
        in_order = _check.check_model(proto)
        for owner in (proto, *proto.functions):
            for opset in owner.opset_import:
                if opset.domain == "ai.onnx":  # onnx_ir drops this spelling from nodes, but not from imports.
                    opset.domain = ""
                if (opset.domain, opset.version) == (DOMAIN, _STAMPED_VERSION):
                    opset.version = VERSION

        data = None
        spans = [(tensor, _external.span(tensor)) for tensor in _protos.tensors(proto) if _protos.is_external(tensor)]
        supplied = frozenset(where for tensor, where in spans if is_supplied(tensor.name, where.location))
        if external := [tensor for tensor, where in spans if where not in supplied]:
            real_folder = None if path is None else Path(os.path.realpath(path)).parent
            folder = data_folder if data_folder is not None or path is None else path.parent
            data = _external.resolve(external, _folder_finder(source, folder), real_folder)
            if path is not None and path.is_file() and _external.version(path) != version:
                # The data may be that of the graph's successor.
                return load(source, data_folder=data_folder, is_supplied=is_supplied)
        map_types = _take_map_types(proto)
        model = to_ir(proto, None if data is None else data.folder)
        for held in _external_tensors(model) if supplied else ():
            if (os.fspath(held.location), held.offset or 0, held.nbytes) in supplied:
                held.base_dir = os.devnull
        if not in_order:
            sort_nodes(model)
        check_limits(model)
    return Loaded(model, label, path, data, map_types, supplied, stamp)


def to_ir(proto: onnx.ModelProto, data_folder: Path | None) -> ir.Model:
    try:
        model = ir.from_proto(proto)
    except (ir.serde.SerdeError, ValueError) as error:
        raise ModelError(f"is not a valid model: {_root_cause(error)}") from error
    if data_folder is not None:
        for tensor in _external_tensors(model):
            tensor.base_dir = data_folder.absolute()
            tensor.meta[CHECKED] = True
    return model


def _to_proto(source: Source) -> onnx.ModelProto:
    if isinstance(source, str | os.PathLike):
        if "\0" in os.fspath(source):
            raise ModelError("a path cannot hold a null character")
        if os.path.isdir(source):  # Windows would say that permission is denied.
            raise ModelError("is a directory; a model is a file")
        with open(source, "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > MAX_FILE:
                _refuse_other_formats(file.read(_HEAD))
                raise ModelError(f"has {size:,} bytes; an ONNX file is under 2 GB, with larger weights outside it")
            return _parse(file.read())
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(bytes(source))
    if isinstance(source, ir.Model):
        try:
            return ir.to_proto(source)
        except ir.serde.SerdeError as error:
            raise ModelError(f"is not a valid model: {_root_cause(error)}") from error
    if isinstance(source, onnx.ModelProto):
        proto = onnx.ModelProto()
        proto.CopyFrom(source)
        return proto
    raise TypeError(f"a model is a path, bytes, an onnx.ModelProto or an onnx_ir.Model, not {type(source).__name__}")


def _parse(content: bytes) -> onnx.ModelProto:
    if not content:
        raise ModelError("is empty")
    _refuse_other_formats(content[:_HEAD].lstrip(b"\n"))
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(content)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise ModelError("subgraphs are nested deeper than protobuf can read, about 30 levels") from None
        cause = "is truncated or corrupt" if content[0] == 0x08 else "is not an ONNX model"  # Field 1 is ir_version.
        raise ModelError(f"{cause}: its {len(content):,} bytes do not parse") from None
    except UnicodeDecodeError as error:  # Protobuf's implementation in Python checks this itself.
        raise ModelError(f"the name {error.object!r} is not UTF-8") from None
    return proto


def _refuse_other_formats(head: bytes) -> None:
    for offset, signature, cause in _SIGNATURES:
        if head.startswith(signature, offset):
            raise ModelError(cause)


def _folder_finder(source: Source, folder: Path | None) -> Callable[[onnx.TensorProto], Path]:
    """Gives the folder that a tensor's location starts from. In an onnx_ir.Model each tensor has its own."""
    own = {}
    if isinstance(source, ir.Model):
        own = {(t.name or "", os.fspath(t.location)): Path(t.base_dir) for t in _external_tensors(source)}

    def folder_of(tensor: onnx.TensorProto) -> Path:
        location = _external.span(tensor).location
        if (found := own.get((tensor.name, location), folder)) is None:
            raise ModelError(f"its external data {location!r} has no folder to be found in; pass the model's path")
        return found

    return folder_of


def _external_tensors(model: ir.Model) -> Iterator[ir.ExternalTensor]:
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    attributes = [attribute for function in model.functions.values() for attribute in function.attributes.values()]
    attributes += (
        attribute for graph in graphs for node in graph.all_nodes() for attribute in node.attributes.values()
    )
    held: list[Any] = []
    for attribute in attributes:
        if attribute.type in (ir.AttributeType.TENSORS, ir.AttributeType.GRAPHS):
            held += attribute.value or ()
        else:
            held.append(attribute.value)
    graphs += (item for item in held if isinstance(item, ir.Graph))
    held += (value.const_value for graph in graphs for value in graph.initializers.values())
    return (item for item in held if isinstance(item, ir.ExternalTensor))


def _take_map_types(proto: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """Clears the types that hold maps, as classifiers from scikit-learn have, and returns them by value name."""
    taken = {}
    for info in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        inner = info.type
        while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
            inner = getattr(inner, kind).elem_type
        if kind == "map_type":
            taken[info.name] = onnx.TypeProto.FromString(info.type.SerializeToString())
            info.ClearField("type")
    return taken


def _root_cause(error: BaseException) -> BaseException:
    """onnx_ir wraps an error once for each level that it passes, with a dump of that level."""
    while error.__cause__ is not None:
        error = error.__cause__
    return error
