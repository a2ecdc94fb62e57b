"""`register`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ortnorm._choices import Choices, Precision, checked_precision
from ortnorm._options import (
    OPTIMIZE_KEY,
    STANDARD_KEY,
    check_type,
    config_entry,
    load_kernels,
    set_flag,
    store_choices,
)
from ortnorm._probe import has_op

if TYPE_CHECKING:
    import onnxruntime


def register(
    session_options: onnxruntime.SessionOptions,
    *,
    optimize: bool = False,
    convolutions: bool | None = None,
    matmuls: bool | None = None,
    precision: Precision | None = None,
    standard_ops: bool = False,
    extensions: bool = False,
) -> onnxruntime.SessionOptions:
    """Gives sessions made from these options the `ai.ortnorm` kernels, and returns the options.

    It can be called any number of times; what one call has added stays.

    Args:
        session_options: The options to change.
        optimize: Sessions made from these options rewrite their model first, as `InferenceSession` does, and have its
            `report`. Without it, only the `ai.ortnorm` nodes that a model already has use the kernels.
        convolutions: False makes that rewrite leave the convolutions to onnxruntime.
        matmuls: The same for matrix products and attention. By default they follow `convolutions`, and are left if
            the options have `session.disable_prepacking`.
        precision: "fast" lets nodes multiply in 16 bits, and "full" forbids it. Either also holds for the nodes that a
            model already has, with or without `optimize`. By default those stay as written, and new ones are "full".
        standard_ops: Also serve the standard and `com.microsoft` norm nodes, and Pow, in place of onnxruntime's own
            kernels, except those that it folds or fuses away. Nothing is fused. Meant for CPU sessions.
        extensions: Also load onnxruntime-extensions.
    """
    check_type(session_options)
    choices = Choices(convolutions, matmuls, checked_precision(precision))
    if extensions and not has_op(session_options, "ai.onnx.contrib", "NegPos"):
        session_options.register_custom_ops_library(_extensions_path())
    load_kernels(session_options, standard_ops=standard_ops)
    store_choices(session_options, choices)
    if optimize or precision or config_entry(session_options, STANDARD_KEY) == "1":
        from ortnorm._session import keep_installed

        keep_installed()
    if optimize:
        set_flag(session_options, OPTIMIZE_KEY, True)
    return session_options


def _extensions_path() -> str:
    try:
        import onnxruntime_extensions
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "register: extensions=True needs the onnxruntime-extensions package, which is ortnorm's `extensions` extra"
        ) from error
    return str(onnxruntime_extensions.get_library_path())
