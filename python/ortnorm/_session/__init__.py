"""Sessions that rewrite their model first: `InferenceSession`, `patch` and `register(optimize=True)`.

onnx and the rewriter take a second to import, so only `_rewrite` and what it uses import them.
"""

import onnxruntime  # noqa: F401 A patch that waits for this imports `_hook`, which must not be half loaded then.

from ortnorm._session._hook import keep_installed
from ortnorm._session._subclass import InferenceSession

__all__ = ["InferenceSession", "keep_installed"]
