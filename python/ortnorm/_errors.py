"""The error that the rewriter raises for a user's model or file."""


class ModelError(ValueError):
    """A model or file cannot be used. The message is one line: what, the value and the rule."""
