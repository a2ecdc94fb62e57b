"""Norms inside If, Loop and Scan bodies and local functions."""

import numpy as np
import onnx
import pytest

import ortnorm
from support.fusion import STANDARDIZE, check, parse, rewrite

GROUPS = """g = Reshape(x, split)  i = InstanceNormalization(g, one, zero)
    shape = Shape(x)  back = Reshape(i, shape)  n = Mul(back, w)"""
WEIGHTS = {"split": [0, 2, -1], "one": np.ones(2, "f"), "zero": np.zeros(2, "f"), "w": (4, 1)}
HEADER = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'


@pytest.mark.parametrize("condition", [False, True])
def test_if(condition):
    text = f"""(float[B,4,T] x, bool c) => (float[B,4,T] y) {{ y = If(c) <
        then_branch = a () => (float[B,4,T] n) {{ {GROUPS} }},
        else_branch = b () => (float[B,4,T] n) {{ {STANDARDIZE} }}> }}"""
    report = check(parse(text, **WEIGHTS), c=np.array(condition)).report
    assert [(fused.op, fused.scope) for fused in report.fused] == [
        ("GroupNorm", "If.then_branch"),
        ("LayerNorm", "If.else_branch"),
    ]


@pytest.mark.parametrize("step", ["next = Sub(n, x)", "next = Concat<axis=2>(n, x)"])
def test_loop_state_may_change_shape(step):
    text = f"""(float[B,4,T] first) => (float[] y) {{ y = Loop(three, , first) <
        body = b (int64 count, bool go, float[] x) => (bool more, float[] next) {{
            more = Identity(go)  {GROUPS}  {step} }}> }}"""
    result = check(parse(text, three=np.int64(3), **WEIGHTS), 1e-4)
    assert [fused.op for fused in result.report.fused] == ["GroupNorm"]


def test_count_that_holds_only_in_the_first_iteration_is_no_mean():
    body = STANDARDIZE.replace("var = ReduceMean<axes=[-1]>(square)", "s = ReduceSum(square, last)  var = Div(s, four)")
    text = f"""(float[B,4] first) => (float[] y) {{ y = Loop(three, , first) <
        body = b (int64 count, bool go, float[B,?] x) => (bool more, float[] next) {{
            more = Identity(go)  {body}  next = Concat<axis=1>(n, x) }}> }}"""
    assert not check(parse(text, three=np.int64(3), last=[-1], four=4.0)).report.fused


def test_scan():
    text = f"""(float[H,B,4,T] frames) => (float[H,B,4,T] y) {{ y = Scan<num_scan_inputs=1,
        body = b (float[B,4,T] x) => (float[B,4,T] n) {{ {GROUPS} }}>(frames) }}"""
    assert [fused.op for fused in check(parse(text, **WEIGHTS)).report.fused] == ["GroupNorm"]


def test_nodes_are_not_pulled_across_a_subgraph_border():
    text = """(float[B,4] x, bool c) => (float[B,4] y) {
        total = Add(x, x)  outer = LayerNormalization(x, s)
        y = If(c) <then_branch = a () => (float[B,4] n) { n = LayerNormalization(total, s) },
                   else_branch = b () => (float[B,4] r) { r = Relu(outer) }> }"""
    for condition in (False, True):
        assert check(parse(text, s=(4,)), c=np.array(condition)).ops == ["Add", "LayerNorm", "If"]


def test_function_called_with_two_types_and_epsilons():
    functions = f"""{HEADER} norm <epsilon> (x) => (n) {{
        raw = Constant<value_float: float = @epsilon>()  eps = CastLike(raw, x)  {STANDARDIZE} }}
        {HEADER} block (x) => (y) {{ n = local.norm<epsilon=0.5>(x)  y = Relu(n) }}
        {HEADER} other (x) => (y) {{ y = Softmax(x) }}"""
    text = """(float[B,8] a, double[B,T,8] b) => (float[B,8] y, double[B,T,8] z) {
        h = local.block(a)  y = local.other(h)  z = local.norm<epsilon=0.25>(b) }"""
    result = check(parse(text, functions=functions))
    assert result.ops == ["LayerNorm", "other", "LayerNorm"]
    assert [f.name for f in result.model.functions if f.domain == "local"] == ["other"]


