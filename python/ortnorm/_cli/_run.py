"""`ortnorm run`."""

from __future__ import annotations

import contextlib
import os
import re
import runpy
import sys
from typing import TYPE_CHECKING

from ortnorm._choices import PRECISIONS, Choices
from ortnorm._patch import Patch

if TYPE_CHECKING:
    import argparse

_FLAGS = "ORTNORM_RUN"
"""The variable that hands the command's flags down to the processes under it."""
_SWITCHES = ("convolutions", "matmuls")


def run(arguments: argparse.Namespace) -> None:
    """Runs the program as `python` or the shell would."""
    program, *sys.argv[1:] = arguments.program
    flags = [f"no-{name}" for name in _SWITCHES if getattr(arguments, name) is False]
    flags += [arguments.precision] if arguments.precision else []
    os.environ[_FLAGS] = " ".join(flags + ["verbose"] * arguments.verbose)
    site = os.path.join(os.path.dirname(__file__), "_site")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (site, os.environ.get("PYTHONPATH"))))
    if arguments.executable is not None:
        return _become(arguments.executable, arguments.program)
    patch_as_asked()
    if not getattr(sys.flags, "safe_path", False):  # The first entry is then the folder of our own launcher.
        sys.path[0] = os.getcwd() if arguments.module else os.path.dirname(os.path.realpath(program))
    if arguments.module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program, run_name="__main__")


def patch_as_asked() -> None:
    """The patch stays, since a program's threads may outlive its main code."""
    flags = os.environ.get(_FLAGS, "").split()
    convolutions, matmuls = (False if f"no-{name}" in flags else None for name in _SWITCHES)
    Patch(Choices(convolutions, matmuls, next((name for name in PRECISIONS if name in flags), None)))
    if "verbose" in flags:
        import logging

        handler, logger = logging.StreamHandler(), logging.getLogger("ortnorm")
        handler.setFormatter(logging.Formatter("ortnorm: %(message)s"))
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)


def shebang(path: str) -> str:
    """Empty if the file has none, or cannot be read."""
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        if file.read(2) == "#!":
            return file.readline()
    return ""


def _become(executable: str, words: list[str]) -> None:
    if flag := re.search(r"python\S* +(-\w*[EIS]\w*)", shebang(executable)):
        cause = f"{executable} starts Python with {flag[1]}, which ignores the patch"
        print(f"ortnorm: warning: {cause}; give `run` that path in place of the name", file=sys.stderr, flush=True)
    if os.name == "posix":
        os.execv(executable, words)
    import subprocess

    sys.exit(subprocess.call([executable, *words[1:]]))  # Windows cannot replace a process.
