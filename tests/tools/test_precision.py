"""`precision` on files and sessions: who decides, and what a fast file does elsewhere."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ortnorm
from ortnorm import _stamp
from ortnorm._ops import DOMAIN, OPS
from support.tool_models import TOKENS, norm_model, run_stock, transformer_block

pytestmark = pytest.mark.filterwarnings("error")

TESTS = Path(__file__).parents[1]


def written(precision=None, model=None) -> onnx.ModelProto:
    return ortnorm.optimize(model or transformer_block(), matmuls=True, precision=precision).model


def takers(model) -> list[onnx.NodeProto]:
    return [node for node in model.graph.node if node.domain == DOMAIN and "precision" in OPS[node.op_type].attributes]


def precisions(model) -> set[bytes | None]:
    return {next((a.s for a in node.attribute if a.name == "precision"), None) for node in takers(model)}


def result(session) -> np.ndarray:
    return session.run(None, {"x": TOKENS})[0]


def relative_error(got) -> float:
    want = run_stock(transformer_block(), TOKENS)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def options(**keywords) -> onnxruntime.SessionOptions:
    return ortnorm.register(onnxruntime.SessionOptions(), **keywords)


def by_class(model, precision):
    return ortnorm.InferenceSession(model, precision=precision)


def by_options(model, precision):
    return onnxruntime.InferenceSession(model, options(optimize=True, precision=precision))


def by_patch(model, precision):
    with ortnorm.patch(precision=precision):
        return onnxruntime.InferenceSession(model)


def by_kernels_alone(model, precision):
    return onnxruntime.InferenceSession(model, options(precision=precision))


@pytest.fixture(scope="module")
def results():
    """Of each precision's file, in a host that has the kernels and no rewriter."""
    return {name: result(by_kernels_alone(written(name).SerializeToString(), None)) for name in ("full", "fast")}


