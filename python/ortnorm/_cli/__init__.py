"""The command line. Each command but `run` is a module with `run(arguments, terminal) -> exit status`."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence

from ortnorm._errors import FaultError, one_line

__all__ = ["main"]

_WRONG = 1
_REFUSED = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 when outputs differ or only ortnorm fails, or 2 when an argument or a file cannot be used."""
    from ortnorm._cli._parser import make_parser  # Each process under `run` imports this package, and needs no parser.

    arguments = make_parser().parse_args(argv)
    if arguments.command == "run":  # The script's errors, output and exit status are its own.
        importlib.import_module("ortnorm._cli._run").run(arguments)
        return 0
    from ortnorm._cli._terminal import Terminal

    try:
        command = importlib.import_module(f"ortnorm._cli._{arguments.command}")  # --help needs none of their imports.
        return int(command.run(arguments, Terminal(as_json=arguments.json)))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit.
        return _PIPE_CLOSED
    except (ValueError, OSError, RuntimeError, MemoryError) as error:
        print(f"ortnorm: error: {one_line(error) or 'out of memory'}", file=sys.stderr)
        return _WRONG if isinstance(error, FaultError) else _REFUSED
    except KeyboardInterrupt:
        return _INTERRUPTED
