"""Fuses the norm at one node: recognise it, classify it, absorb its neighbours, emit ours."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

import onnx_ir as ir

from ortnorm._graph import forget_origin
from ortnorm._ops import OPS
from ortnorm._report import Fused, Skipped
from ortnorm.fusion.common import RefusalError, Rewrite, View, operand
from ortnorm.fusion.norm._emit import emit
from ortnorm.fusion.norm._response import fuse_response
from ortnorm.fusion.norm.absorb import (
    BlockedLayoutError,
    check_worthwhile,
    convolutions_before,
    make_plan,
    with_producer,
)
from ortnorm.fusion.norm.classify import Core
from ortnorm.fusion.norm.recognise import READERS, explain_root, is_root, looks_like_norm, recognise_spelled


def fuse_norm(rewrite: Rewrite, node: ir.Node, scope: str) -> None:
    """Does nothing unless `node` is a norm node, or the root in a spelled-out norm."""
    view, refusal = rewrite.view, None
    if view.op(node) in READERS:
        try:
            _fuse(rewrite, READERS[view.op(node)](view, node), scope)
        except RefusalError as error:
            refusal = error
    elif is_root(view, node) and not fuse_response(rewrite, node, scope):
        refusal = _fuse_spelled(rewrite, node, scope)
    if isinstance(refusal, BlockedLayoutError):
        rewrite.undecided[node] = Skipped(node.op_type, node.outputs[0].name or "", str(refusal), scope)
    elif refusal is not None:
        rewrite.skipped[node] = Skipped(node.op_type, node.outputs[0].name or "", str(refusal), scope)


def decide_norms(rewrite: Rewrite, convolutions: Container[ir.Node | None]) -> None:
    """Takes those of `rewrite.undecided` that are beside one of `convolutions`, which leave the blocked layout."""
    for node, entry in rewrite.undecided.items():
        if any(neighbour in convolutions for neighbour in _convolutions_beside(rewrite.view, node)):
            fuse_norm(rewrite, node, entry.scope)
        else:
            rewrite.skipped[node] = entry


def _convolutions_beside(view: View, norm: ir.Node) -> list[ir.Node]:
    """Those before it, and those that read it, perhaps through an activation."""
    nodes = convolutions_before(view, operand(norm))
    for reader in view.readers(norm.outputs[0]):
        nodes += [reader] if view.op(reader) == "Conv" else view.readers(reader.outputs[0])
    return nodes


def absorb_producer(rewrite: Rewrite, node: ir.Node) -> None:
    """Gives a norm that `fuse_norm` has made the Add or the Concat before it, if a convolution has not taken that."""
    view, editor = rewrite.view, rewrite.editor
    if (found := with_producer(view, editor, node)) is not None:
        wider, before = found
        entry, count = rewrite.fused.pop(node), len(editor.removed)
        editor.hoist([*wider.inputs.values(), *wider.more], before)
        node = editor.replace(wider, before, heir_of=node)
        taken = ["concat"] if wider.more else [slot for slot in ("skip", "skip_bias") if slot in wider.inputs]
        replaced = entry.replaced + len(editor.removed) - count - 1
        rewrite.fused[node] = replace(entry, op=node.op_type, absorbed=(*taken, *entry.absorbed), replaced=replaced)
    if _may_be_misdeclared(view, node):
        forget_origin(node.metadata_props)


def _may_be_misdeclared(view: View, node: ir.Node) -> bool:
    """Whether the model's interface says more of its inputs' sizes than is proved.

    onnxruntime would believe it of standard nodes. The full decomposition holds whatever is declared.
    """
    slots = node.inputs[: len(OPS[node.op_type].fixed_inputs)]  # The model has a Concat of the others already.
    computed = [value for value in slots if value is not None and not view.is_constant(value)]
    for value in computed:
        if value.is_graph_input() and len(computed) > 1 and view.named is not view.strict:
            return True
        pairs = zip(value.shape or (), view.strict.shape(value) or (), strict=False)
        if value.is_graph_output() and any(isinstance(said, int) and said != proved for said, proved in pairs):
            return True
    return False


def _fuse_spelled(rewrite: Rewrite, root: ir.Node, scope: str) -> RefusalError | None:
    """Fuses each norm that divides by `root`. If there is none but it looks like one, returns why."""
    refusals, recognised, fused = [], False, False
    for found in recognise_spelled(rewrite.view, root):
        if isinstance(found, RefusalError):
            refusals.append(found)
            continue
        recognised = True
        try:
            _fuse(rewrite, found, scope)
            fused = True
        except RefusalError as refusal:
            refusals.insert(0, refusal)
    if fused or not (recognised or looks_like_norm(rewrite.view, root)):
        return None
    return refusals[0] if refusals else explain_root(rewrite.view, root)


def _fuse(rewrite: Rewrite, core: Core, scope: str) -> None:
    view, editor = rewrite.view, rewrite.editor
    if not core.y.name:
        raise RefusalError("its result has no name")
    plan = make_plan(view, core, lambda v: not core.outputs or editor.hoistable([v], core.node) is not None)
    check_worthwhile(view, plan, may_stay_blocked=core.node not in rewrite.undecided, for_gpu=rewrite.for_gpu)
    if not editor.can_name(plan.x, plan.y):
        raise RefusalError("a Slice of opset 10 cuts one of its dynamic sizes, which onnxruntime infers wrongly")
    count = len(editor.removed)
    node, absorbed = emit(view, editor, plan)
    rewrite.new_norms.add(node)
    name = node.outputs[0].name or ""
    rewrite.fused[node] = Fused(node.op_type, name, core.source, absorbed, len(editor.removed) - count, scope)
