"""`standard_ops` on whole graphs: what stock loads still loads, means the same and is optimized as before."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import ortnorm
from support.cases import CASES, EXPORTS, REPORTS, assert_gives_stored_outputs
from support.fusion import assert_close, parse, random_feeds, session
from support.nodes import RUNTIME, saved_by_onnxruntime

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def in_python():
    return ortnorm.register(onnxruntime.SessionOptions(), standard_ops=True)


def in_another_host():
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("ortnorm.standard_ops", "1")
    options.register_custom_ops_library(ortnorm.get_library_path())
    return options


def with_fusion():
    return ortnorm.register(onnxruntime.SessionOptions(), standard_ops=True, optimize=True)


hosts = pytest.mark.parametrize("host", [in_python, in_another_host])


def plain(text, **constants):
    """It imports the default domain alone, as most exports do."""
    model = parse(text, **constants)
    del model.opset_import[1:]
    return model


@pytest.mark.parametrize("host", [in_python, in_another_host, with_fusion])
@pytest.mark.parametrize("name", [f"exports/{name}" for name in EXPORTS] + [f"reports/{name}" for name in REPORTS])
def test_a_case_that_stock_gets_right_stays_right(name, host):
    path, tolerance = CASES / f"{name}.onnx", (EXPORTS | REPORTS)[name.split("/")[1]]["tolerance"]
    if RUNTIME < (1, 27) and name == "reports/bn_rank1":
        pytest.skip("this onnxruntime may crash on a BatchNormalization of rank 1")
    try:
        assert_gives_stored_outputs(session(onnx.load(path)), path, tolerance)
    except Exception:
        pytest.skip("stock onnxruntime fails this case")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        assert_gives_stored_outputs(onnxruntime.InferenceSession(path, host()), path, tolerance)


@pytest.mark.skipif(RUNTIME < (1, 27), reason="some cases are newer than this onnxruntime")
@pytest.mark.parametrize("name", [name for name in REPORTS if not name.startswith("fuse_")])
def test_a_reported_node_is_right_without_fusion(name):
    path = CASES / f"reports/{name}.onnx"
    assert_gives_stored_outputs(onnxruntime.InferenceSession(path, in_python()), path, REPORTS[name]["tolerance"])


SPELLED = "m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean<axes=[-1]>(p)  e = Add(v, eps)"
OPTIMIZED = {
    "Conv and Relu": "c = Conv(x, w)  y = Relu(c)",
    "Conv and BatchNorm": "c = Conv(x, w)  n = BatchNormalization(c, s, s, s, s)  y = Relu(n)",
    "Conv, Add and BatchNorm": "c = Conv(x, w)  a = Add(c, k)  y = BatchNormalization(a, s, s, s, s)",
    "a spelled LayerNorm": f"{SPELLED}  r = Sqrt(e)  n = Div(d, r)  g = Mul(n, s)  y = Add(g, s)",
    "a constant Pow": "p = Pow(s, s)  y = Mul(x, p)",
    "InstanceNorm between convolutions": "c = Conv(x, w)  n = InstanceNormalization(c, s, s)  y = Conv(n, w)",
}


@hosts
@pytest.mark.parametrize("case", OPTIMIZED)
def test_onnxruntime_optimizes_as_before_and_what_it_saves_loads_anywhere(case, host, tmp_path):
    text = f"(float[2,4,4,4] x) => (float[2,4,4,4] y) {{ {OPTIMIZED[case]} }}"
    model = plain(text, w=(4, 4, 1, 1), s=(4,), k=(4, 1, 1), two=2.0)
    feeds = random_feeds(model)
    stock, want = saved_by_onnxruntime(model, onnxruntime.SessionOptions(), tmp_path)
    ours, saved = saved_by_onnxruntime(model, host(), tmp_path)
    assert [node.op_type for node in saved.graph.node] == [node.op_type for node in want.graph.node]
    for runner in (ours, session(saved), onnxruntime.InferenceSession(saved.SerializeToString(), host())):
        assert_close(runner.run(None, feeds), stock.run(None, feeds), 1e-5)


@hosts
def test_the_default_epsilon_holds_after_an_add(host):
    text = "(float[2,3,64] x, float[2,3,64] z) => (float[2,3,64] y) { a = Add(x, z)  y = LayerNormalization(a, s, s) }"
    model = parse(text, s=(64,))
    feeds = {name: value * np.float32(1e-3) for name, value in random_feeds(model).items()}
    got = onnxruntime.InferenceSession(model.SerializeToString(), host()).run(None, feeds)
    assert_close(got, session(model, optimize=False).run(None, feeds), 1e-5)


def test_nodes_in_subgraphs_and_functions_are_served():
    function = '<domain: "local", opset_import: ["" : 17]> power (a, b) => (c) { c = Pow(a, b) }'
    branch = "g () => (int64[1] r) { r = Pow(x, e) }"
    text = f"""(int64[1] x, int64[1] e, bool c) => (int64[1] y, int64[1] z) {{
        y = local.power(x, e)  z = If<then_branch = {branch}, else_branch = {branch}>(c) }}"""
    runner = onnxruntime.InferenceSession(parse(text, functions=function).SerializeToString(), in_python())
    results = runner.run(None, {"x": np.array([3]), "e": np.array([39]), "c": np.array(True)})
    assert [result[0] for result in results] == [3**39] * 2  # onnxruntime's own Pow goes through double.


def test_another_host_gets_a_kernel_that_stock_lacks():
    path = CASES / "reports/in_f64.onnx"
    assert_gives_stored_outputs(onnxruntime.InferenceSession(path, in_another_host()), path, 1e-12)
