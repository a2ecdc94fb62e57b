"""`ortnorm inspect`."""

from __future__ import annotations

import argparse

from ortnorm import _files, dims
from ortnorm._api import rewrite_for_file
from ortnorm._cli._tables import show_report
from ortnorm._cli._terminal import Terminal, count
from ortnorm._errors import about

_CLASSES_SHOWN = 20
_MEMBERS_SHOWN = 4


def run(arguments: argparse.Namespace, terminal: Terminal) -> int:
    with terminal.working() as progress:
        progress("reading", 0, 1)
        source = _files.load(arguments.model)
        with about(source.label):
            progress("analyzing", 0, 1)
            found = dims.analyze(source.model).classes()
            report = rewrite_for_file(source.model, arguments.convolutions, progress)
    for warning in report.warnings:
        terminal.warn(warning)

    classes = sorted(found.items(), key=lambda entry: -len(entry[1]))
    as_data = {label: [{"value": name, "axis": axis} for name, axis in members] for label, members in classes}
    terminal.data({"model": str(arguments.model), **report.to_dict(), "dimensions": as_data})

    shown = classes if arguments.all else classes[:_CLASSES_SHOWN]
    rows = []
    for label, members in shown:
        examples = [f"{name}[{axis}]" for name, axis in members[:_MEMBERS_SHOWN]]
        rows.append((label, len(members), ", ".join(examples + ["..."] * (len(members) > _MEMBERS_SHOWN))))
    terminal.table("Dimension classes: axes that provably have the same size", ("size", ">axes", "such as"), rows)
    if not classes:
        terminal.line("No dynamic dimensions.")
    elif hidden := len(classes) - len(shown):
        terminal.line(f"--all shows {count(hidden, 'more size')}.")
        terminal.line()
    show_report(report, terminal, every_node=arguments.all)
    return 0
