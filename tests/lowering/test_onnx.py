"""What `attach_functions` and `to_onnx` do to the model around our nodes."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from ortnorm._errors import ModelError
from ortnorm.lowering import attach_functions, to_onnx
from support.lowering import Case, assert_close, run, session
from support.nodes import RUNTIME

both = pytest.mark.parametrize("how", [attach_functions, to_onnx])
X = np.random.default_rng(0).standard_normal((2, 4, 8)).astype(np.float32)


def parse(text, opset=18, ir_version=8):
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "ai.ortnorm": 1, "user": 1]>'
    return ir.from_proto(onnx.parser.parse_model(header + text))


def checked(model):
    proto = ir.to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    return proto


def op_types(model):
    return [node.op_type for scope in (model.graph, *model.functions.values()) for node in scope.all_nodes()]


def layer_norm(x, **attributes):
    return Case("LayerNorm", {"X": x}, attributes).expected()["Y"][0]


VARIANTS = """g (float[2,4,8] x) => (float[2,4,8] a, float[2,4,8] b, float[2,4,8] c) {
    a = ai.ortnorm.LayerNorm(x)
    b = ai.ortnorm.LayerNorm<axis=1>(x)
    c = ai.ortnorm.LayerNorm<axis=-1>(x)
}"""


def test_equal_nodes_share_an_overload_and_others_do_not():
    model = parse(VARIANTS)
    attach_functions(model)
    a, b, c = (node.overload for node in model.graph)
    assert a == c != b
    assert model.ir_version == 10
    for got, axis in zip(run(checked(model), {"x": X}), (-1, 1, -1), strict=True):
        assert_close(got, layer_norm(X, axis=axis), 2e-6)


def test_a_runtime_that_ignores_overloads_refuses_the_model():
    model = parse(VARIANTS)
    attach_functions(model)
    proto = ir.to_proto(model)
    del proto.functions[:-1]  # such a runtime sees only the last function of a name
    for item in (*proto.graph.node, *proto.functions):
        item.ClearField("overload")
    with pytest.raises(Exception, match="register ortnorm"):
        session(proto)


def test_attaching_again_changes_nothing():
    model = parse(VARIANTS)
    attach_functions(model)
    once = ir.to_proto(model)
    again = ir.from_proto(once)
    attach_functions(again)
    assert ir.to_proto(again) == once


def test_an_edited_node_gets_a_new_body():
    model = parse(VARIANTS)
    attach_functions(model)
    model.graph[1].attributes.pop("axis")
    attach_functions(model)
    assert len(model.functions) == 1
    assert_close(run(model, {"x": X})[1], layer_norm(X), 2e-6)


@both
def test_a_model_without_our_nodes_is_left_alone(how):
    proto = onnx.parser.parse_model(
        '<ir_version: 3, opset_import: ["": 6]> g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {1}>'
        "{ y = Add(x, w) }"
    )
    model = ir.from_proto(proto)
    before = ir.to_proto(model)
    how(model)
    assert ir.to_proto(model) == before


@both
def test_weights_of_an_ir3_file_stay_constants(how):
    text = """g (float[2,4,8] x, float[1] w) => (float[2,4,8] y) <float[1] w = {3}> {
        y = ai.ortnorm.LayerNorm(x, w)
    }"""
    model = parse(text, opset=8, ir_version=3)
    how(model)
    assert session(checked(model)).get_overridable_initializers() == []
    assert_close(run(model, {"x": X})[0], 3 * layer_norm(X), 2e-6)


@both
def test_a_model_without_the_default_domain(how):
    case = Case("RMSNorm", {"X": X})
    model = case.model(opset=None)
    how(model)
    case.check(run(checked(model), case.inputs))


@both
def test_subgraphs_and_values_without_declared_types(how):
    model = parse("""g (float[2,4,8] x, bool c) => (float[2,4,8] y) {
        t = Neg(x)
        y = If(c) <
            then_branch = a () => (float[2,4,8] p) { p = ai.ortnorm.LayerNorm(t) },
            else_branch = b () => (float[2,4,8] q) {
                u = ai.ortnorm.GroupNorm<num_groups=1>(x)
                q = ai.ortnorm.LayerNorm<axis=1>(u)
            }
        >
    }""")
    how(model)
    proto = checked(model)
    assert_close(run(proto, {"x": X, "c": np.array(True)})[0], layer_norm(-X), 2e-6)
    assert_close(run(proto, {"x": X, "c": np.array(False)})[0], layer_norm(layer_norm(X, axis=1), axis=1), 2e-6)


@both
def test_a_stale_declared_rank_is_not_believed(how):
    model = parse("g (float[2,4,8] x) => (float[2,4,8] y) <float[8,8] t> { t = Neg(x)  y = ai.ortnorm.LayerNorm(t) }")
    how(model)
    model.graph[0].outputs[0].shape = None
    assert_close(run(model, {"x": X})[0], layer_norm(-X), 2e-6)


FUNCTION = '<domain: "user", opset_import: ["": 18, "ai.ortnorm": 1, "user": 1]>'


@both
def test_a_users_function_is_kept_and_serves_every_rank(how):
    model = parse(f"""g (float[2,4,8] x, float[4,8] z) => (float[2,4,8] a, float[4,8] b) {{
        a = user.Block(x)
        b = user.Block(z)
    }}
    {FUNCTION} Block (v) => (w) {{ n = ai.ortnorm.LayerNorm(v)  w = Neg(n) }}""")
    how(model)
    assert [node.op_type for node in model.graph] == ["Block", "Block"]
    for got, x in zip(run(checked(model), {"x": X, "z": X[0]}), (X, X[0]), strict=True):
        assert_close(got, -layer_norm(x), 2e-6)


def test_functions_that_need_different_variants_of_an_op():
    model = parse(f"""g (float[2,4,8] x) => (float[2,4,8] a, float[2,4,8] b, float[2,4,8] c) {{
        a = user.Last(x)
        b = user.Both(x)
        c = ai.ortnorm.LayerNorm<axis=0>(x)
    }}
    {FUNCTION} Last (v) => (w) {{ w = ai.ortnorm.LayerNorm(v) }}
    {FUNCTION} Both (v) => (w) {{ w = ai.ortnorm.LayerNorm<axis=1>(v) }}""")
    attach_functions(model)
    assert [node.op_type for node in model.graph] == ["Last", "LayerNorm", "LayerNorm"]
    for got, axis in zip(run(checked(model), {"x": X}), (-1, 1, 0), strict=True):
        assert_close(got, layer_norm(X, axis=axis), 2e-6)


@both
def test_only_functions_that_depend_on_their_caller_are_inlined(how):
    model = parse(f"""g (float[2,4,8] x, double[2,4,8] z) => (float[2,4,8] a, double[2,4,8] b) {{
        t = user.Outer<e=0.5>(x)
        a = user.Plain(t)
        b = user.Outer<e=0.25>(z)
    }}
    {FUNCTION} Inner <e> (v) => (w) {{ w = ai.ortnorm.LayerNorm<epsilon: float = @e>(v) }}
    {FUNCTION} Outer <e> (v) => (w) {{ w = user.Inner<e: float = @e>(v) }}
    {FUNCTION} Plain (v) => (w) {{ w = Neg(v) }}""")
    how(model)
    assert [name for domain, name, _ in model.functions if domain == "user"] == ["Plain"]
    a, b = run(checked(model), {"x": X, "z": X.astype(np.float64)})
    assert_close(a, -layer_norm(X, epsilon=0.5), 2e-6)
    assert_close(b, layer_norm(X, epsilon=0.25), 1e-13)


def test_lowering_leaves_no_trace_and_keeps_names():
    model = parse(f"""g (float[2,4,8] x) => (float[2,4,8] y, float[2,4,8] "y/Sub") {{
        y, "y/Sub" = ai.ortnorm.RMSNorm(x)
    }}
    {FUNCTION} Unused (v) => (w) {{ w = ai.ortnorm.Shape(v) }}""")
    model.graph.outputs[0].doc_string = "kept"
    attach_functions(model)
    to_onnx(model)
    proto = checked(model)
    assert b"ortnorm" not in proto.SerializeToString()
    assert [(value.name, value.doc_string) for value in proto.graph.output] == [("y", "kept"), ("y/Sub", "")]
    assert [function.name for function in proto.functions] == ["Unused"]
    np.testing.assert_array_equal(run(proto, {"x": X})[1], X)


@pytest.mark.parametrize(("op", "opset"), [("LayerNorm", 17), ("RMSNorm", 23)])
def test_a_standard_node_is_written_where_it_is_sound(op, opset):
    case = Case(op, {"X": X, "scale": X[0], "skip": X[::-1] + 30}, {"axis": 1}, ("Y", "Sum"))
    for version, expand, expected in ((opset, False, True), (opset - 1, False, False), (opset, True, False)):
        model = case.model(version, "static")
        to_onnx(model, expand=expand)
        assert (f"{op}alization" in op_types(model)) == expected
        if not expected or RUNTIME >= (1, 27):  # The kernel of an older one loses digits to the mean.
            case.check(run(checked(model), case.inputs), tolerance=1e-5)


def test_no_standard_node_follows_a_users_add():
    model = parse("""g (float[2,4,8] x, float[4,8] s) => (float[2,4,8] y) {
        t = Add(x, x)
        y = ai.ortnorm.LayerNorm<axis=1>(t, s)
    }""")
    to_onnx(model)
    assert_close(run(model, {"x": X, "s": X[0]})[0], layer_norm(2 * X, axis=1) * X[0], 2e-6)


@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 4)])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_expand_group_normalization(opset, count, dtype):
    t = dtype.removesuffix("32")
    text = f"""g ({t}[n,4,w] x, {t}[{count}] s, {t}[{count}] b) => ({t}[n,4,w] y) {{
        y = GroupNormalization<num_groups=2, epsilon=0.5>(x, s, b)
    }}"""
    model = parse(text, opset)
    to_onnx(model)
    assert op_types(model) == ["GroupNormalization"]
    to_onnx(model, expand=True)
    assert [op for op in op_types(model) if op.startswith(("Reduce", "Group"))] == ["ReduceMean"] * 2
    x, s, b = (array.astype(dtype) for array in (X + 100, X[0, 0, :count], X[0, 1, :count]))
    inputs = {"X": x, "scale": s.repeat(4 // count), "bias": b.repeat(4 // count)}
    Case("GroupNorm", inputs, {"num_groups": 2, "epsilon": 0.5}).check(run(checked(model), {"x": x, "s": s, "b": b}))


def test_expand_layer_normalization_with_its_statistics():
    model = parse("""g (float[a,b,8] X, float[8] scale) => (float[a,b,8] y, float[a,1,1] m, float[a,1,1] i) {
        y, m, i = LayerNormalization<axis=-2>(X, scale)
    }""")
    to_onnx(model, expand=True)
    assert [op for op in op_types(model) if op.startswith(("Reduce", "Layer"))] == ["ReduceMean"] * 2
    case = Case("LayerNorm", {"X": X + 10_000, "scale": X[0, 0]}, {"axis": -2}, ("Y", "Mean", "InvStdDev"))
    case.check(run(checked(model), case.inputs))


@both
@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        ("Hardmax(x)", 18, "no such operator"),
        ("GroupNorm(x)", 18, "num_groups is missing"),
        ("GroupNorm<num_groups=2.0>(x)", 18, "num_groups is 2, but it must be an integer"),
        ('RMSNorm<activation="snail">(x)', 18, "activation is 'snail'"),
        ("LayerNorm<axis=2>(x)", 18, r"axis is 2; it must lie in \[-2, 1\]"),
        ("LayerNorm<stash_type=7>(x)", 18, "stash_type is 7"),
        ("LayerNorm(i)", 18, "input 'i' has type int32"),
        ("LayerNorm(u)", 18, "element type of input 'u' is unknown"),
        ("BatchNorm(x, x)", 18, "input bias is required"),
        ("Pow(x, x, x)", 18, "has 3 inputs"),
        ("LayerNorm(x)", 6, "opset is 6"),
        ("LayerNorm(h)", 12, "bfloat16 needs 13"),
    ],
)
def test_a_bad_node_is_refused_and_nothing_changes(how, node, opset, message):
    text = f"""g (float[2,4] x, int32[2] i, bfloat16[2] h) => (float[2,4] good, float[2,4] y) {{
        u = user.Mystery(x)
        good = ai.ortnorm.RMSNorm(x)
        y = ai.ortnorm.{node}
    }}"""
    model = parse(text, opset)
    before = ir.to_proto(model)
    with pytest.raises(ModelError, match=message):
        how(model)
    assert ir.to_proto(model) == before
