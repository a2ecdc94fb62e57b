"""Sparse constants become dense, as they do in onnxruntime: onnx_ir would drop them."""

from __future__ import annotations

import math

import numpy as np
import onnx

from ortnorm._errors import ModelError
from ortnorm._files import _check, _protos

MAX_DENSE_BYTES = 1 << 30


def densify(model: onnx.ModelProto) -> None:
    initializers: list[onnx.GraphProto] = []
    attributes: list[onnx.AttributeProto] = []
    for body in _protos.bodies(model):
        if isinstance(body, onnx.GraphProto) and body.sparse_initializer:
            initializers.append(body)
        attributes += (
            attribute
            for node in body.node
            if node.op_type == "Constant"
            for attribute in node.attribute
            if attribute.HasField("sparse_tensor")
        )
    sparse = [s for graph in initializers for s in graph.sparse_initializer] + [a.sparse_tensor for a in attributes]
    if (total := sum(map(_dense_size, sparse))) > MAX_DENSE_BYTES:
        raise ModelError(f"its sparse tensors fill {total:,} bytes when dense; the limit is {MAX_DENSE_BYTES:,}")
    for graph in initializers:
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        graph.ClearField("sparse_initializer")
    for attribute in attributes:
        attribute.CopyFrom(onnx.helper.make_attribute("value", _dense(attribute.sparse_tensor)))


def _dense_size(sparse: onnx.SparseTensorProto) -> int:
    what = f"sparse tensor {sparse.values.name!r}"
    _check.check_dims(what, list(sparse.dims))
    for part in (sparse.values, sparse.indices):
        _check.check_tensor(part)
        if _protos.is_external(part) or part.data_type == onnx.TensorProto.STRING:
            raise ModelError(f"{what} holds strings or external data; only inline numbers can be read")
    return math.prod(sparse.dims) * onnx.helper.tensor_dtype_to_np_dtype(sparse.values.data_type).itemsize


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = onnx.numpy_helper.to_array(sparse.values), onnx.numpy_helper.to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    try:
        # Indices are flat, [count], or coordinates, [count, rank].
        if indices.ndim == 2:
            dense[tuple(indices.T)] = values
        else:
            dense.reshape(-1)[indices] = values
    except (IndexError, ValueError) as error:
        raise ModelError(f"sparse tensor {sparse.values.name!r} has indices that do not fit: {error}") from None
    return onnx.numpy_helper.from_array(dense, sparse.values.name)
