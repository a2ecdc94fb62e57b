"""What the rewriter did to a model, and what it left alone and why."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from ortnorm._ops import ATTENTION_OPS, BLOCK, CONVOLUTION_OPS, PRODUCT_OPS, holds_norm

__all__ = ["Fused", "Repaired", "Report", "ReportedPrecision", "Skipped", "count"]

ReportedPrecision = Literal["full", "fast", "mixed"]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class Fused:
    """One `ai.ortnorm` node that the rewriter made."""

    op: str
    """Its op type, such as `GroupNorm`."""
    name: str
    """The name of its first output."""
    source: str
    """How the model spelled it, or its norm if it has one: an op type, or `primitives`."""
    absorbed: tuple[str, ...] = ()
    """The neighbours that went into it, such as `scale`, `skip` or `silu`. For an InvertedResidual, its stages."""
    replaced: int = 1
    """How many nodes it replaced."""
    scope: str = ""
    """The subgraph that holds it; empty in the main graph."""

    @property
    def is_norm(self) -> bool:
        """Whether the node holds a norm, alone or with a convolution or a matrix product."""
        return holds_norm(self.op)

    @property
    def is_convolution(self) -> bool:
        return self.op in CONVOLUTION_OPS or self.op == BLOCK

    @property
    def is_matmul(self) -> bool:
        """Whether the node multiplies by constant weights. An attention does not."""
        return self.op in PRODUCT_OPS

    @property
    def is_attention(self) -> bool:
        return self.op in ATTENTION_OPS


@dataclass(frozen=True)
class Skipped:
    """A norm, something like one, a convolution, a matrix product or an attention, that stays as it was."""

    op: str
    """The op type of the node at which it was found."""
    name: str
    """The name of that node's first output."""
    reason: str
    scope: str = ""


@dataclass(frozen=True)
class Repaired:
    """A node that onnxruntime would have failed on, or computed wrongly."""

    op: str
    name: str
    """The name of its first output."""
    change: str
    scope: str = ""


@dataclass
class Report:
    fused: list[Fused] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    """The norms that stay."""
    warnings: list[str] = field(default_factory=list)
    disabled_optimizers: list[str] = field(default_factory=list)
    """onnxruntime's graph optimizers that would miscompile the original model, as `InferenceSession` takes them."""
    folded_shapes: int = 0
    """How many sliced Shape nodes became constants."""
    skipped_convolutions: list[Skipped] = field(default_factory=list)
    """The convolutions that are left to onnxruntime. Empty if convolutions were turned off."""
    repaired: list[Repaired] = field(default_factory=list)
    skipped_matmuls: list[Skipped] = field(default_factory=list)
    """The matrix products and attentions that are left to onnxruntime. Empty if matmuls were turned off."""
    precision: ReportedPrecision = "full"
    """The one that was asked for, or else that of the model's nodes: "mixed" if they differ."""
    fast_nodes: int = 0
    """How many nodes, new or old, have the permission to multiply in 16 bits."""
    changed_precisions: int = 0
    """How many nodes gained or lost it."""

    @property
    def changed(self) -> bool:
        return bool(self.fused or self.folded_shapes or self.repaired or self.changed_precisions)

    def summary(self) -> str:
        norms = sum(fused.is_norm for fused in self.fused)
        parts = [f"{count(norms, 'norm')} fused"]
        if others := sum(not (f.is_norm or f.is_convolution or f.is_matmul or f.is_attention) for f in self.fused):
            parts.append(f"{count(others, 'other op')} replaced")
        if self.repaired:
            parts.append(f"{count(len(self.repaired), 'node')} repaired")
        if self.folded_shapes:
            parts.append(f"{count(self.folded_shapes, 'shape')} folded")
        sentences = [f"{', '.join(parts)}, {len(self.skipped):,} skipped."]
        taken = sum(len(fused.absorbed) if fused.op == BLOCK else fused.is_convolution for fused in self.fused)
        left = len(self.skipped_convolutions)
        if taken or left:
            sentences.append(f"{count(taken, 'convolution')} taken, {left:,} left.")
        products, attentions = sum(f.is_matmul for f in self.fused), sum(f.is_attention for f in self.fused)
        if products or attentions or self.skipped_matmuls:
            also = f" and {count(attentions, 'attention')}" if attentions else ""
            sentences.append(f"{count(products, 'matrix product')}{also} taken, {len(self.skipped_matmuls):,} left.")
        return " ".join(sentences + self._about_precision())

    def _about_precision(self) -> list[str]:
        if self.precision != "full":
            return [f"Fast precision is allowed in {count(self.fast_nodes, 'node')}."]
        return [f"Full precision is restored in {count(n, 'node')}."] if (n := self.changed_precisions) else []

    def explain(self) -> str:
        """The summary, and if nothing changed, the commonest reason."""
        reasons = Counter(entry.reason for entry in (*self.skipped, *self.skipped_convolutions, *self.skipped_matmuls))
        if self.changed:
            return self.summary()
        return (
            f"{self.summary()} Nothing is fused, mostly as {max(reasons, key=reasons.__getitem__)}."
            if reasons
            else " ".join(["there is nothing to fuse.", *self._about_precision()])
        )

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, ready for `json.dumps`."""
        return dataclasses.asdict(self)
