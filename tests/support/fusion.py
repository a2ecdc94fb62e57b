"""Small models written as text, and the check that fusing one keeps its results."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import onnxruntime

import ortnorm
from ortnorm._ops import DOMAIN
from ortnorm._report import Report
from ortnorm.fusion import fuse
from ortnorm.lowering import attach_functions

SIZES = {"B": 2, "T": 5, "H": 6, "W": 4}

STANDARDIZE = """
    mean = ReduceMean<axes=[-1]>(x)
    d = Sub(x, mean)
    square = Mul(d, d)
    var = ReduceMean<axes=[-1]>(square)
    shifted = Add(var, eps)
    std = Sqrt(shifted)
    n = Div(d, std)
"""
"""n is x standardized over its last axis. Needs the constant `eps`."""


def parse(text: str, opset: int = 17, functions: str = "", **constants) -> onnx.ModelProto:
    """`text` is "(inputs) => (outputs) { nodes }".

    A constant is an array, a float, a list of int64, or a tuple: the shape of random float32 weights.
    """
    imports = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> graph {text} {functions}")
    rng = np.random.default_rng(0)
    for name, value in {"eps": 1e-3, **constants}.items():
        if isinstance(value, tuple):
            value = rng.uniform(0.5, 1.5, value).astype(np.float32)
        elif not isinstance(value, np.ndarray | np.generic):
            value = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        if name in constants or re.search(r"\beps\b", text):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def random_feeds(model: onnx.ModelProto, **given) -> dict[str, np.ndarray]:
    """A given value is an array, or the shape of a random one."""
    rng = np.random.default_rng(1)
    weights = {tensor.name for tensor in model.graph.initializer}
    feeds = {}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        if info.name in given or info.name not in weights:
            value = (
                given[info.name]
                if info.name in given
                else tuple(d.dim_value or SIZES[d.dim_param] for d in tensor.shape.dim)
            )
            if isinstance(value, tuple):
                value = rng.normal(0.5, 1.5, value).astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
            feeds[info.name] = np.asarray(value)
    return feeds


def session(model: onnx.ModelProto, *, plugin=False, optimize=True, disabled=()) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if plugin:
        ortnorm.register(options)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, disabled_optimizers=list(disabled))


def assert_close(got, want, tolerance: float) -> None:
    for actual, expected in zip(got, want, strict=True):
        assert actual.shape == expected.shape
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        error = np.abs(actual - expected).max(initial=0) / np.abs(expected).max(initial=1)
        assert error <= tolerance


@dataclass
class Result:
    model: onnx.ModelProto
    report: Report

    @property
    def ops(self) -> list[str]:
        return [node.op_type for node in self.model.graph.node if node.op_type != "Constant"]

    @property
    def reasons(self) -> str:
        return "; ".join(skipped.reason for skipped in self.report.skipped)

    @property
    def attributes(self) -> dict:
        """Of the only node of ours."""
        (node,) = (node for node in self.model.graph.node if node.domain == DOMAIN)
        return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def rewrite(original: onnx.ModelProto, convolutions: bool = False) -> Result:
    """Fuses a copy, and checks that a second time changes nothing, and that a refusal changes nothing."""
    model = ir.from_proto(onnx.ModelProto.FromString(original.SerializeToString()))
    before = ir.to_proto(model)
    report = fuse(model, convolutions=convolutions)
    if not report.changed:
        assert ir.to_proto(model) == before
        return Result(before, report)
    attach_functions(model)
    proto = ir.to_proto(model)
    again = ir.from_proto(onnx.ModelProto.FromString(proto.SerializeToString()))
    assert not fuse(again, convolutions=convolutions).changed
    assert ir.to_proto(again).graph == proto.graph
    assert proto.graph.output == before.graph.output
    return Result(proto, report)


def check(original: onnx.ModelProto, tolerance: float = 1e-5, *, want=None, convolutions=False, **given) -> Result:
    """Fuses, then compares with the unoptimized graph, with the plugin and without. `given` goes to random_feeds."""
    feeds = random_feeds(original, **given)
    result = rewrite(original, convolutions)
    if want is None:
        want = session(original, optimize=False).run(None, feeds)
    for plugin in (True, False):
        got = session(result.model, plugin=plugin).run(None, feeds)
        assert_close(got, want, tolerance)
    try:
        onnx.checker.check_model(original, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return result
    onnx.checker.check_model(result.model, full_check=True)
    return result
