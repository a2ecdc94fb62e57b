"""What onnxruntime will make of the weights of a convolution or a matrix product."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm.fusion.common._view import MAX_STEPS, View, operand, optional_operand, use_count


def is_quantized(view: View, node: ir.Node, has_quantizers: bool) -> bool:
    """In a model without quantizers, weights may be stored as integers, but the arithmetic is not."""
    values = node.inputs if has_quantizers else node.inputs[:1]
    if any(value is not None and view.made_by(view.origin(value), "DequantizeLinear") for value in values):
        return True
    y = node.outputs[0]
    return use_count(y) <= MAX_STEPS and any(view.op(reader) == "QuantizeLinear" for reader in view.readers(y))


def is_fixed(view: View, value: ir.Value) -> bool:
    """Whether a kernel will see a constant. onnxruntime folds no DequantizeLinear, and little float16 arithmetic."""
    if view.dtype(value) == ir.DataType.FLOAT:
        return view.is_constant(value) and not _is_dequantized(view, value)
    if (transpose := view.made_by(value, "Transpose")) is not None:
        value = operand(transpose)
    return view.strict.stored_tensor(view.upstream(value, rounding=True)[-1]) is not None


def _is_dequantized(view: View, value: ir.Value) -> bool:
    for _ in range(MAX_STEPS):
        node = view.origin(value).producer()
        if node is None or (source := optional_operand(node, 0)) is None:
            break
        if node.op_type == "DequantizeLinear":
            return True
        value = source
    return False
