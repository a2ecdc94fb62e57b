"""The one way in which an optimized session comes about: rewrite, start, and on any failure start the original."""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime

from ortnorm import _stamp, _wire
from ortnorm._choices import Choices, Settings
from ortnorm._errors import ModelError, one_line
from ortnorm._options import STANDARD_KEY, config_entry, load_kernels, prepacks, stored_choices
from ortnorm._report import Report
from ortnorm._session import _stock
from ortnorm._session._providers import Device, ProviderOptions, Providers, cuda_obstacle, device_of, expected_device
from ortnorm._session._supplied import Supplied
from ortnorm._version import __version__

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir

_warn_once = functools.cache(_stock.warn)


@dataclasses.dataclass(frozen=True)
class Request:
    """What a session was asked for. It holds for each time that onnxruntime makes the native session anew."""

    choices: Choices
    """An open one is left to the session's options, and then to `defaults`."""
    disabled_optimizers: frozenset[str]
    in_memory: onnx.ModelProto | ir.Model | None = None
    """The model, if it is an object, which onnxruntime cannot load by itself."""
    defaults: Choices = dataclasses.field(default_factory=Choices)
    fuses: bool = True
    """False if the options ask for `standard_ops` or a precision alone."""

    def settings(self, options: onnxruntime.SessionOptions, device: Device) -> Settings:
        choices = self.choices.over(stored_choices(options)).over(self.defaults)
        return choices.settle(for_gpu=device is not Device.CPU, prepacks=prepacks(options))


def create(
    session: onnxruntime.InferenceSession,
    stock: Callable[..., None],
    request: Request,
    providers: Providers,
    provider_options: ProviderOptions,
    disabled_optimizers: object = None,
) -> None:
    """Takes the place of `stock`, onnxruntime's own method on `session`, and leaves the report on the session.

    onnxruntime passes `disabled_optimizers` only the first time, so those of `request` are used.
    """
    creation = _Creation(session, request, lambda disabled: stock(providers, provider_options, disabled))
    with _stock.unhooked():
        # Providers may also be set on the options, or fail to start, and only a session can tell.
        creation.load(expected := expected_device(providers, creation.options))
        obstacle = cuda_obstacle(session)
        actual = Device.OTHER if obstacle else device_of(session.get_providers())
        if actual is not expected:
            creation.load(actual)
    if obstacle and request.fuses:
        creation.report.warnings.append(_warn_once(f"ortnorm fuses nothing for the CUDA provider: {obstacle}"))
    if not request.fuses and creation.report.precision == "fast" and not creation.report.fast_nodes:
        cause = "the model has no node that takes it, and none is made without optimize=True"
        creation.report.warnings.append(_stock.warn(f"ortnorm's fast precision has no effect: {cause}"))
    if isinstance(getattr(session, "report", creation.report), Report):  # A subclass may have a use for the name.
        session.report = creation.report
    log(session, creation.outcome)


def log(session: onnxruntime.InferenceSession, outcome: str) -> None:
    logging.getLogger("ortnorm").info("%s", one_line(f"{session._model_path or 'a model in memory'}: {outcome}"))


class _Creation:
    def __init__(
        self, session: onnxruntime.InferenceSession, request: Request, stock: Callable[[set[str]], None]
    ) -> None:
        self.options = session._sess_options or onnxruntime.SessionOptions()
        self.report = Report()
        self.outcome = ""
        """What was fused or why not, as a sentence."""
        self._session, self._request, self._stock = session, request, stock
        self._original = session._model_path or session._model_bytes
        if session._model_path and Path(session._model_path).is_fifo():  # A pipe can be read only once.
            self._original = Path(session._model_path).read_bytes()
        self._serves_standard = config_entry(self.options, STANDARD_KEY) == "1"
        self._serves_everything = False

    def load(self, device: Device) -> None:
        try:
            self._load(device)
        except Exception as error:
            if not (self._serves_standard and _stock.is_native(error)):
                raise
            self._serves_everything = True  # onnxruntime may have no kernel for a node that was left to it.
            self._load(device)
        if self._serves_standard and (saved := self.options.optimized_model_filepath):
            from ortnorm._session._standard import restore

            restore(saved)

    def _load(self, device: Device) -> None:
        """Starts on the rewritten model, or else on the original."""
        self.report = Report()
        try:
            is_started = self._start_rewritten(device)
        except Exception as failure:  # Even a fault of the rewriter's must not stop a model that onnxruntime loads.
            if self._request.in_memory is None:
                return self._start_original(failure)
            if isinstance(failure, ModelError):
                self._session.disable_fallback()  # onnxruntime would take a ValueError for a provider's failure.
            raise
        if not is_started:
            self._start(self._original)

    def _start_rewritten(self, device: Device) -> bool:
        """False if the original is as good."""
        load_kernels(self.options)
        request, settings = self._request, self._request.settings(self.options, device)
        if _wire.is_ort_format(self._original):
            self.outcome = "nothing is fused in a model in .ort format."
            return False
        if (stamp := self._matching_stamp(device, settings)) is not None:
            self.report = Report(precision=stamp.precision, fast_nodes=stamp.fast_nodes)
            self.outcome = f"ortnorm {__version__} has optimized it already."
            return False

        from ortnorm._session._rewrite import rewritten

        serves = self._serves_standard and device is Device.CPU
        with rewritten(
            self._original if request.in_memory is None else request.in_memory,
            self.options,
            device,
            fuses=request.fuses,
            settings=settings,
            standard_nodes="all" if self._serves_everything else "most" if serves else "none",
        ) as (model, self.report):
            is_other = device is Device.OTHER
            self.outcome = "nothing is fused for this session's providers." if is_other else self.report.explain()
            if model is self._original:
                return False
            self._start(model)
        return True

    def _matching_stamp(self, device: Device, settings: Settings) -> _stamp.Stamp | None:
        """The model's, if `optimize` has made the very rewrite that this session would."""
        if device is Device.OTHER or self._serves_standard:
            return None
        if (stamp := _stamp.read(self._original)) is None or not stamp.matches(__version__, settings):
            return None
        is_replaced = any(map(Supplied(self.options).has_initializer, _stamp.initializer_names(self._original)))
        return None if is_replaced else stamp

    def _start_original(self, cause: Exception) -> None:
        self.report = Report(disabled_optimizers=self.report.disabled_optimizers)
        try:
            self._start(self._original)
        except Exception as error:
            if _stock.is_native(error) and _stock.is_native(cause):
                raise cause  # noqa: B904 The original's error may blame an op that the rewrite supplies.
            if _stock.is_native(error) and isinstance(cause, ModelError):
                raise type(error)(one_line(f"{cause} ({error})")) from None
            raise
        self.outcome = f"it runs as it is: {cause}"
        self.report.warnings.append(_stock.warn(f"ortnorm runs this model as it is: {cause}"))

    def _start(self, model: str | bytes) -> None:
        """onnxruntime's method reads the model and the options from the session."""
        session = self._session
        before = session._model_path, session._model_bytes
        session._sess_options = self.options
        session._model_path, session._model_bytes = (model, None) if isinstance(model, str) else (None, model)
        try:
            self._stock(self._disabled())
        finally:
            session._model_path, session._model_bytes = before

    def _disabled(self) -> set[str]:
        return {*self._request.disabled_optimizers, *self.report.disabled_optimizers}
