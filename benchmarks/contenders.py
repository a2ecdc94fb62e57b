"""Each way to run a kernel case, as a call to time and the array that it leaves."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch

import native
import ortnorm
from cases import Eager, Graph
from ortnorm import _timing


class Contender(NamedTuple):
    run: Callable[[], object]
    result: Callable[[], np.ndarray]


def aligned(like: np.ndarray) -> np.ndarray:
    """A copy on a 64-byte boundary, where every runtime puts its own tensors."""
    room = np.empty(like.nbytes + 64, np.uint8)
    array = room[-room.ctypes.data % 64 :][: like.nbytes].view(like.dtype).reshape(like.shape)
    array[...] = like
    return array


def to_torch(array: np.ndarray) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def session(model: onnx.ModelProto, graph: Graph, out: np.ndarray, cpus: list[int], *, plugin: bool) -> Contender:
    options = _timing.session_options(cpus)
    options.log_severity_level = 4
    if plugin:
        model = ortnorm.optimize(model).model
        ortnorm.register(options)
    loaded = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = loaded.io_binding()
    element = onnx.helper.np_dtype_to_tensor_dtype(graph.dtype)
    for name, value in graph.inputs.items():
        binding.bind_input(name, "cpu", 0, element, value.shape, value.ctypes.data)
    binding.bind_output("y", "cpu", 0, element, out.shape, out.ctypes.data)
    return Contender(lambda: loaded.run_with_iobinding(binding), lambda: out)


def open_vino_request(
    model: bytes, cpus: list[int], shapes: dict[str, tuple[int, ...]] | None = None, *, in_float32: bool = True
) -> Any:
    import openvino

    core = openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": len(cpus),
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    if in_float32:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    read = core.read_model(model)
    if shapes:
        read.reshape({name: list(shape) for name, shape in shapes.items()})
    return core.compile_model(read, "CPU", settings).create_infer_request()


def open_vino(model: onnx.ModelProto, graph: Graph, out: np.ndarray, cpus: list[int]) -> Contender:
    import openvino

    request = open_vino_request(model.SerializeToString(), cpus)

    def shared(array: np.ndarray) -> Any:
        if array.dtype.name == "bfloat16":
            return openvino.Tensor(array.view(np.uint16), list(array.shape), openvino.Type.bf16)
        return openvino.Tensor(array, shared_memory=True)

    for name, value in graph.inputs.items():
        request.set_tensor(name, shared(value))
    request.set_output_tensor(shared(out))
    return Contender(lambda: request.infer(share_outputs=True), lambda: out)


def eager(function: Eager, graph: Graph, dtype: torch.dtype | None = None) -> Contender:
    tensors = {name: to_torch(value).to(dtype) for name, value in {**graph.weights, **graph.inputs}.items()}
    run = functools.partial(function, torch.nn.functional, tensors)
    return Contender(run, lambda: run().double().numpy())


def copy(source: np.ndarray, out: np.ndarray, cpus: list[int]) -> Contender:
    function = native.library("copy").copy
    function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    arguments = out.ctypes.data, source.ctypes.data, out.nbytes, len(cpus)
    return Contender(functools.partial(function, *arguments), lambda: source)
