"""`auto_pad=SAME_*` with a dilation, which PyTorch writes for `padding="same"` and onnxruntime refuses.

Along an axis, with span = (taps - 1) * dilation + 1, the padding is max(span - 1 - (size - 1) % stride, 0) in all.
An odd one has its extra element at the end for SAME_UPPER, and at the start for SAME_LOWER.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ortnorm._graph import attribute, qualified_name
from ortnorm.fusion.common import operand
from ortnorm.fusion.repair._builder import Builder

_WEIGHTS = {"Conv": 1, "com.microsoft.FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
_OPSET_WITH_INTEGER_MAX = 12


def may_be_dilated_same(node: ir.Node) -> bool:
    """In a function, an attribute may have no value yet."""
    if "dilations" not in node.attributes or qualified_name(node) not in _WEIGHTS:
        return False
    return attribute(node, "auto_pad", "NOTSET") in ("SAME_UPPER", "SAME_LOWER", None)


def spell_out_padding(b: Builder, node: ir.Node) -> str | None:
    view, dilations = b.view, attribute(node, "dilations")
    if not view.op(node) or max(dilations, default=1) == 1 or any(attribute(node, "pads", ())):
        return None
    weights = view.strict.shape(operand(node, _WEIGHTS[view.op(node)])) or ()
    kernel = [taps for taps in attribute(node, "kernel_shape") or weights[2:] if isinstance(taps, int)]
    strides = attribute(node, "strides") or [1] * len(dilations)
    sizes = (view.strict.shape(operand(node)) or ())[2:] or [None] * len(dilations)
    if not len(kernel) == len(strides) == len(sizes) == len(dilations) or min(*kernel, *strides, *dilations) < 1:
        return None
    reaches = [(taps - 1) * dilation for taps, dilation in zip(kernel, dilations, strict=True)]
    is_upper = attribute(node, "auto_pad") == "SAME_UPPER"

    totals = [
        max(reach - (size - 1) % stride, 0) if isinstance(size, int) else reach
        for reach, size, stride in zip(reaches, sizes, strides, strict=True)
        if isinstance(size, int) or stride == 1
    ]
    if len(totals) == len(reaches):
        halves, rests = [total // 2 for total in totals], [total - total // 2 for total in totals]
        node.attributes["pads"] = ir.AttrInt64s("pads", halves + rests if is_upper else rests + halves)
        change = "pads"
    elif node.op_type in ("Conv", "FusedConv") and view.opset >= _OPSET_WITH_INTEGER_MAX:
        node.replace_input_with(0, _padded(b, node, reaches, strides, is_upper))
        change = "a Pad"
    else:
        return None
    del node.attributes["auto_pad"]
    return f"its auto_pad became {change}: onnxruntime refuses it beside a dilation"


def _padded(b: Builder, node: ir.Node, reaches: Sequence[int], strides: Sequence[int], is_upper: bool) -> ir.Value:
    """The data of `node`, padded by amounts that follow from its shape at run time."""

    def apply(op: str, *inputs: ir.Value | int | Sequence[int]) -> ir.Value:
        return b.node(node, op, [x if isinstance(x, ir.Value) else b.integers(node, x) for x in inputs])[0]

    beyond = apply("Mod", apply("Sub", apply("Shape", operand(node)), 1), [1, 1, *strides])
    total = apply("Max", apply("Sub", [0, 0, *reaches], beyond), 0)
    half = apply("Div", total, 2)
    rest = apply("Sub", total, half)
    return apply("Pad", operand(node), *b.node(node, "Concat", [half, rest] if is_upper else [rest, half], axis=0))
