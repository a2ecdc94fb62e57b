"""Finds the look-alikes of a norm that onnxruntime's own fusions turn into something else."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from ortnorm.fusion import _spelled
from ortnorm.fusion._view import RefusalError, View, attribute, operand


class Hazard(NamedTuple):
    node: ir.Node
    optimizers: tuple[str, ...]
    warning: str


def _inputs_made_by(view: View, node: ir.Node, op: str) -> list[ir.Node]:
    values = (view.upstream(value, reshapes=False, rounding=True)[-1] for value in node.inputs if value is not None)
    return [producer for value in values if (producer := view.made_by(value, op))]


def _false_layer_norm(view: View, node: ir.Node) -> str | None:
    """onnxruntime matches this chain by its op types, and checks little else."""
    nodes = roots = _inputs_made_by(view, node, "Sqrt")
    for op in ("Add", "ReduceMean", "Pow"):
        nodes = [producer for later in nodes for producer in _inputs_made_by(view, later, op)]
    if not nodes or view.is_constant(operand(node)):
        return None
    try:
        _spelled.match(view, node, {roots[0].outputs[0], operand(node, 1)})
    except RefusalError as refusal:
        return str(refusal)
    return None


def find(view: View, node: ir.Node) -> Hazard | None:
    op, name = view.op(node), node.outputs[0].name if node.outputs else None
    if op == "Div" and (reason := _false_layer_norm(view, node)):
        optimizers = ("LayerNormFusion", "LayerNormFusionL1", "LayerNormFusionL2", "SimplifiedLayerNormFusion")
        return Hazard(node, optimizers, f"onnxruntime may wrongly fuse {name!r} into a norm, which it is not: {reason}")
    if op == "LayerNormalization" and _inputs_made_by(view, node, "Add"):
        axis, shape = attribute(node, "axis", -1), view.shape(operand(node))
        if axis != -1 and (shape is None or (len(shape) <= 3 and axis != len(shape) - 1)):
            warning = f"onnxruntime may fuse the norm {name!r} with the Add before it, and so lose its axis {axis}"
            return Hazard(node, ("SkipLayerNormFusion",), warning)
    return None
