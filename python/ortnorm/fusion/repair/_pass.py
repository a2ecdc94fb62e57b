"""Finds the nodes to repair."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import onnx_ir as ir

from ortnorm._graph import attribute, qualified_name, walk
from ortnorm._report import Repaired
from ortnorm.fusion.common import RefusalError, View, operand
from ortnorm.fusion.repair import _gpu_ops, _same_padding
from ortnorm.fusion.repair._builder import FIRST, LAST, Builder, is_transpose

_NHWC_CONV = "com.microsoft.NhwcConv"
_GROUP_NORMS = ("com.microsoft.GroupNorm", "com.microsoft.SkipGroupNorm")
_GPU_OPS: dict[str, Callable[[Builder, ir.Node], str | None]] = {
    _NHWC_CONV: _gpu_ops.nhwc_conv,
    "com.microsoft.BiasAdd": _gpu_ops.bias_add,
    "com.microsoft.BiasSplitGelu": _gpu_ops.bias_split_gelu,
    "com.microsoft.MultiHeadAttention": _gpu_ops.packed_attention,
}


def may_need_repair(node: ir.Node) -> bool:
    return qualified_name(node) in _GPU_OPS or _same_padding.may_be_dilated_same(node)


def repair(model: ir.Model, view: View, *, for_gpu: bool) -> list[Repaired]:
    """If there is any, `view` no longer holds, and the nodes that it made may need a repair in turn."""
    nodes = list(walk(model.graph))
    repaired = [
        Repaired(node.op_type, node.outputs[0].name or "", "spatial=0 became 1: its parameters are per channel", scope)
        for node, scope in nodes
        if node.op_type == "BatchNormalization" and _make_spatial(view, node)
    ]
    builder = Builder(model, view)
    for node, scope in nodes:
        if _same_padding.may_be_dilated_same(node) and (change := _same_padding.spell_out_padding(builder, node)):
            repaired.append(Repaired(node.op_type, node.outputs[0].name or "", change, scope))
    if for_gpu or not any(qualified_name(node) in _GPU_OPS for node, _ in nodes if node.domain):
        return repaired
    has_convolution = False
    for node, scope in nodes:
        op, name = view.op(node) if node.graph is not None else "", node.outputs[0].name if node.outputs else None
        with contextlib.suppress(RefusalError):  # An input is missing, which onnxruntime will report.
            if op in _GPU_OPS and (change := _GPU_OPS[op](builder, node)) is not None:
                repaired.append(Repaired(node.op_type, name or "", f"the CPU cannot run it, so {change}", scope))
                has_convolution |= op == _NHWC_CONV
            elif op in _GROUP_NORMS and has_convolution:
                _gpu_ops.group_norm_to_first(builder, node)
            elif op == "Transpose" and has_convolution:
                _cancel(builder, node)
    return repaired


def _make_spatial(view: View, node: ir.Node) -> bool:
    """MXNet wrote spatial=0 with parameters of [C], where the standard then wants [C, D1, ...]."""
    if not view.op(node) or attribute(node, "spatial", 1) != 0 or len(view.shape(operand(node)) or ()) == 1:
        return False
    if any(len(view.strict.shape(operand(node, index)) or ()) != 1 for index in range(1, 5)):
        return False
    node.attributes["spatial"] = ir.AttrInt64("spatial", 1)
    return True


def _cancel(builder: Builder, node: ir.Node) -> None:
    source, result = operand(node).producer(), node.outputs[0]
    if source is None or not (is_transpose(node, FIRST) and is_transpose(source, LAST)):
        return
    if result.is_graph_output():
        builder.replace(node, builder.node(node, "Identity", [operand(source)]))
    else:
        result.replace_all_uses_with(operand(source))
        builder.release(node)
