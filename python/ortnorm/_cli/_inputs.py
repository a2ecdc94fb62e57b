"""Inputs for a model: from a file, or made up to fit its declared shapes and `--shape`."""

from __future__ import annotations

import math
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ortnorm import _files, fusion
from ortnorm._cli._copies import random_nodes
from ortnorm._cli._parser import ShapeArgument
from ortnorm._errors import ModelError, about

Feeds = dict[str, NDArray[Any]]
Shape = tuple[int, ...]

MAX_MADE_UP_ELEMENTS = 1 << 32
_COARSEST = 5e-2
_LENGTH = r"(?!.*(max|min|past|total))(.*?)_?(lens?|lengths?)"
_DEFAULT_SIZE = 64
_DEFAULT_SIZES = (  # By the dimension's name; the first that matches counts.
    (r"batch", 1),
    (r"^past\w*$", 0),  # An empty cache, so that "past + sequence" equals "sequence".
    (r"channel", 3),
    (r"samples|audio", 16000),
)


class Input(NamedTuple):
    name: str
    dtype: ir.DataType | None
    """None for anything but a tensor."""
    dims: tuple[int | str | None, ...] | None
    optional: bool


class Interface(NamedTuple):
    inputs: list[Input]
    tolerance: float
    """How far two right runs of the model may be expected to differ."""
    node_tolerance: float
    """The same for one node, whose error no quantizer has magnified."""
    is_quantized: bool
    random_nodes: list[tuple[str, str]]
    """The op type and the result of each."""
    has_fast_nodes: bool


class MadeUp(NamedTuple):
    inputs: list[str]
    sizes: dict[str, int]
    """The dynamic sizes that nobody gave, by name, or as INPUT[AXIS]."""


def read_interface(model: _files.Source, tolerance: float | None = None) -> Interface:
    ir_model = _files.load(model).model
    inputs = [
        Input(
            value.name or "",
            value.dtype if isinstance(value.type, ir.TensorType) else None,
            None if value.shape is None else tuple(map(_dim, value.shape)),
            value.is_initializer() or isinstance(value.type, ir.OptionalType),
        )
        for value in ir_model.graph.inputs
    ]
    bodies = [ir_model.graph, *(function.graph for function in ir_model.functions.values())]
    nodes = [node for body in bodies for node in body.all_nodes()]
    is_quantized = any(re.search("Quantize|QLinear", node.op_type) for node in nodes)
    node_tolerance = _tolerance(ir_model, nodes) if tolerance is None else tolerance
    tolerance = _COARSEST if is_quantized and tolerance is None else node_tolerance
    randoms = [(node.op_type, node.outputs[0].name or "") for node in random_nodes(ir_model)]
    return Interface(inputs, tolerance, node_tolerance, is_quantized, randoms, any(map(fusion.is_fast, nodes)))


