"""Fuses the norm at one node: recognise it, classify it, absorb its neighbours, emit ours."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._report import Fused, Skipped
from ortnorm.fusion.common import RefusalError, Rewrite
from ortnorm.fusion.norm._emit import emit
from ortnorm.fusion.norm._response import fuse_response
from ortnorm.fusion.norm.absorb import BlockedLayoutError, check_worthwhile, make_plan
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
    if refusal is not None:
        rewrite.skipped[node] = Skipped(node.op_type, node.outputs[0].name or "", str(refusal), scope)
    if isinstance(refusal, BlockedLayoutError):
        rewrite.blocked[node] = scope


def fuse_blocked_norm(rewrite: Rewrite, node: ir.Node) -> None:
    """Takes one of `rewrite.blocked` after all, as a convolution beside it leaves the blocked layout."""
    del rewrite.skipped[node]
    fuse_norm(rewrite, node, rewrite.blocked[node])
    del rewrite.blocked[node]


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
    check_worthwhile(view, plan, may_stay_blocked=core.node not in rewrite.blocked, for_gpu=rewrite.for_gpu)
    if not editor.can_name(plan.x, plan.y):
        raise RefusalError("a Slice of opset 10 cuts one of its dynamic sizes, which onnxruntime infers wrongly")
    count = len(editor.removed)
    node, absorbed = emit(view, editor, plan)
    # Taking a Concat or an Add replaces our own first node, which the model never had.
    replaced_ours = "concat" in absorbed or ("skip" in absorbed and not core.is_pinned)
    replaced = len(editor.removed) - count - replaced_ours
    name = node.outputs[0].name or ""
    rewrite.fused[node] = Fused(node.op_type, name, core.source, absorbed, replaced, scope)
