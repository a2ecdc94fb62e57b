"""Everything that the commands print. Text from a model stays text: no markup and no escapes get through."""

from __future__ import annotations

import contextlib
import json
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ortnorm._errors import printable

_PIPE_WIDTH = 200
_LOG_SECONDS = 10


class Terminal:
    """Results go to standard output, either as text or as JSON. Warnings and progress go to standard error."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._out = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
        self._err = Console(stderr=True)

    def data(self, result: Mapping[str, Any]) -> None:
        if self._as_json:
            print(json.dumps(result, indent=2, allow_nan=False), flush=True)

    def line(self, text: str = "", style: str = "") -> None:
        if not self._as_json:
            self._out.print(self._text(text, style), soft_wrap=True)

    def table(self, title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Prints nothing without rows. A column whose name starts with > is aligned right."""
        if self._as_json:
            return
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in columns:
            table.add_column(column.lstrip(">"), justify="right" if column[0] == ">" else "left", overflow="fold")
        for row in rows:
            table.add_row(*(self._text(str(cell)) for cell in row))
        if table.rows:
            self.line(title, "bold")
            self._out.print(table)
            self.line()

    def warn(self, message: str) -> None:
        self._err.print(self._text(f"ortnorm: warning: {message}", "yellow"), soft_wrap=True)

    @contextlib.contextmanager
    def working(self) -> Iterator[Callable[[str, int, int], None]]:
        """Gives a callback for (stage, done, total), and prints the warnings raised inside once the work is over."""
        with (
            warnings.catch_warnings(record=True) as caught,
            self._bar() if sys.stderr.isatty() else self._log() as tell,
        ):
            for category in (UserWarning, RuntimeWarning):
                warnings.simplefilter("always", category)
            yield tell
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            self.warn(message)

    @contextlib.contextmanager
    def _bar(self) -> Iterator[Callable[[str, int, int], None]]:
        columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TimeElapsedColumn()
        # No thread of its own redraws the bar: it would disturb a benchmark.
        with progress.Progress(*columns, console=self._err, transient=True, auto_refresh=False) as bar:
            task = bar.add_task("")
            shown = ("", 0.0)

            def tell(stage: str, done: int, total: int) -> None:
                nonlocal shown
                if stage != shown[0] or time.monotonic() - shown[1] > 0.1:
                    shown = (stage, time.monotonic())
                    bar.update(task, description=stage, completed=min(done / max(1, total), 0.999), total=1)
                    bar.refresh()

            yield tell

    @contextlib.contextmanager
    def _log(self) -> Iterator[Callable[[str, int, int], None]]:
        last = time.monotonic()

        def tell(stage: str, done: int, total: int) -> None:
            nonlocal last
            if time.monotonic() - last > _LOG_SECONDS:
                last = time.monotonic()
                print(f"ortnorm: {stage}, {done / max(1, total):.0%}", file=sys.stderr, flush=True)

        yield tell

    def _text(self, text: str, style: str = "") -> Text:
        encoding = self._out.encoding
        return Text(printable(text).encode(encoding, "backslashreplace").decode(encoding), style)
