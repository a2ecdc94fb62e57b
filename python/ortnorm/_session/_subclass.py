"""onnxruntime's InferenceSession, optimizing first."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import onnxruntime

from ortnorm._choices import Choices, Precision, checked_precision
from ortnorm._options import load_kernels
from ortnorm._report import Report
from ortnorm._session import _stock
from ortnorm._session._create import Request, create
from ortnorm._session._providers import ProviderOptions, Providers

if TYPE_CHECKING:
    from ortnorm._files import Source


class InferenceSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """An `onnxruntime.InferenceSession` that optimizes the model and registers the kernels before it loads.

    It takes onnxruntime's arguments, and an `onnx.ModelProto` or an `onnx_ir.Model` too. Whatever onnxruntime loads
    loads here: a model that cannot be rewritten runs as it is, with a RuntimeWarning. On an accelerator for which
    there are no kernels, nothing is fused. `convolutions=False` leaves the convolutions to onnxruntime, and
    `matmuls=False` the matrix products and attention. Their defaults, and `precision`, are as for `register`.
    """

    report: Report
    """What was fused for the current providers."""

    def __init__(
        self,
        model: Source | None = None,
        sess_options: onnxruntime.SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        path_or_bytes: Source | None = None,
        convolutions: bool | None = None,
        matmuls: bool | None = None,
        precision: Precision | None = None,
        **kwargs: Any,
    ) -> None:
        source = path_or_bytes if model is None else model
        if source is None or (model is not None and path_or_bytes is not None):
            raise TypeError("InferenceSession takes one model: first, or as `model` or `path_or_bytes`")
        choices = Choices(convolutions, matmuls, checked_precision(precision))
        if isinstance(source, bytearray | memoryview):
            source = bytes(source)
        load_kernels(options := onnxruntime.SessionOptions() if sess_options is None else sess_options)
        in_memory = None if isinstance(source, str | bytes | os.PathLike) else source

        self._request: Request | None = None
        if cause := _stock.mismatch():
            self.report = Report(warnings=[_stock.warn(f"ortnorm runs this model as it is: {cause}")])
            if in_memory is not None:
                from ortnorm._files import load

                source = load(in_memory).to_proto().SerializeToString()
        else:
            disabled = frozenset(kwargs.get("disabled_optimizers") or ())
            self._request = Request(choices, disabled, in_memory)
            if in_memory is not None:
                source = b""
        super().__init__(source, options, providers, provider_options, **kwargs)

    def _create_inference_session(self, *args: Any, **kwargs: Any) -> None:
        if self._request is None:
            super()._create_inference_session(*args, **kwargs)
        else:
            create(self, super()._create_inference_session, self._request, *args, **kwargs)
