"""Fuses a global response norm, with the activation and the bias before it."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import PRIMITIVES, Origin
from ortnorm._report import Fused
from ortnorm.fusion.common import Replacement, Rewrite, activation_before, use_count
from ortnorm.fusion.norm._emit import shaped
from ortnorm.fusion.norm.classify import Parameter
from ortnorm.fusion.norm.recognise import SOURCE, recognise_response

_OP = "GlobalResponseNorm"


def fuse_response(rewrite: Rewrite, root: ir.Node, scope: str) -> bool:
    """Says whether `root` was part of one."""
    view, editor = rewrite.view, rewrite.editor
    found = recognise_response(view, root)
    if found is None or not found.y.name or not editor.can_name(found.x, found.y):
        return False
    before = found.y.producer()
    assert before is not None
    inputs = {"X": found.x}
    for slot, value in found.parameters.items():
        inputs[slot] = shaped(view, editor, Parameter(value, True, (found.channels,)), before, broadcasts=False)
    attributes = {"epsilon": found.epsilon, "channels_last": int(found.channels_last)}
    count, absorbed = len(editor.removed), [*found.parameters]
    new = Replacement(_OP, inputs, {"Y": found.y}, attributes)
    node = editor.replace(new, before, heir_of=root)

    activation = activation_before(view, found.x) if view.sole_reader(found.x) and use_count(found.x) == 1 else None
    if activation is not None:
        new = Replacement(
            _OP, {**inputs, "X": activation.input}, {"Y": node.outputs[0]}, attributes | activation.attributes("input_")
        )
        node, count = editor.replace(new, node, heir_of=node), count + 1
        absorbed.insert(0, activation.name)
    rewrite.new_norms.add(node)
    Origin(PRIMITIVES).note(node.metadata_props)
    name, replaced = node.outputs[0].name or "", len(editor.removed) - count
    rewrite.fused[node] = Fused(_OP, name, SOURCE, tuple(absorbed), replaced, scope)
    return True
