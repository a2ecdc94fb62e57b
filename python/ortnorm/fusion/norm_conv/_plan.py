"""All that one convolution would absorb."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

import onnx_ir as ir

from ortnorm.fusion.common import RefusalError, Rewrite, is_used
from ortnorm.fusion.norm_conv._after import After, find_after
from ortnorm.fusion.norm_conv._before import Before, find_before
from ortnorm.fusion.norm_conv._read import Convolution


@dataclass(frozen=True)
class Plan:
    conv: Convolution
    before: Before
    after: After


def make_plan(rewrite: Rewrite, conv: Convolution, taken: Container[ir.Node]) -> Plan:
    """Changes nothing. `taken` holds the convolutions that become ours."""
    editor = rewrite.editor
    before = find_before(rewrite, conv, taken)
    place = None if before.total is None else before.norm
    after = find_after(rewrite.view, conv, lambda v: place is None or editor.hoistable([v], place) is not None)
    if not after.y.name or not is_used(after.y):
        raise RefusalError("its result is not used")
    if not editor.can_name(*before.data, *filter(None, [before.gain]), *after.addends.values(), after.y):
        raise RefusalError("a Slice of opset 10 cuts one of its dynamic sizes, which onnxruntime infers wrongly")
    return Plan(conv, before, after)
