"""`ortnorm run` puts this folder on PYTHONPATH, so that each Python process under it starts with a patch."""

import atexit
import importlib
import os
import sys


def _warn_if_missed() -> None:
    if "onnxruntime" in sys.modules:
        print(f"ortnorm: warning: {sys.executable} has no ortnorm, so its sessions ran as they are", file=sys.stderr)


try:
    from ortnorm._cli._run import patch_as_asked
except ImportError:
    atexit.register(_warn_if_missed)
else:
    patch_as_asked()

# This file hides the environment's own sitecustomize.
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != os.path.dirname(os.path.abspath(__file__))]
_this = sys.modules.pop(__name__)
try:
    importlib.import_module(__name__)
except ModuleNotFoundError as error:
    sys.modules[__name__] = _this
    if error.name != __name__:
        raise
