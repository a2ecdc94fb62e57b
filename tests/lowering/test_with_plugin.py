"""With the plugin registered, onnxruntime runs the kernel and not the function body, and the two agree."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import ortnorm
from ortnorm.lowering import attach_functions
from support.lowering import FLOATS, Case, random_norm, run, session

EVERYWHERE = """<ir_version: 8, opset_import: ["": 18, "ai.ortnorm": 1, "user": 1]>
g (float[n,4,8] x, bool c) => (float[n,4,8] y) {
    a = ai.ortnorm.LayerNorm(x)
    b = ai.ortnorm.LayerNorm<axis=1>(a)
    d = user.Block(b)
    y = If(c) <then_branch = t () => (float[n,4,8] p) { p = ai.ortnorm.GroupNorm<num_groups=2>(d) },
               else_branch = e () => (float[n,4,8] q) { q = Neg(d) }>
}
<domain: "user", opset_import: ["": 18, "ai.ortnorm": 1]> Block (v) => (w) { w = ai.ortnorm.RMSNorm(v) }"""


def executed(model, feeds, options, folder):
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / "profile")
    loaded = session(model, options)
    loaded.run(None, feeds)
    events = json.loads(Path(loaded.end_profiling()).read_text())
    return sorted(event["args"]["op_name"] for event in events if event["name"].endswith("_kernel_time"))


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_the_kernel_runs_only_when_registered(level, tmp_path):
    model = ir.from_proto(onnx.parser.parse_model(EVERYWHERE))
    attach_functions(model)
    feeds = {"x": np.ones((2, 4, 8), np.float32), "c": np.array(True)}
    stock, registered = onnxruntime.SessionOptions(), ortnorm.register(onnxruntime.SessionOptions())
    for options in (stock, registered):
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    assert executed(model, feeds, registered, tmp_path) == ["GroupNorm", "If", "LayerNorm", "LayerNorm", "RMSNorm"]
    fallback = executed(model, feeds, stock, tmp_path)
    assert "ReduceMean" in fallback
    assert not any("Norm" in op for op in fallback)


def with_plugin(case):
    model = case.model()
    attach_functions(model)
    return model, run(model, case.inputs, ortnorm.register(onnxruntime.SessionOptions()))


@pytest.mark.parametrize("seed", range(28))
def test_kernels_meet_the_reference_that_the_bodies_meet(seed):
    case = random_norm(seed, [FLOATS[seed % 4]])
    case.check(with_plugin(case)[1])


@pytest.mark.parametrize("base", ["i4", "i8"])
@pytest.mark.parametrize("exponent", ["i1", "i8", FLOATS[0]])
def test_integer_powers_agree_to_the_bit(base, exponent):
    y = np.array([-7, -2, -0.5, 0, 0.5, 3, 39, 70.5, 100]).astype(exponent)
    case = Case("Pow", {"X": np.arange(-4, 5, dtype=base)[:, None], "Y": y}, outputs=("Z",))
    model, (got,) = with_plugin(case)
    np.testing.assert_array_equal(got, run(model, case.inputs)[0])
