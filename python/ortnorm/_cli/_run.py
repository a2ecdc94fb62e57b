"""`ortnorm run`."""

from __future__ import annotations

import argparse
import os
import runpy
import sys

from ortnorm._session import patch


def run(arguments: argparse.Namespace) -> None:
    """Runs the program as `python` would. The patch stays, since the program's threads may outlive its main code."""
    program, *sys.argv[1:] = arguments.program
    patch(convolutions=arguments.convolutions)
    if not getattr(sys.flags, "safe_path", False):  # The first entry is then the folder of our own launcher.
        sys.path[0] = os.getcwd() if arguments.module else os.path.dirname(os.path.realpath(program))
    if arguments.module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program, run_name="__main__")
