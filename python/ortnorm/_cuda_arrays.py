"""The array functions on CUDA arrays.

DLPack says where an array is, but neither which stream its library is working on nor how to allocate beside it. A small
adapter for each library answers those; the extension module calls it for results and scratch.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ortnorm import _core

__all__ = ["on_cuda", "run"]

_CUDA_DEVICE_TYPES = (2, 13)  # DLPack's device memory and managed memory


def on_cuda(value: object) -> bool:
    locate = getattr(value, "__dlpack_device__", None)
    return locate is not None and locate()[0] in _CUDA_DEVICE_TYPES


class _Library(ABC):
    """One array library, on one device."""

    name: str

    def __init__(self, module: Any, device: int) -> None:
        self.module = module
        self.device = device

    @abstractmethod
    def owns(self, value: object) -> bool: ...

    @abstractmethod
    def selected(self) -> AbstractContextManager[object]:
        """Makes the device current. The methods below are only called inside this."""

    @abstractmethod
    def stream(self) -> int: ...

    @abstractmethod
    def empty(self, shape: Sequence[int], dtype: str) -> Any: ...

    @abstractmethod
    def copy(self, target: Any, source: Any) -> None: ...

    @abstractmethod
    def scalar(self, value: float, dtype: str) -> Any:
        """Filled by a kernel: a copy from the host could not be captured in a CUDA graph."""

    def export(self, op: str, name: str, array: Any) -> object:
        if not self.owns(array):
            raise TypeError(f"{op}: {name} is a {type(array).__name__}, but it must be a {self.name} on X's device")
        kind, device = array.__dlpack_device__()
        if kind not in _CUDA_DEVICE_TYPES or device != self.device:
            raise ValueError(f"{op}: {name} is on {array.device}, but it must be on X's device, CUDA {self.device}")
        # -1 asks for no synchronization: the kernels go on the very stream that the library is using.
        return self.plain(op, name, array).__dlpack__(stream=-1)

    def plain(self, op: str, name: str, array: Any) -> Any:
        return array


class _Torch(_Library):
    name = "PyTorch tensor"

    def owns(self, value: object) -> bool:
        return isinstance(value, self.module.Tensor)

    def selected(self) -> Any:
        return self.module.cuda.device(self.device)

    def stream(self) -> int:
        return int(self.module.cuda.current_stream().cuda_stream)

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        return self.module.empty(shape, dtype=getattr(self.module, dtype), device="cuda")

    def copy(self, target: Any, source: Any) -> None:
        target.copy_(source)

    def scalar(self, value: float, dtype: str) -> Any:
        return self.module.full((), value, dtype=getattr(self.module, dtype), device="cuda")

    def plain(self, op: str, name: str, array: Any) -> Any:
        if array.is_neg():
            raise ValueError(f"{op}: {name} is a lazily negated view, but DLPack needs it resolved: use resolve_neg()")
        if not array.requires_grad:
            return array
        if self.module.is_grad_enabled():
            raise ValueError(f"{op}: {name} requires a gradient, but there is no backward pass: use torch.no_grad()")
        return array.detach()


class _CuPy(_Library):
    name = "CuPy array"

    def owns(self, value: object) -> bool:
        return isinstance(value, self.module.ndarray)

    def selected(self) -> Any:
        return self.module.cuda.Device(self.device)

    def stream(self) -> int:
        return int(self.module.cuda.get_current_stream().ptr)

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        if dtype == "bfloat16":
            import ml_dtypes

            return self.module.empty(shape, ml_dtypes.bfloat16)
        return self.module.empty(shape, dtype)

    def copy(self, target: Any, source: Any) -> None:
        target[...] = source

    def scalar(self, value: float, dtype: str) -> Any:
        return self.module.full((), value, dtype)


def _library_of(op: str, x: Any) -> _Library:
    for module_name, adapter in (("torch", _Torch), ("cupy", _CuPy)):
        module = sys.modules.get(module_name)
        if module is not None and (library := adapter(module, x.__dlpack_device__()[1])).owns(x):
            return library
    raise TypeError(
        f"{op}: X is a {type(x).__name__} on a CUDA device, but there it must be a PyTorch tensor or a CuPy array; "
        "their from_dlpack converts it without a copy"
    )


def run(
    op: str, inputs: Sequence[Any], attributes: Mapping[str, Any], wanted: Sequence[int], out: Any = None
) -> list[Any]:
    """As `_core.run`, for a first input that is on a CUDA device. The work is queued, not waited for."""
    if not _core.cuda_built():
        raise TypeError(
            f"{op}: X is on a CUDA device, but ortnorm was built without CUDA; "
            "install it with -C cmake.define.ORTNORM_CUDA=ON"
        )
    library = _library_of(op, inputs[0])
    with library.selected():
        if op == "Pow" and isinstance(inputs[1], int | float | np.number):
            exponent = np.asarray(inputs[1])
            if exponent.dtype.kind in "iuf":
                inputs = inputs[0], library.scalar(exponent.item(), exponent.dtype.name)
        return _core.run_cuda(op, inputs, attributes, wanted, out, library, library.device, library.stream())
