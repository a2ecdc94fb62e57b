"""`ortnorm inspect`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from ortnorm import _files, dims, fusion
from ortnorm._api import rewrite_for_file
from ortnorm._cli._parser import choices_of
from ortnorm._cli._tables import rows_of, show_tables
from ortnorm._cli._terminal import Terminal
from ortnorm._errors import about
from ortnorm._graph import scopes, walk
from ortnorm._ops import ATTENTION_OPS, BLOCK, CONVOLUTION_OPS, DOMAIN, PRODUCT_OPS, holds_norm
from ortnorm._report import count

_CLASSES_SHOWN = 20
_MEMBERS_SHOWN = 4


def run(arguments: argparse.Namespace, terminal: Terminal) -> int:
    with terminal.working() as progress:
        progress("reading", 0, 1)
        source = _files.load(arguments.model)
        stamp = source.stamp
        with about(source.label):
            progress("analyzing", 0, 1)
            found = dims.analyze(source.model).classes()
            ours = [(node.op_type, node.outputs[0].name or "", scope) for node, scope in _our_nodes(source.model)]
            fast_nodes = sum(fusion.is_fast(node) for node, _ in _our_nodes(source.model))
            report = rewrite_for_file(source, choices_of(arguments), progress)
    for warning in report.warnings:
        terminal.warn(warning)

    classes = sorted(found.items(), key=lambda entry: -len(entry[1]))
    as_data = {label: [{"value": name, "axis": axis} for name, axis in members] for label, members in classes}
    present = [{"op": op, "name": name, "scope": scope} for op, name, scope in ours]
    known = {
        "optimized_by": stamp and stamp._asdict(),
        "already_fused": present,
        "already_fast": fast_nodes,
        "dimensions": as_data,
    }
    terminal.data({"model": str(arguments.model), **report.to_dict(), **known})

    if ours:
        terminal.line(
            f"Already optimized: {count(len(ours), 'ortnorm node')}, with {_tally([op for op, _, _ in ours])}."
        )
    if stamp is not None:
        target = "a GPU" if stamp.for_gpu else "the CPU"
        convolutions, matmuls = ("with" if is_on else "without" for is_on in (stamp.convolutions, stamp.matmuls))
        terminal.line(
            f"Written by ortnorm {stamp.version} for {target}, "
            f"{convolutions} convolutions and {matmuls} matrix products."
        )
    if fast_nodes or (stamp is not None and stamp.precision == "fast"):
        terminal.line(f"The file allows fast precision in {count(fast_nodes, 'node')}.")
    if report.changed or not ours:
        terminal.line(f"{'Optimizing again' if ours else 'Optimizing'} would give: {report.summary()}")
    terminal.line()
    places = (((op,), f"{name} in {scope}" if scope else name) for op, name, scope in ours)
    terminal.table("Already fused", (">count", "op", "at"), rows_of(places, arguments.all))
    show_tables(report, terminal, every_node=arguments.all)
    if arguments.dimensions or arguments.all:
        _show_dimensions(classes, terminal, every_class=arguments.all)
    return 0


def _tally(ops: Sequence[str]) -> str:
    parts = [count(sum(map(holds_norm, ops)), "norm"), count(sum(op in CONVOLUTION_OPS for op in ops), "convolution")]
    for noun, members in (
        ("convolution block", {BLOCK}),
        ("matrix product", PRODUCT_OPS),
        ("attention", ATTENTION_OPS),
    ):
        if number := sum(op in members for op in ops):
            parts.append(count(number, noun))
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def _our_nodes(model: ir.Model) -> Iterator[tuple[ir.Node, str]]:
    for scope in scopes(model):
        nodes = walk(scope.graph, scope.name) if isinstance(scope, ir.Function) else walk(scope)
        yield from ((node, path) for node, path in nodes if node.domain == DOMAIN)


def _show_dimensions(
    classes: Sequence[tuple[str, Sequence[tuple[str, int]]]], terminal: Terminal, *, every_class: bool
) -> None:
    shown = classes if every_class else classes[:_CLASSES_SHOWN]
    rows = []
    for label, members in shown:
        examples = [f"{name}[{axis}]" for name, axis in members[:_MEMBERS_SHOWN]]
        rows.append((label, len(members), ", ".join(examples + ["..."] * (len(members) > _MEMBERS_SHOWN))))
    terminal.table("Dimension classes: axes that provably have the same size", ("size", ">axes", "such as"), rows)
    if not classes:
        terminal.line("No dynamic dimensions.")
    elif hidden := len(classes) - len(shown):
        terminal.line(f"--all shows {count(hidden, 'more size')}.")
