"""Finds what onnxruntime gets wrong, and keeps it from that: look-alikes of a norm that it fuses."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm._report import Repaired, Report
from ortnorm.fusion.common import RefusalError, Rewrite, View, operand
from ortnorm.fusion.norm.recognise import match_spelled

_SUSPECTS = ("Div", "LayerNormalization")


class Hazard(NamedTuple):
    node: ir.Node
    scope: str
    link: ir.Node
    """The node of the chain whose first input must come from an Add for onnxruntime to match."""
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
        core = match_spelled(view, node, {roots[0].outputs[0], operand(node, 1)})
    except RefusalError as refusal:
        return str(refusal)
    return None if core.is_textbook else "its deviation is not that of a layer or RMS norm"


def _find(view: View, node: ir.Node, scope: str) -> Hazard | None:
    op, name = view.op(node), node.outputs[0].name if node.outputs else None
    if op == "Div" and (reason := _false_layer_norm(view, node)):
        optimizers = ("LayerNormFusion", "LayerNormFusionL1", "LayerNormFusionL2", "SimplifiedLayerNormFusion")
        warning = f"onnxruntime may wrongly fuse {name!r} into a norm, which it is not: {reason}"
        return Hazard(node, scope, _inputs_made_by(view, node, "Sqrt")[-1], optimizers, warning)
    if op == "LayerNormalization" and _inputs_made_by(view, node, "Add"):
        axis, shape = attribute(node, "axis", -1), view.shape(operand(node))
        if axis != -1 and (shape is None or (len(shape) <= 3 and axis != len(shape) - 1)):
            warning = f"onnxruntime may fuse the norm {name!r} with the Add before it, and so lose its axis {axis}"
            return Hazard(node, scope, node, ("SkipLayerNormFusion",), warning)
    return None


def find_hazards(view: View, nodes: Iterable[tuple[ir.Node, str]]) -> list[Hazard]:
    """`nodes` come with their scopes."""
    return [hazard for node, scope in nodes if node.op_type in _SUSPECTS and (hazard := _find(view, node, scope))]


def shield_hazards(rewrite: Rewrite, hazards: Iterable[Hazard]) -> list[Repaired]:
    """Breaks each chain that is left with a Sum of one input: a copy that, unlike an Identity, onnxruntime keeps."""
    repaired = []
    for link, scope in {hazard.link: hazard.scope for hazard in hazards}.items():
        if link not in rewrite.editor.removed:
            link.replace_input_with(0, rewrite.editor.derive("Sum", [operand(link)], link, operand(link)))
            change = "a Sum of one input before it keeps onnxruntime from fusing it wrongly"
            repaired.append(Repaired(link.op_type, link.outputs[0].name or "", change, scope))
    return repaired


def report_hazards(report: Report, hazards: Iterable[Hazard], removed: Collection[ir.Node], remedy: str) -> None:
    for hazard in hazards:
        report.warnings.append(f"{hazard.warning}. {remedy}")
        if hazard.node not in removed:
            report.disabled_optimizers += [name for name in hazard.optimizers if name not in report.disabled_optimizers]
