"""Reaching the sessions that other code makes, by wrapping one method of onnxruntime's class."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import onnxruntime

from ortnorm._choices import Choices
from ortnorm._options import OPTIMIZE_KEY, PRECISION_KEY, STANDARD_KEY, config_entry
from ortnorm._session import _stock
from ortnorm._session._create import Request, create, log
from ortnorm._session._providers import ProviderOptions, Providers

_REQUEST = "_ortnorm_request"
"""The attribute of a session that holds what was asked when it was made."""


class _Hook:
    """The wrapper is on the class while anyone holds it. Holders may leave in any order, from any thread."""

    def __init__(self) -> None:
        self.holders: tuple[object, ...] = ()  # Replaced whole, so that it can be read without the lock.
        self.patches: dict[object, Choices] = {}
        """Those holders that are patches, each with its choices."""
        self._lock = threading.RLock()
        self._wrapper: Any = None

    def hold(self, holder: object) -> None:
        with self._lock:
            if cause := _stock.mismatch():
                _stock.warn(f"ortnorm runs models as they are: {cause}")
                return
            if (method := getattr(onnxruntime.InferenceSession, _stock.METHOD)) is not self._wrapper:
                self._wrapper = _wrap(method)
                setattr(onnxruntime.InferenceSession, _stock.METHOD, self._wrapper)
            if holder not in self.holders:
                self.holders += (holder,)

    def release(self, holder: object) -> None:
        with self._lock:
            self.holders = tuple(other for other in self.holders if other is not holder)
            # If another library has wrapped the method since, ours stays beneath it and passes every call on.
            method = getattr(onnxruntime.InferenceSession, _stock.METHOD, None)
            if not self.holders and method is not None and method is self._wrapper:
                setattr(onnxruntime.InferenceSession, _stock.METHOD, self._wrapper.__wrapped__)


_hook = _Hook()


def hold_patch(patch: object, choices: Choices) -> None:
    _hook.patches[patch] = choices
    _hook.hold(patch)


def release_patch(patch: object) -> None:
    _hook.release(patch)
    _hook.patches.pop(patch, None)


def keep_installed() -> None:
    """From now on, a session rewrites its model if its options ask for that. Nothing tells when they are all gone."""
    _hook.hold(OPTIMIZE_KEY)


def _wrap(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def wrapper(
        self: onnxruntime.InferenceSession,
        providers: Providers,
        provider_options: ProviderOptions,
        disabled_optimizers: Any = None,
    ) -> None:
        if _stock.is_unhooked() or (request := _request_of(self, disabled_optimizers)) is None:
            stock(self, providers, provider_options, disabled_optimizers)
        else:
            create(self, functools.partial(stock, self), request, providers, provider_options)

    return wrapper


def _request_of(session: onnxruntime.InferenceSession, disabled_optimizers: Any) -> Request | None:
    """None for a session that is to be left alone."""
    state = vars(session)
    if _REQUEST not in state:
        patches = list(_hook.patches.values())
        if not state.keys() >= {"_sess_options", "_model_path", "_model_bytes"}:
            return None
        options = state["_sess_options"]
        if options is not None and not isinstance(options, onnxruntime.SessionOptions):
            return None  # onnxruntime has its own error for that.
        asked = [key for key in (OPTIMIZE_KEY, STANDARD_KEY) if options and config_entry(options, key) == "1"]
        if patches and options is not None and options.optimized_model_filepath and OPTIMIZE_KEY not in asked:
            patches = []  # Whoever saves a model expects one that onnxruntime alone can load.
            log(session, "nothing is fused in a session that saves its model.")
        if not (patches or asked or (options and config_entry(options, PRECISION_KEY))):
            return None
        state[_REQUEST] = Request(
            Choices(),
            frozenset(disabled_optimizers or ()),
            defaults=patches[-1] if patches else Choices(),
            fuses=bool(patches) or OPTIMIZE_KEY in asked,
        )
        # The reference is weak so that dropping the session still frees its weights at once.
        state[_stock.METHOD] = functools.partial(_create_again, weakref.ref(session))
    request: Request = state[_REQUEST]
    return request


def _create_again(reference: weakref.ref[Any], *args: Any, **kwargs: Any) -> None:
    """Keeps a session optimized through `set_providers` after its patch has ended."""
    session, holder = reference(), object()
    _hook.hold(holder)
    try:
        getattr(type(session), _stock.METHOD)(session, *args, **kwargs)
    finally:
        _hook.release(holder)