def test_function_with_a_subgraph_and_outputs_that_callers_omit():
    functions = f"""{HEADER} pick (x, c) => (y, extra) {{ extra = Neg(x)  eps = Constant<value_float=0.01>()
        y = If(c) <then_branch = a () => (float[] n) {{ {STANDARDIZE} }},
                   else_branch = b () => (float[] r) {{ r = Relu(x) }}> }}"""
    text = "(float[B,8] x, bool c) => (float[B,8] y) { n = local.pick(x, c)  y = local.pick(n, c) }"
    model = parse(text, functions=functions)
    for node in model.graph.node:
        node.output.append("")
    assert len(check(model, c=np.array(True)).report.fused) == 2


def test_function_stays_when_nothing_in_it_fuses():
    functions = f"{HEADER} peak (x) => (y) {{ a = Abs(x)  y = Sqrt(a) }}"
    assert rewrite(parse("(float[B,8] x) => (float[B,8] y) { y = local.peak(x) }", functions=functions)).ops == ["peak"]


def test_function_that_cannot_be_inlined_is_reported():
    functions = '<domain: "local", opset_import: ["" : 17]> mean (x) => (y) { y = ReduceMean<axes=[1]>(x) }'
    result = rewrite(parse("(float[B,8] x) => (float[B,1] y) { y = local.mean(x) }", 18, functions))
    assert "its ReduceMean is of opset 17" in result.reasons


def test_ir3_weights_are_constants_and_leave_the_inputs():
    inputs = "float[B,4,T] x, int64[3] split, float[2] one, float[2] zero, float[4,1] w"
    text = f"({inputs}) => (float[B,4,T] n) {{ {GROUPS} }}"
    model = parse(text, 9, **WEIGHTS)
    model.ir_version = 3
    result = check(model)
    assert (result.ops, [value.name for value in result.model.graph.input]) == (["GroupNorm"], ["x"])


def test_nodes_out_of_order():
    model = parse(f"(float[B,8] x) => (float[B,8] n) {{ {STANDARDIZE} }}")
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in reversed(model.graph.node)]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    assert check(model).ops == ["LayerNorm"]


@pytest.mark.parametrize("epsilon", ["epsilon: float = @e", "epsilon = 0.5"])
def test_a_session_loads_our_node_inside_a_function(epsilon):
    function = f"""<domain: "local", opset_import: ["" : 17, "ai.ortnorm" : 1]>
        Norm<e>(x) => (y) {{ y = ai.ortnorm.RMSNorm<{epsilon}>(x) }}"""
    model = parse("(float[B,8] x) => (float[B,8] y) { n = local.Norm<e=0.5>(x) y = Neg(n) }", functions=function)
    model.opset_import.add(domain="ai.ortnorm", version=1)
    x = np.arange(16, dtype=np.float32).reshape(2, 8)
    (y,) = ortnorm.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(y, -x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 0.5), rtol=1e-5)


@pytest.mark.parametrize(("name", "there", "back"), [("float16", 1, 10), ("float", 11, 1)])
def test_a_subgraph_is_not_made_to_read_casts_that_onnxruntime_removes(name, there, back):
    statistics = STANDARDIZE.replace("n = Div(d, std)", "")
    text = f"""({name}[B,8] h, bool c) => ({name}[B,8] y) {{
        wide = Cast<to={there}>(h)  x = Cast<to={back}>(wide)  {statistics}
        y = If(c) <then_branch = a () => ({name}[B,8] n) {{ n = Div(d, std) }},
                   else_branch = b () => ({name}[B,8] r) {{ r = Neg(d) }}> }}"""
    eps = np.array(1e-3, onnx.helper.tensor_dtype_to_np_dtype(back))
    assert check(parse(text, eps=eps), 2e-3, c=np.array(True)).report.fused


@pytest.mark.parametrize(
    ("body", "activation"),
    [("y = LeakyRelu<alpha: float = @a>(x)", "leaky_relu"), ("y = Gelu(x)", "gelu"), ("y = Swish(x)", "silu")],
)
def test_an_activation_in_a_function_of_its_own_is_absorbed(body, activation):
    function = f'<domain: "local", opset_import: ["" : 24]> act <a> (x) => (y) {{ {body} }}'
    text = "(float[B,8] x) => (float[B,8] y) { n = LayerNormalization(x, s)  y = local.act<a=0.2>(n) }"
    assert check(parse(text, 24, function, s=(8,))).report.fused[0].absorbed == ("scale", activation)


def test_an_activation_two_functions_deep_is_absorbed():
    functions = f"{HEADER} inner (x) => (y) {{ y = LeakyRelu(x) }}  {HEADER} outer (x) => (y) {{ y = local.inner(x) }}"
    text = "(float[B,8] x) => (float[B,8] y) { n = LayerNormalization(x, s)  y = local.outer(n) }"
    assert check(parse(text, functions=functions, s=(8,))).ops == ["LayerNorm"]
