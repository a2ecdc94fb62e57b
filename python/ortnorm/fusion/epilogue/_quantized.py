"""Makes a norm between DequantizeLinear and QuantizeLinear read and write the 8-bit data itself."""

from __future__ import annotations

import platform
from typing import Any

import numpy as np
import onnx_ir as ir

from ortnorm._ops import OPS
from ortnorm.fusion.common import Editor, Replacement, View, evaluate, operand, optional_operand
from ortnorm.fusion.epilogue._openings import only_reader

_OP = "QuantizedNorm"
_X86 = ("x86_64", "amd64")
_BYTES = (ir.DataType.UINT8, ir.DataType.INT8)


def quantized(view: View, editor: Editor, norm: Replacement, node: ir.Node) -> Replacement | None:
    """`norm` describes `node` as a GeneralNorm. The result goes before the QuantizeLinear."""
    x, y = norm.inputs["X"], norm.outputs["Y"]
    first, last = view.made_by(x, "DequantizeLinear"), only_reader(view, y, "QuantizeLinear")
    if first is None or last is None or operand(last) is not y or len(norm.outputs) > 1:
        return None
    if not (norm.inputs.keys() <= {*OPS[_OP].inputs} and norm.attributes.keys() <= OPS[_OP].attributes.keys()):
        return None
    sides = {"x": (first, operand(first)), "y": (last, last.outputs[0])}
    if view.dtype(x) != ir.DataType.FLOAT or not all(_is_per_tensor(view, *side) for side in sides.values()):
        return None
    if not view.same_shape(x, y):  # It cannot widen its data.
        return None
    for _, stored in sides.values() if platform.machine().lower() in _X86 else ():
        _make_unsigned(view, editor, stored)
    inputs = {**norm.inputs, "X": operand(first)}
    for side, (quantizer, stored) in sides.items():
        inputs[f"{side}_scale"] = operand(quantizer, 1)
        inputs[f"{side}_zero_point"] = optional_operand(quantizer, 2) or _zero(view, editor, stored, node)
    return Replacement(_OP, inputs, {"Y": last.outputs[0]}, norm.attributes)


def _is_per_tensor(view: View, node: ir.Node, stored: ir.Value) -> bool:
    scale = operand(node, 1)
    is_plain = not any(
        attribute.value for name, attribute in node.attributes.items() if name in ("block_size", "precision")
    )
    return (
        is_plain
        and view.dtype(stored) in _BYTES
        and view.dtype(scale) == ir.DataType.FLOAT
        and view.strict.shape(scale) in ((), (1,))
    )


def _make_unsigned(view: View, editor: Editor, stored: ir.Value) -> None:
    """Makes an int8 tensor the uint8 that is 128 more, where onnxruntime would have.

    On x86 its integer kernels take only uint8, and it converts a QuantizeLinear that leads straight to one
    DequantizeLinear. With our node in the place of either, the convolution beside it would run in float.
    """
    first, second = view.made_by(stored, "QuantizeLinear"), only_reader(view, stored, "DequantizeLinear")
    if first is None or second is None or view.dtype(stored) != ir.DataType.INT8 or "output_dtype" in first.attributes:
        return
    given = [optional_operand(node, 2) for node in (first, second)]
    zeros = [zero for value in given if value is not None and (zero := evaluate(view, value)) is not None]
    if len(zeros) != len(given) or view.sole_reader(second.outputs[0]) is None:
        return
    for node, zero in zip((first, second), zeros, strict=True):
        assert node.graph is not None
        unsigned = np.asarray(zero.astype(np.int16) + 128).astype(np.uint8)
        editor.replace_input(node, 2, editor.constant(unsigned, f"{stored.name}_zero_point", node.graph))
    view.set_type(stored, ir.DataType.UINT8)
    stored.type = ir.TensorType(ir.DataType.UINT8)


def _zero(view: View, editor: Editor, stored: ir.Value, node: ir.Node) -> ir.Value:
    dtype = view.dtype(stored)
    assert dtype is not None
    assert node.graph is not None
    zero: Any = np.zeros((), dtype.numpy())
    return editor.constant(zero, f"{stored.name}_zero_point", node.graph)
