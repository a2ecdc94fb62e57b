"""Norms that could be fused, but that onnxruntime does better."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm.fusion.common import MAX_STEPS, RefusalError, View, operand
from ortnorm.fusion.norm.absorb._attention import serves_attention
from ortnorm.fusion.norm.absorb._plan import Plan

_CHANNEL_ALIGNMENT = 4  # onnxruntime's blocked layout takes channels in multiples of this.
_STAYING = ("Add", "Relu", "Clip", "HardSigmoid", "HardSwish", "MaxPool", "Identity")  # They keep that layout.
_MAX_FOLDED = 4  # Nodes before a BatchNormalization: a Conv, and the Muls and Adds that onnxruntime folds first.


class BlockedLayoutError(RefusalError):
    """A refusal that holds only while the convolutions around the norm are onnxruntime's."""


def check_worthwhile(view: View, plan: Plan, *, may_stay_blocked: bool, for_gpu: bool) -> None:
    core = plan.core
    if for_gpu and serves_attention(view, plan):
        raise RefusalError("on a GPU, onnxruntime needs it to fuse the attention beside it")
    readers = {view.op(node) for node in view.readers(plan.y)}
    if for_gpu and view.made_by(plan.x, "DequantizeLinear") and readers == {"QuantizeLinear"}:
        raise RefusalError("it lies in a quantized region")
    has_fixed_weights = all(view.is_constant(p.value) for p in (*core.parameters, *core.inputs.values()))
    if has_fixed_weights and view.dtype(core.x) == ir.DataType.FLOAT and view.is_constant(core.x):
        raise RefusalError("its data is constant, so onnxruntime computes it once, on loading")
    if core.source != "BatchNormalization" or core.family != "batch" or "training_mode" in core.attributes:
        return
    if has_fixed_weights and (op := _folds_into(view, core.node)):
        raise RefusalError(f"onnxruntime folds it into the {op} before it")
    if may_stay_blocked and has_fixed_weights and _stays_blocked(view, plan):
        raise BlockedLayoutError("onnxruntime runs it between convolutions without leaving their blocked layout")


def _folds_into(view: View, node: ir.Node) -> str | None:
    """The op before a BatchNormalization into whose weights onnxruntime folds it."""
    value = operand(node)
    dtypes = {view.dtype(operand(node, index)) for index in range(5)}
    if len(dtypes) > 1 or ir.DataType.BFLOAT16 in dtypes:
        return None
    for _ in range(_MAX_FOLDED):
        producer = view.made_by(value, "Conv", "MatMul", "Add", "Mul")
        if producer is None or view.sole_reader(value) is None or not view.is_constant(operand(producer, 1)):
            return None
        if producer.op_type == "Conv":
            return "Conv"
        if producer.op_type == "MatMul":
            return "MatMul" if value is operand(node) and len(view.shape(value) or ()) == 2 else None
        value = operand(producer)
    return None


def convolutions_before(view: View, value: ir.Value) -> list[ir.Node]:
    """The nearest whose results reach `value` in onnxruntime's blocked layout."""
    values, found = [value], []
    for each in values:
        if (node := view.made_by(each, "Conv")) is not None:
            found.append(node)
        elif (node := view.made_by(each, *_STAYING)) is not None and len(values) < MAX_STEPS:
            values += filter(None, node.inputs[: 2 if node.op_type == "Add" else 1])
    return found


def _stays_blocked(view: View, plan: Plan) -> bool:
    """onnxruntime then runs it as a depthwise convolution. A node of ours would need a reorder on each side."""
    shape = plan.core.frame or ()
    return (
        view.dtype(plan.x) in (ir.DataType.FLOAT, ir.DataType.FLOAT16)
        and len(shape) == 4
        and isinstance(shape[1], int)
        and shape[1] % _CHANNEL_ALIGNMENT == 0
        and all(
            step.activation is None or step.activation.name in ("relu", "relu6", "hard_swish") for step in plan.steps
        )
        and bool(convolutions_before(view, plan.core.x))
    )