def _dim(dim: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return dim.value or None


def _tolerance(model: ir.Model, nodes: Sequence[ir.Node]) -> float:
    """By the coarsest rounding in the model: a last-bit change before it can move a value by one of its steps."""
    values = [*model.graph.inputs, *model.graph.initializers.values(), *(v for node in nodes for v in node.outputs)]
    types: set[int | None] = {value.dtype for value in values}
    types.update(node.attributes["to"].value for node in nodes if node.op_identifier() == ("", "Cast", ""))
    if ir.DataType.BFLOAT16 in types:
        return _COARSEST
    return 1e-2 if ir.DataType.FLOAT16 in types else 1e-4


def fixed_shapes(inputs: Sequence[Input], arguments: Sequence[ShapeArgument]) -> dict[str, Shape]:
    """The shapes of the inputs that `--shape` settles. It may not settle an input by half."""
    shapes, sizes = _bind(inputs, arguments, {})
    for spec in inputs:
        if spec.name not in shapes and spec.dims and any(dim in sizes for dim in spec.dims):
            settled = [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in spec.dims]
            shapes[spec.name] = tuple(dim for dim in settled if isinstance(dim, int))
            if len(shapes[spec.name]) < len(settled):
                raise ModelError(f"--shape leaves input {spec.name!r} at {_show(settled)}; give all its sizes")
    return shapes


def make_feeds(inputs: Sequence[Input], arguments: Sequence[ShapeArgument], file: Path | None) -> tuple[Feeds, MadeUp]:
    feeds = {} if file is None else _read(file, inputs)
    shapes, sizes = _bind(inputs, arguments, {name: array.shape for name, array in feeds.items()})
    rng, made_up, given_sizes = np.random.default_rng(0), MadeUp([], {}), set(sizes)
    for spec in inputs:
        if spec.name in feeds or (spec.optional and spec.name not in shapes):
            continue
        if spec.dtype is None:
            raise ModelError(f"input {spec.name!r} is not a tensor, so the command line cannot feed it")
        if spec.name not in shapes:
            if spec.dims is None:
                raise ModelError(f"input {spec.name!r} has no declared rank; give --shape or --inputs")
            shapes[spec.name] = tuple(_choose(dim, axis, sizes) for axis, dim in enumerate(spec.dims))
            for axis, dim in enumerate(spec.dims):
                if not isinstance(dim, int) and dim not in given_sizes:
                    made_up.sizes[dim or f"{spec.name}[{axis}]"] = shapes[spec.name][axis]
        feeds[spec.name] = _make_up(spec.name, spec.dtype, shapes[spec.name], rng)
        made_up.inputs.append(spec.name)
    for name in made_up.inputs:
        if (length := _sequence_length(name, inputs, feeds)) is not None:
            feeds[name][...] = length
    return feeds, made_up


def _sequence_length(name: str, inputs: Sequence[Input], feeds: Feeds) -> int | None:
    """For an input such as `x_lens` or `length`: that of the sequence of the same stem, or else of the first."""
    match = re.fullmatch(_LENGTH, name, re.IGNORECASE)
    sequences = [spec for spec in inputs if spec.name in feeds and feeds[spec.name].ndim > 1]
    if match is None or feeds[name].dtype.kind not in "iu" or feeds[name].ndim > 1 or not sequences:
        return None
    spec = next((spec for spec in sequences if match[2] in spec.name), sequences[0])
    shape = feeds[spec.name].shape[1:]
    dynamic = [size for size, dim in zip(shape, (spec.dims or ())[1:], strict=False) if not isinstance(dim, int)]
    return int(max(dynamic or shape))


def partly_zero(feeds: Feeds, names: Sequence[str]) -> Feeds | None:
    """With zeros at the end of each axis of those inputs, as padding or a mask gives.

    Noise alone hides a leak into them. The batch stays whole, and so do an image's channels. None if all are too small.
    """
    changed = {}
    for name in names:
        array = feeds[name]
        axes = [axis for axis in range(1 if array.ndim < 4 else 2, array.ndim) if array.shape[axis] > 3]
        if axes and array.dtype != object:
            changed[name] = array.copy()
            for axis in axes:
                np.moveaxis(changed[name], axis, 0)[array.shape[axis] * 3 // 5 :] = 0
    return feeds | changed if changed else None


def _bind(
    inputs: Sequence[Input], arguments: Sequence[ShapeArgument], known: Mapping[str, Shape]
) -> tuple[dict[str, Shape], dict[str, int]]:
    """The shapes by input and the sizes by dimension name that `known` and `--shape` give."""
    by_name = {spec.name: spec for spec in inputs}
    needed = [spec.name for spec in inputs if not spec.optional]
    dim_names = sorted({dim for spec in inputs for dim in spec.dims or () if isinstance(dim, str)})
    shapes, sizes = dict(known), {}
    for name, given in arguments:
        if not name and len(needed) != 1:
            raise ModelError(f"--shape needs a name, since the model's inputs are {needed}")
        if (name := name or needed[0]) in by_name:
            if shapes.setdefault(name, given) != given:
                raise ModelError(f"input {name!r} is given two shapes, {_show(shapes[name])} and {_show(given)}")
        elif name not in dim_names:
            raise ModelError(f"--shape names {name!r}; the inputs are {needed} and the dimensions {dim_names}")
        elif len(given) != 1:
            raise ModelError(f"--shape gives the dimension {name!r} {len(given)} sizes; it takes one")
        else:
            sizes[name] = given[0]
    for name, shape in shapes.items():
        if (dims := by_name[name].dims) is None:
            continue
        if len(dims) != len(shape) or any(isinstance(d, int) and d != s for d, s in zip(dims, shape, strict=True)):
            raise ModelError(f"input {name!r} is given the shape {_show(shape)}, but the model has {_show(dims)}")
        for dim, size in zip(dims, shape, strict=True):
            if isinstance(dim, str):
                sizes.setdefault(dim, size)
    return shapes, sizes


def _show(dims: Sequence[int | str | None]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in dims)}]"


