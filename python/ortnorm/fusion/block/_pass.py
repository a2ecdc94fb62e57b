"""Joins the convolutions of an inverted residual block, once they are ours, into one node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm._ops import BLOCK, STAGES
from ortnorm.fusion.common import Replacement, Rewrite, Slots, read_slots

_ACTIVATION = {"output_activation": "activation", "output_alpha": "alpha"}

_Stages = dict[str, ir.Node]


def join_blocks(rewrite: Rewrite) -> None:
    matcher = _Matcher(rewrite)
    for find in (matcher.around_depthwise, matcher.pair):
        for node in list(rewrite.fused):
            if node in rewrite.fused and len(stages := find(node)) > 1:
                _join(rewrite, stages)


def suits_a_block(kernel: Sequence[object], strides: Sequence[int]) -> bool:
    """Whether a depthwise convolution with these, and no dilation, gains from running with its neighbours."""
    return len(kernel) == 2 and kernel[0] in (3, 5, 7) and {*strides} in ({1}, {2})


class _Matcher:
    def __init__(self, rewrite: Rewrite) -> None:
        self._rewrite = rewrite

    def around_depthwise(self, node: ir.Node) -> _Stages:
        slots = self._slots(node, (), ("pads", "strides", "group"))
        if slots is None:
            return {}
        filters, channels, *kernel = self._weights(slots)
        is_depthwise = (filters, channels) == (attribute(node, "group"), 1)
        if not is_depthwise or not suits_a_block(kernel, attribute(node, "strides", (1, 1))):
            return {}
        return {**self._expansion(slots.data[0]), "depthwise": node, **self._projection(node.outputs[0])}

    def pair(self, node: ir.Node) -> _Stages:
        slots = self._pointwise(node, "residual")
        return {} if slots is None else {**self._expansion(slots.data[0]), "project": node}

    def _expansion(self, y: ir.Value) -> _Stages:
        node = y.producer()
        slots = self._pointwise(node)
        if node is None or slots is None or len(_readers(y)) != 1:
            return {}
        filters, channels, *_ = self._weights(slots)
        return {"expand": node} if filters > channels else {}

    def _projection(self, y: ir.Value) -> _Stages:
        readers = _readers(y)
        for node in readers:
            slots = self._pointwise(node, "residual", "mod_scale")
            if slots is None or slots.data[0] is not y:
                continue
            if "mod_scale" in slots.inputs:
                gains = slots.inputs["mod_scale"]
                is_for_each = (self._rewrite.view.shape(gains) or ())[1:2] == self._weights(slots)[1:2]
                gate = self._gate(y, gains) if len(readers) == 2 and is_for_each else {}
                return gate and {**gate, "project": node}
            # One that widens for another 1x1 convolution goes with that, since the tensor between them is the larger.
            expands = any(self.pair(later).get("expand") is node for later in _readers(node.outputs[0]))
            return {"project": node} if len(readers) == 1 and not expands else {}
        return {}

    def _gate(self, y: ir.Value, gains: ir.Value) -> _Stages:
        """Squeeze-and-excitation, from the mean of `y` to `gains`."""
        stages: _Stages = {}
        for stage in ("excite", "squeeze"):
            node = gains.producer()
            slots = self._pointwise(node)
            if node is None or slots is None or len(_readers(gains)) != 1:
                return {}
            stages[stage], gains = node, slots.data[0]
        pool = gains.producer()
        if pool is None or pool not in self._rewrite.fused or pool.op_type != "GlobalAveragePool":
            return {}
        return {"mean": pool, **stages} if pool.inputs[0] is y and len(_readers(gains)) == 1 else {}

    def _pointwise(self, node: ir.Node | None, *inputs: str) -> Slots | None:
        slots = self._slots(node, inputs, ())
        return slots if slots is not None and {*self._weights(slots)[2:]} == {1} else None

    def _slots(self, node: ir.Node | None, inputs: Sequence[str], attributes: Sequence[str]) -> Slots | None:
        """Of a new convolution in float32 with one X, that has only those besides its weights and last activation."""
        view = self._rewrite.view
        if node is None or node not in self._rewrite.fused or node.op_type not in ("Conv", "ScaledConv"):
            return None
        slots = read_slots(view, node)
        if slots is None or len(slots.data) > 1 or view.dtype(slots.inputs["W"]) != ir.DataType.FLOAT:
            return None
        is_plain = slots.inputs.keys() <= {"W", "B", *inputs} and node.attributes.keys() <= {*_ACTIVATION, *attributes}
        return slots if is_plain else None

    def _weights(self, slots: Slots) -> tuple[Any, ...]:
        return self._rewrite.view.shape(slots.inputs["W"]) or (0, 0)


def _readers(value: ir.Value) -> list[ir.Node]:
    """One for each use. There are none for a value that must stay, as a graph's output or for a subgraph."""
    nodes = [node for node, _ in value.uses()]
    return [] if value.is_graph_output() or any(node.graph is not value.graph for node in nodes) else nodes


def _join(rewrite: Rewrite, stages: _Stages) -> None:
    inputs: dict[str, ir.Value] = {}
    attributes: dict[str, Any] = {}
    present = [stage for stage in STAGES if stage in stages]
    for stage in present:
        slots = read_slots(rewrite.view, stages[stage])
        assert slots is not None
        inputs.setdefault("X", slots.data[0])
        inputs |= {slot if slot == "residual" else f"{stage}_{slot}": value for slot, value in slots.inputs.items()}
        for name, attr in stages[stage].attributes.items():
            attributes[f"{stage}_{_ACTIVATION[name]}" if name in _ACTIVATION else name] = attr.value
    last = stages[present[-1]]
    joined = rewrite.editor.replace(Replacement(BLOCK, inputs, {"Y": last.outputs[0]}, attributes), last, last)
    entries = {node: rewrite.fused.pop(node) for node in stages.values()}
    replaced = sum(entry.replaced for entry in entries.values())
    rewrite.fused[joined] = replace(entries[last], op=BLOCK, absorbed=tuple(present), replaced=replaced)
