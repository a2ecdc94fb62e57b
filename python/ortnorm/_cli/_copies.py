"""Copies of a model that make a comparison fair."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ortnorm import _files
from ortnorm._graph import is_standard, read_tensor, scopes

_RANDOM_OPS = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def random_nodes(model: ir.Model) -> Iterator[ir.Node]:
    for node in (node for scope in scopes(model) for node in scope.all_nodes() if node.outputs):
        if is_standard(node, *_RANDOM_OPS) or (is_standard(node, "Dropout") and _may_be_training(node)):
            yield node


def _may_be_training(dropout: ir.Node) -> bool:
    mode = dropout.inputs[2] if len(dropout.inputs) > 2 else None
    tensor = None if mode is None else ir.convenience.get_const_tensor(mode)
    return mode is not None and (tensor is None or bool(np.any(read_tensor(tensor))))


def seeded(model: Path | bytes, folder: Path) -> Path:
    """Without a seed of its own, a node's follows from its place in the graph, which a rewrite changes."""
    source = _files.load(model)
    for node in random_nodes(source.model):
        seed = zlib.crc32((node.outputs[0].name or "").encode()) >> 8  # A float holds 24 bits.
        if "seed" not in node.attributes:
            node.attributes.add(
                ir.AttrInt64("seed", seed) if node.op_type == "Dropout" else ir.AttrFloat32("seed", seed)
            )
    return _save(source, folder)


def nudged(model: Path | bytes, folder: Path) -> Path:
    """With the last bit of its weights changed."""
    source = _files.load(model)
    for graph in source.model.graphs():
        for value in graph.initializers.values():
            tensor = value.const_value
            if tensor is not None and tensor.dtype == ir.DataType.FLOAT and (array := read_tensor(tensor)) is not None:
                value.const_value = ir.tensor(last_bit_changed(array), name=value.name)
    return _save(source, folder)


def last_bit_changed(array: NDArray[Any]) -> NDArray[Any]:
    """Round numbers stay: they are counts, masks, exponents and sizes, which no rounding touches."""
    if array.dtype.kind != "f":
        return array
    bits = array.view(f"u{array.itemsize}")
    is_round = bits % (1 << np.finfo(array.dtype).nmant // 3) == 0
    return np.where(is_round | ~np.isfinite(array), bits, bits ^ bits.dtype.type(1)).view(array.dtype)


def _save(source: _files.Loaded, folder: Path) -> Path:
    _files.save(source.to_proto(), path := folder / "copy.onnx", source)
    return path
