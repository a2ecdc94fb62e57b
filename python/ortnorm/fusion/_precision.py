"""The last pass: gives our nodes the permission to multiply in 16 bits, or takes it away."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._choices import Precision
from ortnorm._graph import scopes
from ortnorm._ops import DOMAIN, OPS
from ortnorm._report import Report

_ATTRIBUTE = "precision"


def is_fast(node: ir.Node) -> bool:
    return _takes_it(node) and _ATTRIBUTE in node.attributes and node.attributes[_ATTRIBUTE].value == "fast"


def set_precision(model: ir.Model, precision: Precision | None, report: Report) -> None:
    """Reaches the nodes that the model came with too. With None each stays as it is, so a new one is in full."""
    nodes = [node for scope in scopes(model) for node in scope.all_nodes() if _takes_it(node)]
    for node in nodes:
        if precision == "fast" and not is_fast(node):
            node.attributes.add(ir.AttrString(_ATTRIBUTE, precision))
            report.changed_precisions += 1
        elif precision == "full" and node.attributes.pop(_ATTRIBUTE, None) is not None:
            report.changed_precisions += 1
    report.fast_nodes = fast = sum(map(is_fast, nodes))
    report.precision = precision or ("full" if not fast else "fast" if fast == len(nodes) else "mixed")


def _takes_it(node: ir.Node) -> bool:
    return node.domain == DOMAIN and node.op_type in OPS and _ATTRIBUTE in OPS[node.op_type].attributes
