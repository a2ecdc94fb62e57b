"""The public array functions on CUDA arrays."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import ortnorm
from ortnorm import _cuda_arrays
from support.cuda_cases import F32, F64, compare, inputs_for, normal
from support.cuda_devices import FakeArray, relabel

CALLS = {
    "group_norm": lambda x, v, **k: ortnorm.group_norm(x, 2, v, v, activation="silu", **k),
    "instance_norm": lambda x, v, **k: ortnorm.instance_norm(x, v, channels_last=True, **k),
    "layer_norm": lambda x, v, **k: ortnorm.layer_norm(x, v, v, return_stats=True, **k),
    "rms_norm": lambda x, v, **k: ortnorm.rms_norm(x, v, **k),
    "batch_norm": lambda x, v, **k: ortnorm.batch_norm(x, v, v, v, v, training_mode=True, **k),
    "pow": lambda x, v, **k: ortnorm.pow(v, x, **k),
    "pow of an int": lambda x, v, **k: ortnorm.pow(x, 3, **k),
    "pow of a float": lambda x, v, **k: ortnorm.pow(v, np.float32(0.5), **k),
}


def listed(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("name", CALLS)
def test_agrees_with_the_cpu_and_gives_arrays_of_the_same_kind(device, name):
    x, v = normal((3, 8, 8)), 1 + np.abs(normal(8))
    on_device = device.put(x)
    for got, want in zip(listed(CALLS[name](on_device, device.put(v))), listed(CALLS[name](x, v)), strict=True):
        assert type(got) is type(on_device)
        np.testing.assert_allclose(device.get(got), want, rtol=2e-6, atol=2e-6, strict=True)


def test_strided_input_and_out(device):
    host = normal((6, 16))
    canvas = device.put(np.zeros((3, 16), F32))
    out = canvas[:, ::2]
    assert ortnorm.layer_norm(device.put(host)[::2, 4:12], out=out) is out
    compare({"Y": device.get(canvas)[:, ::2]}, "LayerNorm", {"X": host[::2, 4:12]}, {})
    assert not device.get(canvas)[:, 1::2].any()


def test_out_may_overlap_an_input(device):
    host = normal((300, 16))
    both = device.put(host)
    ortnorm.layer_norm(both[:-1], both[1], out=both[1:])
    compare({"Y": device.get(both)[1:]}, "LayerNorm", {"X": host[:-1], "scale": host[1]}, {})


def test_bad_arguments(device):
    x = device.put(normal((2, 6, 4)))
    with pytest.raises(ValueError, match="GroupNorm: X has 6 channels, which is not divisible by num_groups, 4"):
        ortnorm.group_norm(x, 4)
    with pytest.raises(TypeError, match=r"LayerNorm: scale is a ndarray, but it must be a .* on X's device"):
        ortnorm.layer_norm(x, normal(4))
    with pytest.raises(TypeError, match="RMSNorm: X has type int32"):
        ortnorm.rms_norm(device.put(np.ones(4, np.int32)))
    with pytest.raises(TypeError, match=r"Pow: X has type .*complex64"):
        ortnorm.pow(device.put(np.ones(4, np.complex64)), 2)
    with pytest.raises(TypeError, match="out has type float64, but it must be float32"):
        ortnorm.layer_norm(x, out=device.put(normal((2, 6, 4), F64)))
    with pytest.raises(ValueError, match=r"out has shape \[4\], but it must be \[2,6,4\]"):
        ortnorm.layer_norm(x, out=device.put(normal(4)))


def test_runs_on_the_device_of_x_and_the_current_stream(emulated):
    emulated.cupy.stream.ptr = 0x7F12_3456_7890
    y = ortnorm.group_norm(emulated.put(normal((1, 2, 20000)), index=1), 1)
    assert y.index == 1
    assert {(launch.device, launch.stream) for launch in emulated.controls.launches} == {(1, 0x7F12_3456_7890)}
    assert emulated.controls.current == emulated.cupy.index == 0


def test_refuses_arrays_on_two_devices(emulated):
    with pytest.raises(ValueError, match="scale is on cuda:1, but it must be on X's device, CUDA 0"):
        ortnorm.layer_norm(emulated.put(normal(4)), emulated.put(normal(4), index=1))


def test_refuses_an_unknown_library(emulated, monkeypatch):
    monkeypatch.delitem(sys.modules, "cupy")
    with pytest.raises(TypeError, match="X is a FakeArray on a CUDA device, but there it must be a PyTorch tensor"):
        ortnorm.layer_norm(emulated.put(normal(4)))


def test_holds_no_array_after_a_call(emulated):
    x = emulated.put(normal((2, 4)))
    before = sys.getrefcount(x.host)
    ortnorm.layer_norm(x)
    with pytest.raises(ValueError, match="axis is 5"):
        ortnorm.layer_norm(x, axis=5)
    after = sys.getrefcount(x.host)
    assert after == before


def test_a_build_without_cuda_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr(_cuda_arrays, "_core", SimpleNamespace(cuda_built=lambda: False))
    with pytest.raises(TypeError, match=r"built without CUDA; install it with -C cmake\.define\.ORTNORM_CUDA=ON"):
        ortnorm.layer_norm(FakeArray(normal(4)))


@pytest.mark.slow
def test_pytorch_tensors_that_pass_for_cuda_ones(emulated, monkeypatch):
    torch = pytest.importorskip("torch")

    class Disguised(torch.Tensor):
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            return relabel(self.as_subclass(torch.Tensor).__dlpack__(), 0)

    def on_host(make):
        return lambda *args, device, **kwargs: make(*args, **kwargs).as_subclass(Disguised)

    monkeypatch.setattr(torch, "empty", on_host(torch.empty))
    monkeypatch.setattr(torch, "full", on_host(torch.full))
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=7))

    inputs = inputs_for("LayerNorm", (4, 32))
    x = torch.from_numpy(inputs["X"].T.copy()).as_subclass(Disguised).T
    scale = torch.from_numpy(inputs["scale"]).as_subclass(Disguised).requires_grad_()
    with pytest.raises(ValueError, match="scale requires a gradient"):
        ortnorm.layer_norm(x, scale)
    with torch.no_grad():
        compare({"Y": ortnorm.layer_norm(x, scale).numpy()}, "LayerNorm", inputs | {"bias": None}, {})
    short = x.bfloat16()
    assert torch.equal(ortnorm.pow(short, 2), short * short)
    assert {launch.stream for launch in emulated.controls.launches} == {7}
