"""Walks over a ModelProto."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator

import onnx
import onnx_ir as ir

Body = onnx.GraphProto | onnx.FunctionProto


def subgraphs(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.GraphProto]:
    for attribute in attributes:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs[:]


def nested(body: Body) -> Iterator[Body]:
    """`body` and every graph inside it."""
    pending = [body]
    while pending:
        yield (body := pending.pop())
        pending += subgraphs(attribute for node in body.node for attribute in node.attribute[:])


def bodies(model: onnx.ModelProto) -> Iterator[Body]:
    """The main graph, the functions, and every graph inside them."""
    yield from nested(model.graph)
    for function in model.functions:
        yield from nested(function)


def tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every dense tensor: initializers and attributes."""
    pending: list[Body] = [*reversed(model.functions), model.graph]
    while pending:
        body = pending.pop()
        attributes = [attribute for node in body.node for attribute in node.attribute[:]]
        if isinstance(body, onnx.GraphProto):
            yield from body.initializer
        else:
            attributes += body.attribute_proto
        for attribute in attributes:
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("g"):
                pending.append(attribute.g)
            yield from attribute.tensors[:]
            pending += attribute.graphs[:]


def constants(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """The tensors that onnxruntime keeps as initializers: those of every graph, and of its Constant nodes."""
    for body in nested(model.graph):
        assert isinstance(body, onnx.GraphProto)
        yield from body.initializer
        for node in body.node:
            if node.op_type == "Constant":
                yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def raw_bytes(tensor: onnx.TensorProto) -> bytes:
    """The data of a numeric tensor as a file would hold it, whichever field it is in."""
    if not tensor.HasField("raw_data"):
        tensor = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor))
    return bytes(tensor.raw_data)


def is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def byte_size(tensor: onnx.TensorProto) -> int:
    """The size of the tensor's data by its shape and type."""
    if tensor.data_type == onnx.TensorProto.STRING:
        return sum(map(len, tensor.string_data))
    return int(-(-math.prod(tensor.dims[:]) * _bits(tensor.data_type) // 8))


@functools.cache
def _bits(data_type: int) -> int:
    return ir.DataType(data_type).bitwidth
