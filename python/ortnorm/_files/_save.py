"""Writing a model and its data, so that a failure leaves every file that was there as it was."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from pathlib import Path
from typing import BinaryIO

import onnx

from ortnorm import _stamp
from ortnorm._errors import ModelError, about
from ortnorm._files import _external, _protos
from ortnorm._files._drafts import Drafts
from ortnorm._files._load import Loaded

MAX_INLINE = 2**31 - 2**27  # Protobuf's limit, less room for the graph.
_MIN_EXTERNAL = 1024  # Shape inference cannot read a tensor that is outside the file, so small ones stay in.
_MAPPED = 1 << 20  # A tensor this large starts on a boundary from which every system can map it.


def fits_in_one_file(proto: onnx.ModelProto, supplied: Collection[_external.Span] = ()) -> bool:
    size = sum(map(_protos.byte_size, _protos.tensors(proto))) - sum(where.length for where in supplied)
    return size < MAX_INLINE


def read_weights(proto: onnx.ModelProto, source: Loaded) -> None:
    """Moves the external data of `source` into `proto`."""
    if source.data is not None:
        with about(source.label):
            for tensor in source.in_files(proto):
                _external.read_in(tensor, source.data.folder)
            source.check_data()


def save(
    proto: onnx.ModelProto,
    output: Path,
    source: Loaded,
    progress: Callable[[int, int], None] | None = None,
    *,
    outside: bool = False,
) -> None:
    """Writes `proto`, which came from `source`, and leaves it pointing at the data that the file points at.

    The weights go to OUTPUT.data with `outside`, if the source had external data, or if they pass protobuf's limit.
    A model that replaces its own file keeps the data files that it has.
    """
    with about(output):
        output = _prepare(output, source)
        in_place = source.path is not None and output == _external.entry_of(source.path)
        keeps_data = in_place and source.data is not None and source.data.folder == output.parent
        has_data = not keeps_data and (outside or source.data is not None or not fits_in_one_file(proto))
        tensors = [tensor for tensor in _protos.tensors(proto) if _goes_outside(tensor)] if has_data else []

        def graph(location: str) -> bytes:
            for tensor in tensors:
                _external.point_to(tensor, _external.span(tensor)._replace(location=location))
            _stamp.seal(proto)
            return bytes(proto.SerializeToString())

        with Drafts(output.parent, source.files) as drafts:
            if not tensors:
                drafts.publish(output, graph(""), source.check_data)
                return
            data = _data_path(output, source)
            with drafts.write(data, weights_of=output) as file:
                _write_data(tensors, source, file, data.name, progress)
            source.check_data()
            drafts.publish_pair(output, graph, Path(file.name), data)


def save_text(text: str, output: Path, source: Loaded) -> None:
    with about(output):
        output = _prepare(output, source)
        if output in source.files:
            raise ModelError("is the input, and text would take the model's place; choose another output")
        with Drafts(output.parent, source.files) as drafts:
            drafts.publish(output, text.encode(), source.check_data)


def _prepare(output: Path, source: Loaded) -> Path:
    if "\0" in str(output):
        raise ModelError("a path cannot hold a null character")
    if output.suffix.lower() == ".ort":
        raise ModelError(
            "onnxruntime would read that name as its .ort format, but the output is ONNX; end it in .onnx, and "
            "convert it with onnxruntime's convert_onnx_models_to_ort --custom_op_library"
        )
    if output.exists() and not output.is_file():
        raise ModelError("is a folder or a device; the output is a file")
    output.parent.mkdir(parents=True, exist_ok=True)
    output = _external.entry_of(output)
    if source.data is not None and output in source.data.files:
        raise ModelError("holds the input's weights; choose another output")
    return output


def _data_path(output: Path, source: Loaded) -> Path:
    """OUTPUT.data, or OUTPUT.1.data and so on while the input needs that name."""
    taken = source.files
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
                file.write(_protos.raw_bytes(tensor))
            else:
                assert source.data is not None
                _external.copy(old, source.data.folder, file)
                copied[old] = new
        _external.point_to(tensor, new)
        done += length
        if progress is not None:
            progress(done, total)
