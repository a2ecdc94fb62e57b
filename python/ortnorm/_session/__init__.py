"""Sessions that rewrite their model first: `InferenceSession`, `patch` and `register(optimize=True)`.

onnx and the rewriter take a second to import, so only `_rewrite` and what it uses import them.
"""

from ortnorm._session._hook import hold_patch, keep_installed, release_patch
from ortnorm._session._subclass import InferenceSession

__all__ = ["InferenceSession", "hold_patch", "keep_installed", "release_patch"]
