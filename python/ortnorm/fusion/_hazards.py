"""Finds what onnxruntime gets wrong: look-alikes of a norm that it fuses, and sizes that it takes for equal."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from ortnorm.dims._sizes import Size
from ortnorm.fusion import _spelled
from ortnorm.fusion._view import RefusalError, View, attribute, operand, optional_operand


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


def unnameable_sizes(view: View, graph: ir.Graph) -> set[Size]:
    """The dynamic sizes that a Slice of opset 10 cuts.

    Its shape inference leaves a sliced axis its name, and onnxruntime shares buffers by those names. Our nodes name
    every size of their results, so one that has such a size could break a model in which it had no name.
    """
    sizes: set[Size] = set()
    for node in graph.all_nodes() if view.opset == 10 else ():
        if view.op(node) == "Slice":
            shape, given = view.strict.shape(operand(node)) or (), optional_operand(node, 3)
            axes = None if given is None else view.entries(given)
            is_known = axes is not None and all(isinstance(axis, int) for axis in axes)
            for axis, size in enumerate(shape):
                if not isinstance(size, int) and (not is_known or {axis, axis - len(shape)}.intersection(axes or ())):
                    sizes.add(size)
    return sizes
