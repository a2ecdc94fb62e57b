"""Reads a standard MatMul or Gemm with constant weights."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.fusion.common import (
    MAX_KERNEL_RANK,
    RefusalError,
    View,
    is_fixed,
    is_quantized,
    operand,
    optional_operand,
    permutation,
)


class Linear(NamedTuple):
    """A node that our kernel can compute."""

    node: ir.Node
    weights: ir.Value
    transposed: bool
    depth: int
    columns: int
    bias: ir.Value | None

    @property
    def x(self) -> ir.Value:
        return operand(self.node)


def is_vector(view: View, value: ir.Value, size: int) -> bool:
    """Whether it is a constant with that many elements along its last axis, and no others."""
    shape = view.strict.shape(value) or ()
    return view.is_constant(value) and shape[-1:] == (size,) and all(each == 1 for each in shape[:-1])


def has_weights(view: View, node: ir.Node) -> bool:
    """Whether the report should speak of it. A product of two computed tensors is not a layer."""
    weights = optional_operand(node, 1)
    for op in ("Transpose", "DequantizeLinear"):
        if weights is not None and (step := view.made_by(weights, op)) is not None:
            weights = operand(step)
    return weights is not None and (view.is_constant(weights) or weights.is_initializer())


def read_linear(view: View, node: ir.Node) -> Linear:
    """Raises RefusalError for one that is not ours to take at any price."""
    x, weights = operand(node), operand(node, 1)
    if view.op(node) not in ("MatMul", "Gemm"):
        raise RefusalError("it is quantized")
    if is_quantized(view, node, True):
        raise RefusalError("it lies in a quantized region")
    dtype = view.dtype(weights)
    if dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16) or view.dtype(x) not in (dtype, None):
        raise RefusalError("it is not known to be in float32 or float16")
    if not is_fixed(view, weights):
        raise RefusalError("its weights may change from one run to the next")
    if view.is_constant(x):
        raise RefusalError("its data is constant, so onnxruntime computes it once, on loading")
    shape, data = view.strict.shape(weights) or (), view.strict.shape(x)
    sizes = [size for size in shape if isinstance(size, int) and size > 0]
    if len(sizes) != 2 or len(shape) != 2:
        raise RefusalError("its weights are not known to be one matrix, of static sizes above 0")
    transposed, bias = bool(attribute(node, "transB", 0)), optional_operand(node, 2)
    depth, columns = sizes[:: -1 if transposed else 1]
    if not data or len(data) > MAX_KERNEL_RANK or (isinstance(data[-1], int) and data[-1] != depth):
        raise RefusalError("the rank of its data is not known, or its last axis does not match the weights")
    if node.op_type == "Gemm" and (len(data) != 2 or attribute(node, "transA", 0) or attribute(node, "alpha", 1) != 1):
        raise RefusalError("it transposes or scales its data")
    if bias is not None and (attribute(node, "beta", 1) != 1 or not is_vector(view, bias, columns)):
        raise RefusalError("its C is scaled, or is not a constant with one value for each column")
    # Folding the Transpose would leave a copy of the weights that nothing frees.
    if (turn := view.made_by(weights, "Transpose")) is not None and permutation(view, turn) == (1, 0):
        weights, transposed = operand(turn), not transposed
    return Linear(node, weights, transposed, depth, columns, bias)