def _choose(dim: int | str | None, axis: int, sizes: dict[str, int]) -> int:
    if isinstance(dim, int):
        return dim
    by_axis = 1 if axis == 0 else _DEFAULT_SIZE
    if dim is None:
        return by_axis
    by_name = (size for pattern, size in _DEFAULT_SIZES if re.search(pattern, dim, re.IGNORECASE))
    return sizes.setdefault(dim, next(by_name, by_axis))


def _make_up(name: str, dtype: ir.DataType, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
    """Values that most models accept, guessed from the input's name and type."""
    size, lowered = math.prod(shape), name.lower()
    if size > MAX_MADE_UP_ELEMENTS:
        raise ModelError(f"input {name!r} would have {size:,} elements; the limit is {MAX_MADE_UP_ELEMENTS:,}")
    if dtype == ir.DataType.STRING:
        return np.full(shape, "The quick brown fox jumps over the lazy dog.", object)
    is_setting = len(shape) == 1 and re.search(r"scale|speed|temperature", lowered)  # It must be positive.
    values: Any
    if re.search(r"type_ids|segment|use_cache", lowered):
        values = np.zeros(shape)
    elif "mask" in lowered or size == 1 or dtype == ir.DataType.BOOL or is_setting:
        values = np.ones(shape)
    elif dtype.is_floating_point():
        values = rng.standard_normal(shape, dtype=np.float32)
    elif "position" in lowered:
        values = np.broadcast_to(np.arange(shape[-1]), shape)
    else:
        values = rng.integers(0, 256 if dtype == ir.DataType.UINT8 else 64 if "ids" in lowered else 2, shape)
    return np.array(values, dtype.numpy(), order="C")


def _read(file: Path, inputs: Sequence[Input]) -> Feeds:
    with about(file):
        try:
            with open(file, "rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
                arrays = {key: archive[key] for key in archive.files}
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ModelError(f"is not an .npz file of plain arrays, as numpy.savez writes ({error})") from None
        if first_run := {key[5:]: array for key, array in arrays.items() if key.startswith("0/in/")}:
            arrays = first_run  # The layout of the project's test cases.
        types = {spec.name: spec.dtype for spec in inputs}
        feeds = {}
        for name, array in arrays.items():
            if name not in types:
                raise ModelError(
                    f"holds {name!r}, but the model's inputs are {[s.name for s in inputs if not s.optional]}"
                )
            feeds[name] = _convert(name, array, types[name])
        return feeds


def _convert(name: str, array: NDArray[Any], dtype: ir.DataType | None) -> NDArray[Any]:
    if not isinstance(array, np.ndarray):
        raise ModelError(f"holds {name!r}, which is not an array")
    if dtype is None or array.dtype == dtype.numpy():
        return array
    if dtype == ir.DataType.BFLOAT16 and array.dtype == np.dtype("V2"):  # What numpy.savez makes of bfloat16.
        return array.view(dtype.numpy())
    allowed = "U" if dtype == ir.DataType.STRING else "biuf" if dtype.is_floating_point() else "biu"
    if array.dtype.kind not in allowed:
        raise ModelError(f"holds {name!r} as {array.dtype}, but the model takes {dtype.name.lower()}")
    return array.astype(dtype.numpy())
