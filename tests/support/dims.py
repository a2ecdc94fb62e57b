"""The check that what the analysis claims holds when onnxruntime runs the model."""

import numpy as np
import onnx
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from ortnorm import dims
from support.fusion import session

RUN_ERRORS = (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.NotImplemented, errors.RuntimeException)


def run_all(model: onnx.ModelProto, feeds: dict) -> dict[str, np.ndarray]:
    """Every tensor of the main graph, from a run with no optimization."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    results = zip(names, session(model, optimize=False).run(None, feeds), strict=True)
    return {name: array for name, array in results if isinstance(array, np.ndarray)} | feeds


def assert_claims_hold(model: onnx.ModelProto, arrays: dict[str, np.ndarray], *, ranks_known: bool = True) -> None:
    found, sizes = dims.analyze(model), {}
    for name, array in arrays.items():
        if (claimed := found.shape(name)) is not None or ranks_known:
            assert claimed is not None, name
            assert len(claimed) == array.ndim, name
            pairs = zip(claimed, array.shape, strict=True)
            assert tuple(s if isinstance(s, int) else sizes.setdefault(s, n) for s, n in pairs) == array.shape, name
