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
    Step,
    View,
    evaluate,
    is_fixed,
    next_step,
    operand,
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
    """It may lie beyond `y`, after nodes that only rearrange it."""
    absorbed: tuple[str, ...] = ()
    passed: tuple[ir.Value, ...] = ()
    """The values before `y`, from the convolution's own result on."""

    def then(self, y: ir.Value, *absorbed: str, **changes: Any) -> After:
        return replace(self, y=y, absorbed=(*self.absorbed, *absorbed), passed=(*self.passed, self.y), **changes)


def find_after(view: View, conv: Convolution, is_ready: IsReady) -> After:
    """`is_ready` says whether a value can be an input of the new node."""
    found = After(conv.node.outputs[0])
    for _ in range(MAX_STEPS):
        if use_count(found.y) > MAX_STEPS or any(view.op(node) in ("Shape", "Size") for node, _ in found.y.uses()):
            break
        step = next_step(view, found.y)
        longer = None if step is None else _take(view, conv, found, step, is_ready)
        if longer is None:
            break
        found = longer
    reader = view.sole_reader(found.y)
    is_foldable = is_fixed(view, conv.weights) and not found.addends and found.activation is None
    if view.op(reader) == "BatchNormalization" and is_foldable:
        raise RefusalError("onnxruntime may fold the BatchNormalization after it, and we cannot")
    later = None if found.activation else _past_rearranging(view, found.y)
    return found if later is None else replace(found, activation=later, absorbed=(*found.absorbed, later.name))


def _past_rearranging(view: View, value: ir.Value) -> Activation | None:
    """An activation after Reshapes and Transposes, as a transformer has around a convolution. It can come first."""
    for passed in range(MAX_STEPS):
        step = next_step(view, value)
        if step is None or step.kind not in ("reshape", "transpose"):
            return step.activation if step and passed and not step.output.is_graph_output() else None
        value = step.output
    return None


def _take(view: View, conv: Convolution, found: After, step: Step, is_ready: IsReady) -> After | None:
    if step.activation is not None and found.activation is None:
        return found.then(step.output, step.activation.name, activation=step.activation)
    if unchanged_operand(view, step.node) is step.input:
        return found.then(step.output)
    if found.activation is not None:
        return None
    if step.kind == "batch_norm":
        return _batch_norm(view, conv, found, step.node)
    if step.other is None:
        return None
    if step.kind == "add":
        return _added(view, conv, found, step.other, step.output, is_ready)
    if (vector := _per_filter(view, conv, step.other)) is None:
        return None
    if step.kind == "subtract":
        return _affine(view, conv, found, None, -vector, step.output, "bias")
    # Whole sums stay exact only if the factor comes after them, or is a power of two.
    if (np.abs(np.frexp(vector)[0]) != 0.5).any() and is_hand_made(view, conv):
        return None
    with np.errstate(all="ignore"):
        return _affine(view, conv, found, vector if step.kind == "multiply" else 1 / vector, None, step.output, "scale")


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
    arrays = [evaluate(view, operand(node, index)) for index in range(1, 5)]
    vectors = [array.astype(np.float64) for array in arrays if array is not None and array.shape == (conv.filters,)]
    if len(vectors) != len(arrays):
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
        if found.addends or not is_fixed(view, conv.weights):
            return None
        total_scale = scale if total_scale is None else total_scale * scale
        total_shift = None if total_shift is None else total_shift * scale
    if shift is not None:
        total_shift = shift if total_shift is None else total_shift + shift
    return found.then(y, name, scale=total_scale, shift=total_shift)
