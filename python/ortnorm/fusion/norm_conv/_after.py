"""What a convolution can absorb on its output side: constant factors and addends, two tensors, an activation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.dims import pad
from ortnorm.fusion.common import (
    MAX_STEPS,
    Activation,
    RefusalError,
    View,
    either_order,
    evaluate,
    find_activation,
    operand,
    read_slots,
    unchanged_operand,
    use_count,
)
from ortnorm.fusion.norm_conv._read import Convolution, is_hand_made

Vector = npt.NDArray[Any]
IsReady = Callable[[ir.Value], bool]


@dataclass(frozen=True)
class After:
    """y = activation((conv + bias) * scale + shift + embedding + residual), with a scale and shift for each filter."""

    y: ir.Value
    scale: Vector | None = None
    shift: Vector | None = None
    addends: dict[str, ir.Value] = field(default_factory=dict)
    """By slot: embedding, residual."""
    activation: Activation | None = None
    next_norm: ir.Node | None = None
    """Our norm that reads `y`, if the convolution can add all that the norm adds to it."""
    absorbed: tuple[str, ...] = ()
    passed: tuple[ir.Value, ...] = ()
    """The values before `y`, from the convolution's own result on."""

    def then(self, y: ir.Value, *absorbed: str, **changes: Any) -> After:
        return replace(self, y=y, absorbed=(*self.absorbed, *absorbed), passed=(*self.passed, self.y), **changes)


def find_after(view: View, conv: Convolution, is_ready: IsReady) -> After:
    """`is_ready` says whether a value can be an input of the new node."""
    found = After(conv.node.outputs[0])
    for _ in range(MAX_STEPS):
        longer = _step(view, conv, found, is_ready)
        if longer is None:
            break
        found = longer
    reader = view.sole_reader(found.y)
    if view.op(reader) == "BatchNormalization" and not found.addends and found.activation is None:
        raise RefusalError("onnxruntime may fold the BatchNormalization after it, and we cannot")
    if reader is not None and use_count(found.y) == 1 and _can_take_addends(view, conv, found, reader, is_ready):
        return replace(found, next_norm=reader)
    return found


def _step(view: View, conv: Convolution, found: After, is_ready: IsReady) -> After | None:
    value = found.y
    if use_count(value) > MAX_STEPS or any(view.op(node) in ("Shape", "Size") for node, _ in value.uses()):
        return None
    if found.activation is None and (activation := find_activation(view, value)) is not None:
        return found.then(activation.output, activation.name, activation=activation)
    node = view.sole_reader(value)
    if node is None or not view.op(node):
        return None
    op, result = view.op(node), node.outputs[0]
    if unchanged_operand(view, node) is value:
        return found.then(result)
    if found.activation is not None:
        return None
    if op == "BatchNormalization":
        return _batch_norm(view, conv, found, node)
    other = next((b for a, b in either_order(node) if a is value), None)
    if other is None or op not in ("Add", "Sum", "Sub", "Mul", "Div"):
        return None
    if op in ("Add", "Sum"):
        return _added(view, conv, found, other, result, is_ready)
    if (vector := _per_filter(view, conv, other)) is None:
        return None
    if op == "Sub":
        return _affine(view, conv, found, None, -vector, result, "bias")
    # Whole sums stay exact only if the factor comes after them, or is a power of two.
    if (np.abs(np.frexp(vector)[0]) != 0.5).any() and is_hand_made(view, conv):
        return None
    with np.errstate(all="ignore"):
        return _affine(view, conv, found, vector if op == "Mul" else 1 / vector, None, result, "scale")


def _added(
    view: View, conv: Convolution, found: After, other: ir.Value, y: ir.Value, is_ready: IsReady
) -> After | None:
    vector = _per_filter(view, conv, other)
    if vector is not None and (folded := _affine(view, conv, found, None, vector, y, "bias")) is not None:
        return folded
    slot = _slot_of(view, conv, other)
    if slot is None or slot in found.addends or view.dtype(other) != conv.dtype or not is_ready(other):
        return None
    return found.then(y, slot, addends={**found.addends, slot: other})


def _slot_of(view: View, conv: Convolution, addend: ir.Value) -> str | None:
    """The slot for which the kernel has a fast form, if the sizes that are not known turn out as they look."""
    own, shape = view.shape(addend), view.shape(conv.node.outputs[0])
    if own is None or shape is None or len(own) > len(shape):
        return None
    own = pad(own, len(shape))
    for size, wanted in zip(own, shape, strict=True):
        if size != 1 and (wanted == 1 or (isinstance(size, int) and isinstance(wanted, int) and size != wanted)):
            return None
    if all(size == 1 for size in own[2:]):
        return "embedding"
    return "residual" if all(size != 1 or wanted == 1 for size, wanted in zip(own, shape, strict=True)) else None


def _per_filter(view: View, conv: Convolution, value: ir.Value) -> Vector | None:
    """A constant that varies along the channel axis at most, as one float64 for each filter."""
    shape = view.shape(value)
    if shape is None or len(shape) > conv.rank or not view.is_constant(value):
        return None
    if pad(shape, conv.rank) not in ((1,) * conv.rank, (1, conv.filters, *(1,) * len(conv.kernel))):
        return None
    array = evaluate(view, value)
    return None if array is None else np.broadcast_to(array.astype(np.float64).ravel(), conv.filters)


def _batch_norm(view: View, conv: Convolution, found: After, node: ir.Node) -> After | None:
    if attribute(node, "training_mode", 0) or not attribute(node, "spatial", 1) or operand(node) is not found.y:
        return None
    arrays = [evaluate(view, operand(node, index)) for index in range(1, 5)]
    vectors = [array.astype(np.float64) for array in arrays if array is not None and array.shape == (conv.filters,)]
    if len(vectors) != len(arrays) or any(value.name for value in node.outputs[1:]):
        return None
    scale, bias, mean, variance = vectors
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return _affine(view, conv, found, factor, bias - mean * factor, node.outputs[0], "batch_norm")


def _affine(
    view: View, conv: Convolution, found: After, scale: Vector | None, shift: Vector | None, y: ir.Value, name: str
) -> After | None:
    """Follows `found` by `* scale + shift`, which goes into the weights and the bias."""
    if any(vector is not None and not np.isfinite(vector).all() for vector in (scale, shift)):
        return None
    if conv.bias is not None and (view.shape(conv.bias) != (conv.filters,) or evaluate(view, conv.bias) is None):
        return None
    total_scale, total_shift = found.scale, found.shift
    if scale is not None:
        if found.addends:
            return None
        total_scale = scale if total_scale is None else total_scale * scale
        total_shift = None if total_shift is None else total_shift * scale
    if shift is not None:
        total_shift = shift if total_shift is None else total_shift + shift
    return found.then(y, name, scale=total_scale, shift=total_shift)


def _can_take_addends(view: View, conv: Convolution, found: After, norm: ir.Node, is_ready: IsReady) -> bool:
    """An addend costs the convolution one load as it stores; a norm would read both tensors in each of its passes."""
    slots = read_slots(view, norm)
    if slots is None or not slots.has_addends or len(slots.data) > 1 or not norm.op_type.endswith("Norm"):
        return False
    first = [slots.data[0], slots.inputs.get("skip")]
    if found.activation is not None or found.y not in first:
        return False
    longer: After | None = found
    for other in (*first, slots.inputs.get("skip_bias")):
        if longer is not None and other is not None and other is not found.y:
            longer = _added(view, conv, longer, other, found.y, is_ready)
    return longer is not None
