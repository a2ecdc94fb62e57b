"""Takes the convolutions that the cost model chooses."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import walk
from ortnorm._report import Skipped
from ortnorm.fusion.common import RefusalError, Rewrite, View, either_order, is_used, operand, read_slots
from ortnorm.fusion.norm import fuse_blocked_norm
from ortnorm.fusion.norm_conv._cost import choose
from ortnorm.fusion.norm_conv._emit import emit
from ortnorm.fusion.norm_conv._layers import EVERY_CONVOLUTION, describe_layers
from ortnorm.fusion.norm_conv._plan import Plan, make_plan
from ortnorm.fusion.norm_conv._read import CONVOLUTIONS, read_convolution

# The cost model may judge the rest differently once some are ours. Asking until it takes no more is what makes a
# second `optimize` change nothing. Two rounds are the rule; the bound keeps the time linear.
_MAX_ROUNDS = 8


def fuse_convolutions(rewrite: Rewrite, graph: ir.Graph) -> bool:
    """Says whether it took any."""
    rounds = 0
    while rounds < _MAX_ROUNDS and _round(rewrite, graph):
        rounds += 1
    return rounds > 0


def _round(rewrite: Rewrite, graph: ir.Graph) -> bool:
    """Says whether it took any."""
    view, removed = rewrite.view, rewrite.editor.removed
    scopes = {node: scope for node, scope in walk(graph) if node not in removed and view.op(node) in EVERY_CONVOLUTION}
    rewrite.skipped_convolutions.clear()
    reasons: dict[ir.Node, str] = {}
    plans: dict[ir.Node, Plan] = {}
    for node in scopes:
        if view.op(node) in CONVOLUTIONS:
            try:
                plans[node] = make_plan(rewrite, read_convolution(view, node), scopes)
            except RefusalError as refusal:
                reasons[node] = str(refusal)
    if plans:
        layers = describe_layers(rewrite, scopes, plans)
        left = choose(list(layers.values()))
        reasons |= {node: left[layer] for node, layer in layers.items() if layer in left}

    taken = {node: plan.conv for node, plan in plans.items() if node not in reasons}
    for norm in [norm for norm in rewrite.blocked if not taken.keys().isdisjoint(_around(view, norm))]:
        fuse_blocked_norm(rewrite, norm)
    for node, conv in taken.items():
        try:
            emit(rewrite, conv, taken, scopes[node])
        except RefusalError as refusal:
            reasons[node] = str(refusal)
    for node, scope in scopes.items():
        if node in reasons:
            rewrite.skipped_convolutions[node] = Skipped(node.op_type, node.outputs[0].name or "", reasons[node], scope)
    if taken.keys() <= reasons.keys():
        return False
    _drop_unused_sums(rewrite, graph)
    return True


def _around(view: View, norm: ir.Node) -> list[ir.Node | None]:
    """The convolutions beside a norm that stays blocked: Conv, Add, BatchNormalization, perhaps Relu, Conv."""
    total = operand(norm).producer()
    nodes = [addend.producer() for addend, _ in either_order(total)] if total else []
    for reader in view.readers(norm.outputs[0]):
        nodes += [reader] if view.op(reader) in CONVOLUTIONS else view.readers(reader.outputs[0])
    return nodes


def _drop_unused_sums(rewrite: Rewrite, graph: ir.Graph) -> None:
    """A joined tensor whose readers have all taken its parts is no longer written."""
    for node, _ in walk(graph):
        slots = None if node in rewrite.editor.removed else read_slots(rewrite.view, node)
        if slots is not None and "Y" in slots.outputs and "Sum" in slots.outputs and not is_used(slots.outputs["Sum"]):
            rewrite.editor.drop_last_output(node)
