"""Reading the tensors that a model stores."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from ortnorm._graph._limits import MAX_CONSTANT_ELEMENTS

CHECKED = "ortnorm.checked"
"""Set in the `meta` of an external tensor whose path is known to lie inside its model's folder."""


_PLAIN = {int(dtype): dtype.numpy() for dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.INT64)}


def tensor_dims(tensor: ir.TensorProtocol) -> tuple[int, ...]:
    """The shape. For a tensor from a file, onnx_ir would build a Shape object on each call."""
    return tuple(tensor.raw.dims) if type(tensor) is ir.serde.TensorProtoTensor else tuple(tensor.shape.numpy())


def tensor_array(tensor: ir.TensorProtocol) -> npt.NDArray[Any]:
    """The contents of a tensor, with no file left open."""
    if (
        type(tensor) is ir.serde.TensorProtoTensor
        and (proto := tensor.raw).data_type in _PLAIN
        and proto.HasField("raw_data")
    ):
        return np.frombuffer(proto.raw_data, _PLAIN[proto.data_type]).reshape(tuple(proto.dims))
    if not isinstance(tensor, ir.ExternalTensor):
        return np.asarray(tensor.numpy())
    if tensor.meta.get(CHECKED):  # onnx_ir checks a path that has a base folder. Unlike onnxruntime it bars hard links.
        tensor = ir.ExternalTensor(tensor.path, tensor.offset, tensor.length, tensor.dtype, shape=tensor.shape, name="")
    # Each external tensor maps the file anew, and each mapping holds a file descriptor.
    array = np.array(tensor.numpy())
    tensor.release()
    return array


def read_tensor(tensor: ir.TensorProtocol, limit: int = MAX_CONSTANT_ELEMENTS) -> npt.NDArray[Any] | None:
    """The contents of a tensor, or None if it has more than `limit` elements or is damaged."""
    if math.prod(tensor_dims(tensor)) > limit:
        return None
    try:
        return tensor_array(tensor)
    except (OSError, ValueError, TypeError, AssertionError, BufferError):
        return None


def constant_tensor(attributes: Mapping[str, ir.Attr]) -> ir.TensorProtocol | None:
    """The tensor in a Constant node's attributes."""
    for name, attribute in attributes.items():
        if attribute.type == ir.AttributeType.TENSOR:
            return attribute.as_tensor()
        if name in ("value_int", "value_ints"):
            return ir.Tensor(np.array(attribute.value, np.int64))
        if name in ("value_float", "value_floats"):
            return ir.Tensor(np.array(attribute.value, np.float32))
    return None
