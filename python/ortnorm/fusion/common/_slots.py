"""Our own nodes, slot by slot."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ortnorm._ops import DOMAIN, OPS
from ortnorm.fusion.common._view import View

_SETS = {
    "LayerNorm": "layer",
    "RMSNorm": "layer",
    "GroupNorm": "group",
    "InstanceNorm": "instance",
    "BatchNorm": "batch",
}
GENERALIZABLE = frozenset((*_SETS, "GeneralNorm"))


def generalized(op: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes with which GeneralNorm computes what one of `GENERALIZABLE` does, but for the defaults."""
    general = {"axis_count": attributes.get("single_axis", 0), **attributes}
    if op != "GeneralNorm":
        general["sets"] = _SETS[op]
    if op == "RMSNorm":
        general["statistic"] = "square"
    defaults = OPS["GeneralNorm"].attributes
    return {name: value for name, value in general.items() if name in defaults and value != defaults[name]}


@dataclass(frozen=True)
class Slots:
    """One of our nodes by slot name. `data` is X and whatever is joined to it."""

    data: list[ir.Value]
    inputs: dict[str, ir.Value]
    outputs: dict[str, ir.Value]

    @property
    def has_addends(self) -> bool:
        return "skip" in self.inputs or "skip_bias" in self.inputs


def read_slots(view: View, node: ir.Node | None) -> Slots | None:
    """None unless `node` is a well-formed node of ours that takes an X."""
    if node is None or node.domain != DOMAIN or node.op_type not in OPS or not view.op(node):
        return None
    op = OPS[node.op_type]
    inputs = {slot: value for slot, value in zip(op.fixed_inputs, node.inputs, strict=False) if value is not None}
    listed = [*([inputs.pop("X", None)] if "X" in op.fixed_inputs else []), *node.inputs[len(op.fixed_inputs) :]]
    data = [value for value in listed if value is not None]
    if not data or len(data) != len(listed) or (len(data) > 1 and not op.variadic):
        return None
    if len(node.outputs) > len(op.outputs) or not node.attributes.keys() <= op.attributes.keys():
        return None
    return Slots(data, inputs, {slot: v for slot, v in zip(op.outputs, node.outputs, strict=False) if v.name})
