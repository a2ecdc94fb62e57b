"""Takes the convolutions that the cost model chooses."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import walk
from ortnorm._report import Skipped
from ortnorm.fusion.common import RefusalError, Rewrite, is_used, read_slots
from ortnorm.fusion.norm_conv._emit import emit
from ortnorm.fusion.norm_conv._plan import Plan, make_plan
from ortnorm.fusion.norm_conv._read import CONVOLUTIONS, Convolution, read_convolution
from ortnorm.fusion.norm_conv._ties import before_ties
from ortnorm.fusion.norm_conv.cost import EVERY_CONVOLUTION, choose, describe_layers

Chosen = dict[ir.Node, Convolution]

_QUANTIZED = frozenset(("ConvInteger", "QLinearConv"))


def choose_convolutions(rewrite: Rewrite, model: ir.Model, is_repeat: bool) -> Chosen:
    """Changes nothing in the model, and reports those that are left."""
    view, removed = rewrite.view, rewrite.editor.removed
    ops = EVERY_CONVOLUTION | _QUANTIZED
    scopes = {node: scope for node, scope in walk(model.graph) if node not in removed and view.op(node) in ops}
    reasons: dict[ir.Node, str] = {}
    plans: dict[ir.Node, Plan] = {}
    tied = before_ties(view, model) if scopes else set()
    has_quantizers = bool(scopes) and any(node.op_type.endswith("QuantizeLinear") for node, _ in walk(model.graph))
    for node in scopes:
        if view.op(node) in _QUANTIZED:
            reasons[node] = "it is quantized"
        elif view.op(node) in CONVOLUTIONS and node in tied:
            reasons[node] = "its rounding could move a maximum whose place the model reads"
        elif view.op(node) in CONVOLUTIONS:
            try:
                plans[node] = make_plan(rewrite, read_convolution(view, node, has_quantizers), scopes)
            except RefusalError as refusal:
                reasons[node] = str(refusal)
    if plans:
        layers = describe_layers(rewrite, (node for node, _ in walk(model.graph) if node not in removed), plans)
        left = choose(list(layers.values()))
        reasons |= {node: left[layer] for node, layer in layers.items() if layer in left}
    if is_repeat:
        reasons = dict.fromkeys(plans, "it was left when the model was optimized") | reasons
    for node, scope in scopes.items():
        if node in reasons:
            _leave(rewrite, node, reasons[node], scope)
    return {node: plan.conv for node, plan in plans.items() if node not in reasons}


def fuse_convolution(rewrite: Rewrite, node: ir.Node, scope: str, chosen: Chosen) -> None:
    try:
        emit(rewrite, chosen[node], chosen, scope)
    except RefusalError as refusal:
        _leave(rewrite, node, str(refusal), scope)


def _leave(rewrite: Rewrite, node: ir.Node, reason: str, scope: str) -> None:
    rewrite.skipped_convolutions[node] = Skipped(node.op_type, node.outputs[0].name or "", reason, scope)


def drop_unused_sums(rewrite: Rewrite, graph: ir.Graph) -> None:
    """A joined tensor whose readers have all taken its parts is no longer written."""
    for node, _ in walk(graph):
        slots = None if node in rewrite.editor.removed else read_slots(rewrite.view, node)
        if slots is not None and "Y" in slots.outputs and "Sum" in slots.outputs and not is_used(slots.outputs["Sum"]):
            rewrite.editor.drop_last_output(node)
