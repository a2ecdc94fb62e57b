"""The rewriter's report as tables."""

from __future__ import annotations

from collections.abc import Iterable

from ortnorm._cli._terminal import Terminal
from ortnorm._report import Fused, Repaired, Report, Skipped


def show_report(report: Report, terminal: Terminal, *, every_node: bool) -> None:
    show_tables(report, terminal, every_node=every_node)
    terminal.line(report.summary())


def show_tables(report: Report, terminal: Terminal, *, every_node: bool) -> None:
    fused = (((f.op, f.source, ", ".join(f.absorbed) or "-"), _place(f)) for f in report.fused)
    skipped = (((s.op, s.reason), _place(s)) for s in report.skipped)
    terminal.table("Fused", (">count", "op", "from", "absorbed", "at"), rows_of(fused, every_node))
    repaired = (((r.op, r.change), _place(r)) for r in report.repaired)
    terminal.table("Repaired", (">count", "op", "change", "at"), rows_of(repaired, every_node))
    terminal.table("Skipped", (">count", "op", "reason", "at"), rows_of(skipped, every_node))
    left = (((s.op, s.reason), _place(s)) for s in report.skipped_convolutions)
    terminal.table("Convolutions left to onnxruntime", (">count", "op", "reason", "at"), rows_of(left, every_node))
    left = (((s.op, s.reason), _place(s)) for s in report.skipped_matmuls)
    title = "Matrix products and attention left to onnxruntime"
    terminal.table(title, (">count", "op", "reason", "at"), rows_of(left, every_node))


def group(entries: Iterable[tuple[tuple[str, ...], str]]) -> list[tuple[object, ...]]:
    """A row for each kind among (kind, place) entries: how many, the kind, and the first place."""
    places: dict[tuple[str, ...], list[str]] = {}
    for kind, place in entries:
        places.setdefault(kind, []).append(place)
    return [(len(at), *kind, at[0] + (", ..." if len(at) > 1 else "")) for kind, at in places.items()]


def rows_of(entries: Iterable[tuple[tuple[str, ...], str]], every_node: bool) -> list[tuple[object, ...]]:
    return [(1, *kind, place) for kind, place in entries] if every_node else group(entries)


def _place(entry: Fused | Repaired | Skipped) -> str:
    return f"{entry.name} in {entry.scope}" if entry.scope else entry.name
