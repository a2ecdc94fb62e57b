"""A model as a StableHLO module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir


class CustomCall(NamedTuple):
    """A node that stayed a `stablehlo.custom_call`, and why."""

    name: str
    op_type: str
    domain: str
    reason: str


class StableHLO(NamedTuple):
    """The module's text, and the nodes in it that were not converted."""

    text: str
    custom_calls: tuple[CustomCall, ...]


def to_stablehlo(
    model: ir.Model, *, strict: bool = False, shapes: Mapping[str, Sequence[int]] | None = None
) -> StableHLO:
    raise NotImplementedError
