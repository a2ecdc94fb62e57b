"""How a model computed a norm before it became one of our nodes.

Lowering may then write standard nodes that are as accurate, and no more. A node without this note keeps the accuracy of
our kernels. The note is metadata, which no runtime reads and any tool may drop.
"""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import NamedTuple

_KIND, _WIDENED = "ortnorm.origin", "ortnorm.widened"

NODE = "node"
"""One of onnxruntime's own norm kernels."""
GROUP_NODE = "GroupNormalization"
"""onnxruntime expands it to a variance of one pass, so it is written only where it was."""
POW = "Pow"
"""Primitives that square with Pow, which onnxruntime takes for its own kernel."""
PRIMITIVES = "primitives"


class Origin(NamedTuple):
    kind: str
    is_widened: bool = False
    """Whether 16-bit data was cast to a wider type first."""

    def note(self, metadata: MutableMapping[str, str]) -> None:
        metadata[_KIND] = self.kind
        if self.is_widened:
            metadata[_WIDENED] = "1"


def origin_in(metadata: MutableMapping[str, str]) -> Origin | None:
    kind = metadata.get(_KIND)
    return Origin(kind, _WIDENED in metadata) if kind in (NODE, GROUP_NODE, POW, PRIMITIVES) else None


def forget_origin(metadata: MutableMapping[str, str]) -> None:
    for key in (_KIND, _WIDENED):
        metadata.pop(key, None)


def without_origin(metadata: MutableMapping[str, str]) -> dict[str, str]:
    return {key: text for key, text in metadata.items() if key not in (_KIND, _WIDENED)}
