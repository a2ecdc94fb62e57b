"""Sessions that rewrite their model first: `InferenceSession`, `patch` and `register(optimize=True)`."""

from ortnorm._session._hook import keep_installed, patch
from ortnorm._session._probe import has_op
from ortnorm._session._subclass import InferenceSession

__all__ = ["InferenceSession", "has_op", "keep_installed", "patch"]
