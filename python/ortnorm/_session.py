"""onnxruntime's InferenceSession, optimizing first."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import onnxruntime

from ortnorm import _blocked, _files, fusion, lowering
from ortnorm._errors import ModelError, about, one_line
from ortnorm._ops import DOMAIN
from ortnorm._register import config_entry, register
from ortnorm._report import Report

__all__ = ["InferenceSession"]

Providers = Sequence[str | tuple[str, dict[Any, Any]]] | None
ProviderOptions = Sequence[dict[Any, Any]] | None

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_ON_THE_HOST = frozenset({"CPUExecutionProvider", "AzureExecutionProvider"})  # Azure's takes no node.


class InferenceSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """An `onnxruntime.InferenceSession` that optimizes the model and registers the kernels before it loads.

    It takes onnxruntime's arguments, and an `onnx.ModelProto` or an `onnx_ir.Model` too. Whatever onnxruntime loads
    loads here: a model that cannot be rewritten runs as it is, with a RuntimeWarning. On an accelerator for which
    there are no kernels, nothing is fused.
    """

    report: Report
    """What was fused for the current providers."""

    # The base class's, which it reads each time that it makes the native session.
    _model_path: str | None
    _model_bytes: bytes | None
    _sess_options: onnxruntime.SessionOptions

    def __init__(
        self,
        model: _files.Source | None = None,
        sess_options: onnxruntime.SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        path_or_bytes: _files.Source | None = None,
        **kwargs: Any,
    ) -> None:
        source = path_or_bytes if model is None else model
        if source is None or (model is not None and path_or_bytes is not None):
            raise TypeError("InferenceSession takes one model: first, or as `model` or `path_or_bytes`")
        self._source = bytes(source) if isinstance(source, bytearray | memoryview) else source
        self._disabled = set(kwargs.get("disabled_optimizers") or ())
        options = register(onnxruntime.SessionOptions() if sess_options is None else sess_options)
        is_object = isinstance(source, onnx.ModelProto | ir.Model)
        super().__init__(b"" if is_object else self._source, options, providers, provider_options, **kwargs)

    def _create_inference_session(
        self, providers: Providers, provider_options: ProviderOptions, disabled_optimizers: object = None
    ) -> None:
        """onnxruntime calls this from its constructor, from `set_providers`, and when it falls back to the CPU."""
        options = self._sess_options
        create = super()._create_inference_session
        original = self._model_path, self._model_bytes

        def start(model: str | bytes | None) -> None:
            self._sess_options = options
            if model is not None:
                self._model_path, self._model_bytes = (model, None) if isinstance(model, str) else (None, model)
            try:
                create(providers, provider_options, self._disabled | set(self.report.disabled_optimizers))
            finally:
                self._model_path, self._model_bytes = original

        # Providers may also be set on the options, or fail to start, and only a session can tell.
        expected = _expected_providers(providers, options)
        self._load(expected, options, start)
        if _have_kernels(self.get_providers()) != _have_kernels(expected):
            self._load(self.get_providers(), options, start)

    def _load(
        self, providers: list[str], options: onnxruntime.SessionOptions, start: Callable[[str | bytes | None], None]
    ) -> None:
        """Starts on the rewritten model, or else on the original, which is `start(None)`."""
        self.report = Report()
        if _files.is_ort_format(self._source):
            return start(None)
        is_object = isinstance(self._source, onnx.ModelProto | ir.Model)
        data_folder = _data_folder(options)
        try:
            source = _files.load(self._source, data_folder=data_folder)
            self.report, changed = _rewrite(source, _have_kernels(providers))
        except Exception as refusal:  # Even a fault of the rewriter's must not stop a model that onnxruntime loads.
            if is_object:
                self.disable_fallback()  # The base class would take a ValueError for a provider's failure.
                raise
            return self._start_original(refusal, start)
        if not changed and not is_object:
            return start(None)
        try:
            blocked = _ON_THE_HOST.issuperset(providers) and _blocked.applies(source.model, options)
            with _files.staged(source.to_proto(), source, data_folder) as model:
                if not (blocked and isinstance(model, bytes) and self._start_blocked(model, start)):
                    start(model)
        except Exception as failure:  # onnxruntime's errors have no base class of their own.
            if is_object:
                raise
            self._start_original(failure, start)

    def _start_blocked(self, model: bytes, start: Callable[[bytes], None]) -> bool:
        with contextlib.suppress(Exception):  # It is only an opportunity: any real fault shows in the ordinary load.
            if laid_out := _blocked.rewrite(model, self._disabled | set(self.report.disabled_optimizers)):
                start(laid_out)
                return True
        return False

    def _start_original(self, cause: Exception, start: Callable[[None], None]) -> None:
        self.report = Report(disabled_optimizers=self.report.disabled_optimizers)
        try:
            start(None)
        except Exception as error:
            if isinstance(cause, ModelError) and type(error).__module__.startswith("onnxruntime."):
                raise type(error)(one_line(f"{cause} ({error})")) from None
            raise
        self.report.warnings.append(one_line(f"ortnorm runs this model as it is: {cause}"))
        warnings.warn(self.report.warnings[-1], RuntimeWarning, stacklevel=6)


def _rewrite(source: _files.Loaded, fuse: bool) -> tuple[Report, bool]:
    """Fuses, or else clears the model of our nodes, which would run on the CPU. Also says whether it changed."""
    with about(source.label):
        if fuse:
            report = fusion.fuse(source.model)
            # onnxruntime cannot infer types through a function that holds one of our nodes; attaching inlines it.
            nodes = (node for function in source.model.functions.values() for node in function.all_nodes())
            changed = report.changed or any(node.domain == DOMAIN for node in nodes)
            if changed:
                lowering.attach_functions(source.model)
            return report, changed
        has_our_nodes = DOMAIN in source.model.opset_imports
        if has_our_nodes:
            lowering.to_onnx(source.model)
        return fusion.scan(source.model), has_our_nodes


def _data_folder(options: onnxruntime.SessionOptions) -> Path | None:
    """Where the options say that external data is. Never set it here: it would stay for their next model."""
    folder = config_entry(options, _DATA_FOLDER)
    return Path(folder) if folder else None


def _expected_providers(providers: Providers, options: onnxruntime.SessionOptions) -> list[str]:
    if not providers and hasattr(options, "has_providers") and options.has_providers():
        return ["a provider set on the options"]
    named = [provider[0] if isinstance(provider, tuple) else provider for provider in providers or ()]
    return [name for name in onnxruntime.get_available_providers() if name in named]


def _have_kernels(providers: Iterable[str]) -> bool:
    """Whether our nodes would run where the nodes that they replace would."""
    accelerators = set(providers) - _ON_THE_HOST
    if accelerators == {"CUDAExecutionProvider"}:
        from ortnorm import _core

        return bool(_core.cuda_built())
    return not accelerators
