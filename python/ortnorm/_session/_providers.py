"""What the execution providers of a session allow the rewriter to do."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import Any

import onnxruntime

Providers = Sequence[str | tuple[str, dict[Any, Any]]] | None
ProviderOptions = Sequence[dict[Any, Any]] | None

_CUDA = "CUDAExecutionProvider"
_ON_THE_HOST = frozenset({"CPUExecutionProvider", "AzureExecutionProvider"})  # Azure's takes no node.


class Device(enum.Enum):
    """Where a session runs its nodes."""

    CPU = enum.auto()
    CUDA = enum.auto()
    OTHER = enum.auto()
    """An accelerator for which there are no kernels: a node of ours would move its work to the CPU."""


def device_of(providers: Iterable[str]) -> Device:
    accelerators = set(providers) - _ON_THE_HOST
    if accelerators == {_CUDA}:
        from ortnorm import _core

        return Device.CUDA if _core.cuda_built() else Device.OTHER
    return Device.OTHER if accelerators else Device.CPU


def cuda_obstacle(session: onnxruntime.InferenceSession) -> str | None:
    """Why our kernels cannot run on the CUDA device of a session, if it has no other accelerator."""
    if set(session.get_providers()) - _ON_THE_HOST != {_CUDA}:
        return None
    from ortnorm import _core

    if not _core.cuda_built():
        return "it was built without CUDA; install it from the folder gpu/"
    return _core.cuda_obstacle(int(session.get_provider_options()[_CUDA].get("device_id", 0)))


def expected_device(providers: Providers, options: onnxruntime.SessionOptions) -> Device:
    """A guess from the arguments. Only the session can tell which providers have started."""
    if not providers and hasattr(options, "has_providers") and options.has_providers():
        return Device.OTHER
    named = [provider[0] if isinstance(provider, tuple) else provider for provider in providers or ()]
    return device_of(name for name in onnxruntime.get_available_providers() if name in named)
