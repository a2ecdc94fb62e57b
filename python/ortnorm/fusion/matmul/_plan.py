"""Groups a product with its siblings and the norm before them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm._ops import DOMAIN
from ortnorm.fusion.common import (
    MAX_STEPS,
    RefusalError,
    Rewrite,
    Slots,
    View,
    is_measurable,
    is_used,
    operand,
    permutation,
    read_slots,
    use_count,
)
from ortnorm.fusion.matmul._after import After, begin, follow
from ortnorm.fusion.matmul._read import Linear, read_linear

_MAX_PRODUCTS = 3
_SHORTEST_NORM = 8  # The norm's own kernel is faster on shorter rows.
_NORM_INPUTS = frozenset(("scale", "bias", "skip", "skip_bias"))


class Norm(NamedTuple):
    node: ir.Node
    slots: Slots
    is_read_elsewhere: bool


class Plan(NamedTuple):
    x: ir.Value
    """What the products read, perhaps through `between`."""
    between: list[ir.Value]
    norm: Norm | None
    products: list[After]
    """Only the first has more of an epilogue than a bias."""
    place: ir.Node
    """The new node goes before it."""
    planes: ir.Value | None = None
    """The data with its channels first, if it is read through a Transpose."""

    @property
    def members(self) -> list[After]:
        """In the order of the slots."""
        first, *others = self.products
        return [first, *filter(None, [first.partner]), *others]

    @property
    def sources(self) -> list[ir.Value]:
        """The node's inputs that have the rows' sizes."""
        if self.planes is not None or self.norm is None:
            return [self.planes or self.x]
        return [*self.norm.slots.data, *filter(None, [self.norm.slots.inputs.get("skip")])]


def _same_rows(view: View, value: ir.Value, other: ir.Value) -> bool:
    shape = view.strict.shape(other) or ()
    return (
        view.dtype(value) == view.dtype(other) and bool(shape) and shape[-1:] == (view.strict.shape(value) or ())[-1:]
    )


def _sources(view: View, x: ir.Value) -> list[ir.Value]:
    """`x`, and the values before it that hold the same rows."""
    found = []
    for value in view.upstream(x):
        if value is not x and (value.graph is not x.graph or not _same_rows(view, x, value)):
            break
        found.append(value)
    return found


def _readers(view: View, value: ir.Value, between: list[ir.Value]) -> Iterator[ir.Node]:
    """The nodes that read those rows. `between` collects the values on the way."""
    for node in view.readers(value) if use_count(value) <= MAX_STEPS else ():
        result = node.outputs[0] if node.outputs else value
        if result is not value and len(between) < MAX_STEPS and value in _sources(view, result):
            between.append(result)
            yield from _readers(view, result, between)
        else:
            yield node


def _siblings(view: View, linear: Linear, readers: list[ir.Node], rows: list[ir.Value]) -> list[Linear]:
    found = [linear]
    for node in dict.fromkeys(readers):
        if node is linear.node or node.graph is not linear.node.graph or view.op(node) not in ("MatMul", "Gemm"):
            continue
        with contextlib.suppress(RefusalError):
            other = read_linear(view, node)
            if other.x in rows and other.transposed == linear.transposed and other.depth == linear.depth:
                found.append(other)
    return found


def _norm_before(view: View, x: ir.Value, linear: Linear) -> tuple[ir.Node, Slots] | None:
    node = view.made_by(x, f"{DOMAIN}.LayerNorm", f"{DOMAIN}.RMSNorm")
    slots = read_slots(view, node)
    if node is None or slots is None or node.graph is not linear.node.graph or slots.outputs.get("Y") is not x:
        return None
    shape = view.strict.shape(x) or ()
    if linear.depth < _SHORTEST_NORM:
        return None
    if attribute(node, "axis", -1) not in (-1, len(shape) - 1) or attribute(node, "activation", "none") != "none":
        return None
    if slots.inputs.keys() - _NORM_INPUTS or slots.outputs.keys() - {"Y", "Sum"} or shape[-1:] != (linear.depth,):
        return None
    vectors = [view.strict.shape(slots.inputs[slot]) for slot in ("scale", "bias") if slot in slots.inputs]
    is_alike = (
        view.dtype(slots.data[0]) == view.dtype(x) and (view.strict.shape(slots.data[0]) or ())[-1:] == shape[-1:]
    )
    return (node, slots) if is_alike and all(vector == (linear.depth,) for vector in vectors) else None


def _group(view: View, linears: list[Linear], x: ir.Value) -> tuple[list[After], list[After]] | None:
    """The epilogues, ever longer, of the product that leads, and its plain siblings. `linears[0]` is among them."""
    rows = (view.strict.shape(x) or ())[:-1]
    plain = {after.y: after for each in linears for after in follow(view, each, rows, {}) if after.is_plain}
    chains = [chain for each in linears if (chain := list(follow(view, each, rows, plain)))]
    if not chains or chains[0][0].linear is not linears[0]:
        return None
    partners = {chain[-1].partner.linear.node: chain for chain in chains if chain[-1].partner}
    own = partners.get(linears[0].node, chains[0])
    free = [chain for chain in chains if chain is not own and chain[-1].linear.node not in partners]
    others = [chain[-1] for chain in free if chain[-1].is_plain]
    if own[-1].is_plain and (richer := next((chain for chain in free if not chain[-1].is_plain), None)) is not None:
        own, others = richer, [own[-1], *others]
    return own, others[: _MAX_PRODUCTS - 1 - bool(own[-1].partner)]


def _planes_before(view: View, plan: Plan, readers: list[ir.Node]) -> ir.Value | None:
    """What a Transpose that serves this node alone moves axis 1 of to the end."""
    x = plan.x
    if (norm := plan.norm) is not None:
        x = norm.slots.data[0]
        if norm.is_read_elsewhere or norm.slots.has_addends or len(norm.slots.outputs) > 1 or not view.sole_reader(x):
            return None
    elif x.is_graph_output() or {*readers} != {member.linear.node for member in plan.members}:
        return None
    turn, rank = view.made_by(x, "Transpose"), len(view.strict.shape(x) or ())
    return operand(turn) if turn and rank >= 3 and permutation(view, turn) == (0, *range(2, rank), 1) else None


def _plan_from(rewrite: Rewrite, linear: Linear, x: ir.Value) -> Plan | None:
    view, editor = rewrite.view, rewrite.editor
    between: list[ir.Value] = []
    readers = list(_readers(view, x, between))
    group = _group(view, _siblings(view, linear, readers, [x, *between]), x)
    if group is None:
        return None
    chain, others = group
    found = _norm_before(view, x, linear)
    for first in reversed(chain):
        plan = Plan(x, between, None, [first, *others], linear.node)
        nodes = [member.linear.node for member in plan.members]
        if linear.node not in nodes:
            break
        if found is not None:
            rows = [x, *between]
            is_shared = {*readers} != {*nodes} or any(v.is_graph_output() or use_count(v) > MAX_STEPS for v in rows)
            plan = plan._replace(norm=Norm(*found, False))
            is_shared |= not all(is_measurable(view, value, plan.sources) for value in rows)
            plan = plan._replace(norm=Norm(*found, is_shared))
        plan = plan._replace(planes=_planes_before(view, plan, readers))
        # Whoever reads a further output may come before the end of the epilogue.
        if plan.norm is not None and (plan.norm.is_read_elsewhere or "Sum" in plan.norm.slots.outputs):
            plan = plan._replace(place=plan.norm.node)
        elif others:
            plan = plan._replace(place=editor.earliest(nodes))
        else:
            plan = plan._replace(place=first.y.producer() or linear.node)
        operands = [value for member in plan.members for value in (member.linear.weights, *member.inputs.values())]
        passed = [value for member in plan.members for value in member.passed]
        passed += [first.partner.y] if first.partner else []
        if first.inputs.get("residual") in (x, *between) and plan.norm is not None:
            continue
        hoisted = editor.hoistable(operands, plan.place)
        if (
            hoisted is not None
            and {*hoisted}.isdisjoint(nodes)  # A residual that depends on a sibling would depend on the new node.
            and all(is_measurable(view, value, plan.sources) for value in passed)
            and all(is_used(each.y) and each.y.name for each in plan.products)
            and editor.can_name(*plan.sources, *operands, *(each.y for each in plan.products))
        ):
            return plan
    return None


def make_plan(rewrite: Rewrite, linear: Linear) -> Plan:
    """Changes nothing. Raises RefusalError."""
    for x in reversed(_sources(rewrite.view, linear.x)):
        if (plan := _plan_from(rewrite, linear, x)) is not None:
            return plan
    alone = begin(linear)
    operands = (linear.x, alone.y)
    if not is_used(alone.y) or not rewrite.editor.can_name(*operands):
        raise RefusalError("nothing reads its result, or a Slice of opset 10 cuts one of its dynamic sizes")
    return Plan(linear.x, [], None, [alone], linear.node)