@pytest.mark.parametrize(("length", "fast"), [("Ceil(total)", [None, b"fast"]), ("Size(total)", [b"fast", b"fast"])])
def test_a_product_that_decides_a_size_stays_in_full_precision(length, fast):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]> g (float[50, 256] x) => (float[?] y) {{
        durations = MatMul(x, a)  total = ReduceL1<keepdims = 0>(durations)  length = {length}
        frames = Cast<to = 7>(length)  zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()
        times = Range(zero, frames, one)  at = Cast<to = 1>(times)
        hidden = Tanh(durations)  sound = MatMul(hidden, b)  level = ReduceMax<keepdims = 0>(sound)  y = Mul(at, level)
    }}""")
    weights = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights, "ab"))
    nodes = takers(written("fast", model))
    assert [next((a.s for a in node.attribute if a.name == "precision"), None) for node in nodes] == fast


def test_the_default_is_full_and_leaves_no_trace():
    model, report = ortnorm.optimize(transformer_block(), matmuls=True)
    assert model == written("full")
    assert precisions(model) == {None}
    assert (report.precision, report.fast_nodes, report.changed_precisions) == ("full", 0, 0)
    assert "precision" not in report.summary()


def test_fast_goes_to_each_node_that_takes_it(results):
    model, report = ortnorm.optimize(transformer_block(), matmuls=True, precision="fast")
    assert precisions(model) == {b"fast"}
    assert (report.precision, report.fast_nodes) == ("fast", len(takers(model)))
    assert report.summary().endswith(f"Fast precision is allowed in {report.fast_nodes} nodes.")
    assert relative_error(results["full"]) < 1e-6
    assert relative_error(results["fast"]) < 2e-3


@pytest.mark.parametrize("asked", [None, "full", "fast"])
@pytest.mark.parametrize("first", ["full", "fast"])
def test_optimizing_again_gives_what_was_last_asked_for(first, asked):
    assert written(asked, written(first)) == written(asked or first)


@pytest.mark.parametrize("asked", [None, "full", "fast"])
@pytest.mark.parametrize("first", [None, "full", "fast"])
@pytest.mark.parametrize("start", [by_class, by_options, by_patch])
def test_a_session_runs_in_what_was_last_asked_for(start, first, asked, results):
    session = start((written(first) if first else transformer_block()).SerializeToString(), asked)
    precision = asked or first or "full"
    assert session.report.precision == precision
    assert bool(session.report.fast_nodes) == (precision == "fast")
    np.testing.assert_array_equal(result(session), results[precision])


@pytest.mark.parametrize(("first", "asked"), [("full", "fast"), ("fast", "full"), ("fast", "fast")])
def test_register_without_optimize_reaches_a_file_s_nodes(first, asked, results):
    session = by_kernels_alone(written(first).SerializeToString(), asked)
    assert (session.report.precision, session.report.fused) == (asked, [])
    np.testing.assert_array_equal(result(session), results[asked])


def test_register_without_optimize_warns_where_fast_does_nothing():
    with pytest.warns(RuntimeWarning, match="optimize=True"):
        session = by_kernels_alone(transformer_block().SerializeToString(), "fast")
    assert not session.report.fused
    assert not by_kernels_alone(transformer_block().SerializeToString(), "full").report.changed


def test_the_session_comes_before_its_options_and_those_before_the_patch():
    model = transformer_block().SerializeToString()
    assert ortnorm.InferenceSession(model, options(precision="fast")).report.precision == "fast"
    assert ortnorm.InferenceSession(model, options(precision="fast"), precision="full").report.precision == "full"
    assert ortnorm.InferenceSession(model, ortnorm.register(options(precision="fast"))).report.precision == "fast"
    with ortnorm.patch(precision="fast"):
        assert onnxruntime.InferenceSession(model, options(precision="full")).report.precision == "full"


def test_a_permission_does_not_spread_to_other_nodes():
    model = written("full")
    takers(model)[0].attribute.append(onnx.helper.make_attribute("precision", "fast"))
    model, report = ortnorm.optimize(model, matmuls=True)
    assert (report.precision, report.fast_nodes) == ("mixed", 1)
    assert by_class(model.SerializeToString(), "fast").report.fast_nodes == len(takers(model))
    assert by_class(model.SerializeToString(), "full").report.changed_precisions == 1


@pytest.mark.parametrize("value", ["turbo", "FAST", "", True, 16])
def test_an_unknown_value_is_refused(value):
    model = norm_model().SerializeToString()
    for start in (by_class, by_options, by_patch, by_kernels_alone, lambda _, precision: written(precision)):
        with pytest.raises(ValueError, match=f"precision is {value!r}, but it must be 'full' or 'fast'"):
            start(model, value)


def test_a_fast_file_is_full_without_the_plugin():
    onnx.checker.check_model(fast := written("fast"), full_check=True)
    assert fast.functions == written("full").functions
    assert relative_error(result(onnxruntime.InferenceSession(fast.SerializeToString()))) < 1e-6


@pytest.mark.parametrize("to", ["onnx", "stablehlo"])
def test_lowering_ignores_it(to):
    assert ortnorm.lower(written("fast"), to=to).model == ortnorm.lower(written("full"), to=to).model


def test_a_stamp_without_a_precision_means_full():
    (entry,) = (model := written()).metadata_props
    entry.value = json.dumps({"version": ortnorm.__version__, "convolutions": True, "for_gpu": False, "matmuls": True})
    assert _stamp.read(model.SerializeToString()).precision == "full"
    assert by_class(model.SerializeToString(), "fast").report.fast_nodes


@pytest.mark.parametrize("start", [by_class, by_kernels_alone])
def test_a_released_file_becomes_fast(start):
    assert start(TESTS / "released/0.4/every_product.onnx", "fast").report.fast_nodes


def test_a_fast_file_loads_without_the_rewriter(tmp_path):
    ortnorm.optimize(transformer_block(), path := tmp_path / "m.onnx", matmuls=True, precision="fast")
    script = f"""
import sys, ortnorm
ortnorm.patch(precision="fast")
assert not {{"onnxruntime", "numpy"}} & set(sys.modules)
for precision in (None, "fast"):
    assert ortnorm.InferenceSession({str(path)!r}, precision=precision).report.fast_nodes
assert "ortnorm.fusion" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
