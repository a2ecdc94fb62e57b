"""The last pass: gives our nodes the permission to multiply in 16 bits, or takes it away."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._choices import Precision
from ortnorm._graph import scopes, sources, walk
from ortnorm._ops import DOMAIN, OPS
from ortnorm._report import Report

_ATTRIBUTE = "precision"
# The inputs whose values are sizes.
_SIZES = {
    "ConstantOfShape": slice(1),
    "Expand": slice(1, 2),
    "Pad": slice(1, 2),
    "Range": slice(3),
    "Reshape": slice(1, 2),
    "Resize": slice(2, 4),
    "Slice": slice(1, 3),
    "Tile": slice(1, 2),
}


def before_sizes(model: ir.Model) -> set[ir.Node]:
    """These stay in full precision: a speech model rounds the durations it predicts, and one frame moves the rest."""
    nodes = (node for node, _ in walk(model.graph) if node.domain == "" and node.op_type in _SIZES)
    return sources(model.graph, (value for node in nodes for value in node.inputs[_SIZES[node.op_type]]))


def is_fast(node: ir.Node) -> bool:
    return _takes_it(node) and _ATTRIBUTE in node.attributes and node.attributes[_ATTRIBUTE].value == "fast"


def set_precision(model: ir.Model, precision: Precision | None, report: Report) -> None:
    """Reaches the nodes that the model came with too. With None each stays as it is, so a new one is in full."""
    nodes = [node for scope in scopes(model) for node in scope.all_nodes() if _takes_it(node)]
    exact = before_sizes(model) if precision == "fast" else set()
    for node in nodes:
        if precision == "fast" and not is_fast(node) and node not in exact:
            node.attributes.add(ir.AttrString(_ATTRIBUTE, precision))
            report.changed_precisions += 1
        elif precision == "full" and node.attributes.pop(_ATTRIBUTE, None) is not None:
            report.changed_precisions += 1
    report.fast_nodes = fast = sum(map(is_fast, nodes))
    report.precision = precision or ("full" if not fast else "fast" if fast == len(nodes) else "mixed")


def _takes_it(node: ir.Node) -> bool:
    return node.domain == DOMAIN and node.op_type in OPS and _ATTRIBUTE in OPS[node.op_type].attributes
