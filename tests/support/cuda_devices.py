"""The two places where the CUDA tests run, behind one interface: a GPU through PyTorch, and the emulation."""

from __future__ import annotations

import contextlib
import ctypes
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from ortnorm import _cuda_arrays
from ortnorm._ops import OPS

_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def relabel(capsule, device, bfloat16=False):
    """Makes a DLPack capsule of host memory claim to be on a CUDA device."""
    tensor = _pointer_of(capsule, b"dltensor")
    (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = 2, device
    if bfloat16:
        ctypes.c_uint8.from_address(tensor + 20).value = 4
    return capsule


class FakeArray:
    """A NumPy array that passes for a CuPy one. Its capsule is NumPy's own."""

    def __init__(self, host, index=0):
        self.host, self.index = host, index
        self.dtype, self.shape, self.device = host.dtype, host.shape, f"cuda:{index}"

    def __getitem__(self, key):
        return FakeArray(self.host[key], self.index)

    def __setitem__(self, key, source):
        self.host[key] = source.host

    def __dlpack_device__(self):
        return 2, self.index

    def __dlpack__(self, stream):
        assert stream == -1
        bfloat16 = self.dtype == ml_dtypes.bfloat16
        return relabel((self.host.view(np.uint16) if bfloat16 else self.host).__dlpack__(), self.index, bfloat16)


class FakeCuPy:
    """What ortnorm uses of the module `cupy`."""

    ndarray = FakeArray

    def __init__(self):
        self.index = 0
        self.stream = SimpleNamespace(ptr=0)
        self.allocated = []  # sizes in bytes
        self.cuda = SimpleNamespace(Device=self._select, get_current_stream=lambda: self.stream)

    @contextlib.contextmanager
    def _select(self, index):
        previous, self.index = self.index, index
        try:
            yield
        finally:
            self.index = previous

    def empty(self, shape, dtype):
        host = np.empty(shape, dtype)
        host.reshape(-1).view(np.uint8)[:] = 0xFF  # NaN, wherever a kernel fails to write
        self.allocated.append(host.nbytes)
        return FakeArray(host, self.index)

    def full(self, shape, value, dtype):
        return FakeArray(np.full(shape, value, dtype), self.index)


class Device:
    def run(self, op, inputs, attributes=None, outputs=("Y",), out=None):
        """Inputs and results are by slot name; `more` is a list. NumPy inputs are put on the device first."""
        spec = OPS[op]
        values = [inputs.get(name) for name in spec.inputs if name != "more"] + inputs.get("more", [])
        values = [self.put(value) if isinstance(value, np.ndarray) else value for value in values]
        wanted = [spec.outputs.index(name) for name in outputs]
        results = _cuda_arrays.run(op, values, attributes or {}, wanted, out)
        return dict(zip(outputs, map(self.get, results), strict=True))

    def put_unaligned(self, host):
        """One element past a 16-byte boundary."""
        padded = self.put(np.concatenate([np.zeros(1, host.dtype), host.reshape(-1)]))
        return self.reshape(padded[1:], host.shape)


class Emulated(Device):
    def __init__(self, controls):
        self.controls = controls
        self.cupy = FakeCuPy()

    def put(self, host, index=0):
        return FakeArray(np.array(host, order="C"), index)

    def get(self, array):
        return array.host

    def reshape(self, array, shape):
        return FakeArray(array.host.reshape(shape))

    def shuffle(self):
        """Changes whatever must not matter to the next run."""
        self.controls.backwards = not self.controls.backwards


class Gpu(Device):
    def __init__(self, torch):
        self.torch = torch

    def put(self, host):
        if host.dtype == ml_dtypes.bfloat16:
            return self.put(host.view(np.int16)).view(self.torch.bfloat16)
        return self.torch.from_numpy(np.array(host, order="C")).cuda()

    def get(self, array):
        if array.dtype == self.torch.bfloat16:
            return self.get(array.view(self.torch.int16)).view(ml_dtypes.bfloat16)
        return array.cpu().numpy()

    def reshape(self, array, shape):
        return array.reshape(shape)

    def shuffle(self):
        """A GPU picks its own order."""
