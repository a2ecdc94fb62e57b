"""Reads a standard Conv or ConvTranspose, and the slots of our own nodes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy.typing as npt
import onnx_ir as ir

from ortnorm import _core
from ortnorm._graph import attribute
from ortnorm.fusion.common import RefusalError, View, evaluate, is_quantized, operand, optional_operand

CONVOLUTIONS = ("Conv", "ConvTranspose")

_MAX_WEIGHTS = 1 << 28  # A gigabyte of float32. A file of a few bytes can describe any number of weights.

Ints = tuple[int, ...]


@dataclass(frozen=True)
class Convolution:
    """A node that our kernel can compute. `pads` is in ONNX's order: every axis's start, then every end."""

    node: ir.Node
    dtype: ir.DataType
    channels: int
    filters: int
    groups: int
    kernel: Ints
    strides: Ints
    dilations: Ints
    pads: Ints
    output_padding: Ints

    @property
    def weights(self) -> ir.Value:
        """Read anew each time, since the node that computes them may be replaced."""
        return operand(self.node, 1)

    @property
    def bias(self) -> ir.Value | None:
        return optional_operand(self.node, 2)

    @property
    def transposed(self) -> bool:
        return self.node.op_type == "ConvTranspose"

    @property
    def rank(self) -> int:
        return len(self.kernel) + 2


def read_convolution(view: View, node: ir.Node, has_quantizers: bool) -> Convolution:
    """Raises RefusalError for one that is not ours to take at any price."""
    weights = operand(node, 1)
    if is_quantized(view, node, has_quantizers):
        raise RefusalError("it lies in a quantized region")
    dtype = view.dtype(weights)
    if dtype is None or dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
        raise RefusalError("it is not known to be in float32 or float16")
    if any(view.dtype(value) not in (dtype, None) for value in node.inputs if value is not None):
        raise RefusalError("its inputs differ in type")
    if view.is_constant(operand(node)) and view.is_constant(weights):
        raise RefusalError("its data is constant, so onnxruntime computes it once, on loading")
    dims = view.strict.shape(weights) or ()
    shape = tuple(size for size in dims if isinstance(size, int) and size > 0)
    if shape != dims or not 3 <= len(shape) <= 5:
        raise RefusalError("its weights are not known to have one to three spatial axes, of static sizes above 0")
    if len(view.shape(operand(node)) or shape) != len(shape):
        raise RefusalError("its data and weights differ in rank")

    kernel, transposed = shape[2:], node.op_type == "ConvTranspose"
    strides, dilations = (_per_axis(node, name, len(kernel), least=1) for name in ("strides", "dilations"))
    extra = _per_axis(node, "output_padding", len(kernel), least=0)
    if tuple(attribute(node, "kernel_shape", kernel)) != kernel:
        raise RefusalError("its kernel_shape is not that of its weights")
    if transposed and (max(dilations) > 1 or any(a >= b for a, b in zip(extra, strides, strict=True))):
        raise RefusalError("it is transposed, with a dilation or an output_padding as large as its stride")
    channels, filters = shape[:2] if transposed else shape[1::-1]
    groups = attribute(node, "group", 1)
    if groups < 1 or filters % groups or (transposed and groups > 1):
        raise RefusalError("it is transposed and has groups, or its groups do not divide its filters")
    pads = _pads(view, node, kernel, strides, dilations, extra)
    return Convolution(node, dtype, channels * groups, filters, groups, kernel, strides, dilations, pads, extra)


def read_weights(view: View, conv: Convolution) -> npt.NDArray[Any] | None:
    return evaluate(view, conv.weights, limit=_MAX_WEIGHTS)


def is_hand_made(view: View, conv: Convolution) -> bool:
    """Whether the kernel will take it that a filter must be summed directly, as one of whole numbers must."""
    if (key := (conv.weights, conv.transposed)) not in view.hand_made:
        weights = read_weights(view, conv)
        view.hand_made[key] = weights is not None and _core.needs_direct_sums(
            weights.swapaxes(0, 1) if conv.transposed else weights
        )
    return view.hand_made[key]


def _per_axis(node: ir.Node, name: str, count: int, least: int) -> Ints:
    values = tuple(attribute(node, name) or [least] * count)
    if len(values) != count or min(values) < least:
        raise RefusalError(f"its {name} must be {count} numbers of at least {least}")
    return values


def _pads(view: View, node: ir.Node, kernel: Ints, strides: Ints, dilations: Ints, extra: Ints) -> Ints:
    pads, mode = _per_axis(node, "pads", 2 * len(kernel), least=0), attribute(node, "auto_pad") or "NOTSET"
    if "output_shape" in node.attributes:
        raise RefusalError("its padding follows from output_shape, on which runtimes disagree")
    if mode == "NOTSET" or (mode == "VALID" and not any(pads)):
        return pads
    if mode not in ("SAME_UPPER", "SAME_LOWER") or any(pads) or max(dilations) > 1:
        raise RefusalError("its auto_pad is unknown, or comes with pads or dilations")
    shape = view.strict.shape(operand(node))
    starts, ends = [], []
    for axis, (taps, stride) in enumerate(zip(kernel, strides, strict=True)):
        size = None if shape is None else shape[2 + axis]
        if node.op_type == "ConvTranspose":
            total = taps + extra[axis] - stride
        elif stride == 1:
            total = taps - 1
        elif isinstance(size, int):
            total = taps - (size % stride or stride)
        else:
            raise RefusalError("its auto_pad depends on a dynamic size")
        if total < 0:
            raise RefusalError("its auto_pad is negative, on which runtimes disagree")
        starts.append(total // 2 if mode == "SAME_UPPER" else total - total // 2)
        ends.append(total - starts[-1])
    return (*starts, *ends)
