"""StableHLO modules, compiled by IREE and compared with float64 or with onnxruntime."""

import functools
import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from ortnorm._errors import ModelError
from ortnorm.fusion import fuse
from ortnorm.lowering import attach_functions, to_stablehlo
from ortnorm.lowering.stablehlo._mlir import ELEMENT_TYPES
from ortnorm.lowering.stablehlo._writer import COMPARISONS, ELEMENTWISE
from support.lowering import FLOATS, Case, assert_close, random_norm, run
from support.stablehlo import compile_module, parse

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 4, 3)).astype(np.float32)
PARAMETERS = {name: RNG.uniform(0.5, 2, 4).astype(np.float32) for name in ("scale", "bias", "mean", "var")}
OTHER_OPS = ("Clip", "Relu", "Reciprocal", "Sum", "ReduceSum", "ReduceMean", "Softplus", "Gelu", "Transpose")


def model_of(text, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.ortnorm": 1, "user": 1]>'
    return ir.from_proto(onnx.parser.parse_model(header + text))


def compiled(model, **options):
    return compile_module(
        to_stablehlo(model, strict=True, prepare=functools.partial(fuse, convolutions=False), **options).text
    )


@pytest.mark.parametrize("seed", range(14))
def test_random_norms(seed):
    case = random_norm(seed, FLOATS[:2])
    model = case.model(sizes="static" if seed < 7 else "named")
    attach_functions(model)
    case.check(compiled(model)(*case.inputs.values()))


def test_every_kind_of_norm_is_a_valid_module():
    for seed in range(140):
        case = random_norm(seed, empty=seed % 5 == 0)
        text = to_stablehlo(case.model(sizes="static" if seed % 2 else "named"), strict=True).text
        assert "dynamic_reshape" not in parse(text)


@pytest.mark.parametrize("sizes", ["static", "named"])
def test_offset_and_flat_data(sizes):
    x = (RNG.standard_normal((2, 4, 5, 64)) + 10_000).astype(np.float32)
    x[0, :2] = 1234.567
    case = Case("GroupNorm", {"X": x}, {"num_groups": 2})
    case.check(compiled(case.model(sizes=sizes))(x), tolerance=1e-5)


def test_concat_and_batch_norm_with_dynamic_sizes_and_mixed_types():
    model = model_of("""g (float16[n,1,w] a, float16[n,?,w] b, float[4] s, float[4] t, float16[4] m, float16[4] v)
        => (float16[n,4,w] y) {
        x = Concat<axis=-2>(a, b)
        y = BatchNormalization<epsilon=0.01>(x, s, t, m, v)
    }""")
    text = to_stablehlo(model, strict=True).text
    assert "stablehlo.concatenate" in text
    assert re.search(r"stablehlo.batch_norm_inference.*feature_index = 1 ", text)
    function = compile_module(text)
    parameters = {k: v.astype(np.float16) if k in ("mean", "var") else v for k, v in PARAMETERS.items()}
    for shape in ((2, 4, 3), (5, 4, 1)):
        x = RNG.standard_normal(shape).astype(np.float16)
        case = Case("BatchNorm", {"X": x, **parameters}, {"epsilon": 0.01})
        case.check(function(x[:, :1], x[:, 1:], *parameters.values()))


def test_standard_norm_nodes():
    text = """g (float[n,4,3] x, float[4] s, float[4] b, float[4] m, float[4] v, float[3] k) => (
        float[n,4,3] t, float[4] tm, float[4] tv, float[n,4,3] g, float[n,4,3] i, float[n,4,3] l, float[n,4,3] r) {
        t, tm, tv = BatchNormalization<training_mode=1>(x, s, b, m, v)
        g = GroupNormalization<num_groups=2>(x, s, b)
        i = InstanceNormalization(x, s, b)
        l = LayerNormalization(x, k)
        r = RMSNormalization(x, k)
    }"""
    got = compiled(model_of(text, 23))(X, *PARAMETERS.values(), X[0, 0])
    affine = {"X": X, "scale": PARAMETERS["scale"], "bias": PARAMETERS["bias"]}
    Case("BatchNorm", {"X": X, **PARAMETERS}, {"training_mode": 1}, ("Y", "running_mean", "running_var")).check(got[:3])
    Case("GroupNorm", affine, {"num_groups": 2}).check(got[3:4])
    Case("InstanceNorm", affine).check(got[4:5])
    Case("LayerNorm", {"X": X, "scale": X[0, 0]}).check(got[5:6])
    Case("RMSNorm", {"X": X, "scale": X[0, 0]}).check(got[6:])


@pytest.mark.parametrize("name", ["gn4_silu__dy18d", "flax_ln__jax21d", "rms_llama__ts17dh", "keras_bn__tf17d"])
def test_an_exporters_spelling_with_dynamic_sizes(name):
    folder = Path(__file__).parents[1] / "cases" / "exports"
    tolerance = json.loads((folder / "manifest.json").read_text())[name]["tolerance"]
    model, data = ir.load(folder / f"{name}.onnx"), np.load(folder / f"{name}.npz")
    function = compiled(model)
    for index in {key.split("/")[0] for key in data}:
        (y,) = function(*(data[f"{index}/in/{value.name}"] for value in model.graph.inputs))
        assert_close(y, data[f"{index}/out/0"], tolerance)


@pytest.mark.parametrize(
    ("base", "exponent"),
    [
        (np.array([[-1.5], [2]], "f"), np.array([-3, 0, 2], "i8")),
        (np.array([[-2], [-1], [-0.0], [0], [1], [1.5], [np.nan]], "f"), np.array([-3, -0.5, 0, 0.5, 2, 3], "f")),
        (np.array([[0.5], [7]], "f2"), np.array([-0.5, 0, 2.5], "f")),
        (np.array([[-3], [3], [-1]], "i8"), np.array([-3, 0, 39], "i1")),
        (np.array([[-3], [2]], "i4"), np.array([0, 1, 9], "u1")),
    ],
)
def test_pow(base, exponent):
    case = Case("Pow", {"X": base, "Y": exponent}, outputs=("Z",))
    case.check(compiled(case.model(sizes="static"))(base, exponent))


def test_sliced_shape():
    model = model_of("""g (float[n,4,w] x) => (int64[2] a, int64[1] b, int64[3] c) {
        a = Shape<start=-2>(x)
        b = ai.ortnorm.Shape<start=1, end=2>(x)
        c = Shape<start=-9, end=9>(x)
    }""")
    assert [array.tolist() for array in compiled(model)(X)] == [[4, 3], [4], [2, 4, 3]]


def test_dynamic_sizes_may_turn_out_to_broadcast():
    function = compiled(model_of("g (float[a,4,3] x, float[b,4,3] y) => (float[?,4,3] z) { z = Sub(x, y) }"))
    for x, y in ((X, X[::-1]), (X[:1], X), (X, X[:1])):
        np.testing.assert_array_equal(function(x, y)[0], x - y)


AROUND = """g (float[n,4,3] x) => (float[?,?,?] y1, float[?,?,?] y2, float[?,?] y3, float[?,?,?] y4, float[?,?] y5)
    <int64[1] one = {1}, int64[1] three = {3}, int64 zero = {0}, float half = {0.5}, int64[2] axes = {-1, 1}> {
    a = Gelu(x)  b = Gelu<approximate="tanh">(a)  c = LeakyRelu<alpha=0.3>(x)  d = Mish(c)  e = Erf(x)
    f = Softplus(e)  h = Sum(b, d, f)  i = Clip(h, half)  j = Greater(x, half)  y1 = Where(j, i, e)
    k = Transpose<perm=[2,0,1]>(x)  l = Cast<to=6>(k)  m = CastLike(l, x)  y2 = Sigmoid(m)
    o = ReduceMean<keepdims=0>(x, axes)  p = Unsqueeze(o, one)  y3 = Flatten(p)
    q, r = Split<axis=1, num_outputs=2>(x)  s = Slice(r, one, three, one)  t = Shape(q)  u = Expand(s, t)
    y4 = Mul(q, u)
    y5 = Gather<axis=2>(x, zero)
}"""


@pytest.mark.parametrize("shapes", [None, {"x": [2, 4, 3]}])
def test_the_nodes_around_a_norm(shapes):
    model = model_of(AROUND)
    for got, want in zip(compiled(model, shapes=shapes)(X), run(model, {"x": X}), strict=True):
        assert_close(got, want, 2e-6)


@pytest.mark.parametrize(
    ("start", "end", "step"), [(1, 3, 1), (0, 99, 1), (-2, 99, 1), (1, 7, 2), (0, 99, 3), (2, 3, 5), (3, 3, 1)]
)
def test_a_slice_beside_dynamic_sizes(start, end, step):
    model = model_of(f"""g (float[n,7,w] x) => (float[n,?,w] y)
        <int64[1] a = {{{start}}}, int64[1] b = {{{end}}}, int64[1] axis = {{1}}, int64[1] step = {{{step}}}>
        {{ y = Slice(x, a, b, axis, step) }}""")
    text = to_stablehlo(model, strict=True).text
    assert "real_dynamic_slice" not in text
    x = RNG.standard_normal((2, 7, 3)).astype(np.float32)
    np.testing.assert_array_equal(compile_module(text)(x)[0], x[:, start:end:step], strict=True)


RESHAPE = """g (float[n,4,w] x, float[n] z) => (float[?,?] y) <int64[1] rest = {-1}> {
    n = Shape<end=1>(x)
    s = Concat<axis=0>(rest, n)
    t = Reshape(x, s)
    y = Add(t, z)
}"""


def test_a_reshape_says_that_it_needs_static_sizes():
    model = model_of(RESHAPE)
    before = ir.to_proto(model)
    text, (call,) = to_stablehlo(model)
    parse(text)
    assert call.op_type == "Reshape"
    assert "--shape" in call.reason
    np.testing.assert_array_equal(
        compiled(model, shapes={"x": (2, 4, 3)})(X, X[:, 0, 0])[0], X.reshape(-1, 2) + X[:, 0, 0]
    )
    assert ir.to_proto(model) == before


def test_shape_arithmetic_is_read_in_the_models_opset():
    text = """g (float[2,4,3] x) => (float[?,?,?] y) <int64 last = {2}, int64[1] one = {1}> {
        s = Shape(x)
        w = Gather(s, last)
        end = Unsqueeze<axes=[0]>(w)
        t = Tile(x, s)
        y = Slice(t, one, end, one)
    }"""
    np.testing.assert_array_equal(compiled(model_of(text, 11))(X)[0], np.tile(X, X.shape)[:, 1:3])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"q": [1]}, "inputs are"),
        ({"x": [2, 5, 3]}, "declares"),
        ({"x": [2, 4]}, "declares"),
        ({"x": [-2, 4, 3]}, "negative"),
        ({"x": [2, 4, 3], "z": [5]}, "'n' both 2 and 5"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(ModelError, match=message):
        to_stablehlo(model_of(RESHAPE), shapes=shapes)


def test_functions_are_inlined_and_weights_are_constants():
    model = model_of("""g (float[2,4,3] x, float[3] w) => (float[2,4,3] y, float[2,4,3] x) <float[3] w = {1, 2, 3}> {
        y = user.Block<e=0.5>(x, w)
    }
    <domain: "user", opset_import: ["": 21]>
    Block <e> (v, s) => (r) { r = LayerNormalization<epsilon: float = @e>(v, s) }""")
    y, x = compiled(model)(X)
    Case("LayerNorm", {"X": X, "scale": np.array([1, 2, 3], "f")}, {"epsilon": 0.5}).check([y])
    np.testing.assert_array_equal(x, X)


PARTIAL = """g (float[n,4,3] x, float[4,4,1] w, bool c, string[2] words)
    => (float[n,4,3] y, float[?,?,?] z, float[n,4,3] f, string[2] same) <int64[1] k = {2}, string[1] end = {"."}> {
    [conv] a = Conv<strides=[1], auto_pad="NOTSET">(x, w, "")
    y = ai.ortnorm.RMSNorm(a)
    top, where = TopK(y, k)
    m = user.Mystery<gain=1.5, gains=[1e-7, 2.0], table=float[2] {1, 2}, names=["p", "q"]>(top, where)
    z = Relu(m)
    f = If(c) <then_branch = p () => (float[n,4,3] u) { u = Neg(a) },
               else_branch = q () => (float[n,4,3] v) { v = Abs(x) }>
    same = StringConcat(words, end)
}"""


def test_a_partly_converted_module_parses():
    text, calls = to_stablehlo(model_of(PARTIAL))
    assert [call.op_type for call in calls] == ["Conv", "TopK", "Mystery", "Relu", "If", "Constant", "StringConcat"]
    assert calls[0] == ("conv", "Conv", "", "no lowering for this operator")
    printed = parse(text)
    assert printed.count("stablehlo.custom_call") == len(calls)
    assert 'onnx.attributes = {auto_pad = "NOTSET", strides = [1]}' in printed
    assert 'onnx.inputs = ["c", "a", "x"]' in printed
    assert "stablehlo.reduce" in printed


def test_strict_names_the_first_node_left():
    with pytest.raises(ModelError, match="'Conv' node 'conv': cannot be converted"):
        to_stablehlo(model_of(PARTIAL), strict=True)


@pytest.mark.parametrize(
    "node",
    [
        "Transpose<perm=[0,0,1]>(x)",
        "Concat<axis=3>(x, x)",
        "Add(x, i)",
        "Cast(x)",
        "ai.ortnorm.GroupNorm<num_groups=3>(x)",
    ],
)
def test_a_malformed_node_stays_a_custom_call(node):
    text, calls = to_stablehlo(model_of(f"g (float[2,4,3] x, int32[3] i) => (float[?,?,?] y) {{ y = {node} }}"))
    assert len(calls) == parse(text).count("stablehlo.custom_call") == 1


def test_names_are_escaped():
    hostile = '"} : () -> ()\n\\ é\x1b\x00 // %0'
    model = model_of("g (float[2] x) => (float[2] y) { y = user.Mystery(x) }")
    node = model.graph[0]
    node.name = node.op_type = node.inputs[0].name = hostile
    node.outputs[0].name = hostile * 2
    node.attributes.add(ir.AttrString(hostile, hostile))
    text, (call,) = to_stablehlo(model)
    assert call.name == hostile
    assert re.fullmatch(r"[ -~\n]*", text)
    assert parse(text).count("stablehlo.") == 1


@pytest.mark.parametrize("op", sorted({*ELEMENTWISE, *COMPARISONS, *OTHER_OPS} - {"Expm1", "Log1p"}))
def test_an_operator_of_any_type_gives_a_valid_module(op):
    """A type that ONNX allows is converted. Any other may be a custom call."""
    schema = onnx.defs.get_schema(op, 21)
    allowed = next(c.allowed_type_strs for c in schema.type_constraints if c.type_param_str == "T")
    names = [dtype.name.lower() for dtype in ELEMENT_TYPES]
    operands = "c, {0}, {0}" if op == "Where" else ", ".join(["{0}"] * schema.min_input)
    inputs = ", ".join(f"{name}[n,3] x_{name}" for name in names)
    nodes = " ".join(f"[{name}_node] y_{name} = {op}({operands.format(f'x_{name}')})" for name in names)
    outputs = ", ".join(f"y_{name}" for name in names)
    text, calls = to_stablehlo(model_of(f"g ({inputs}, bool[3] c) => ({outputs}) {{ {nodes} }}"))
    parse(text)
    assert not {f"tensor({call.name.removesuffix('_node')})" for call in calls}.intersection(allowed)


def test_sign_of_unsigned_integers():
    function = compiled(model_of("g (uint32[3] x) => (uint32[3] y) { y = Sign(x) }"))
    assert function(np.array([0, 1, 2**32 - 1], np.uint32))[0].tolist() == [0, 1, 1]
