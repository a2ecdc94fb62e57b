"""The matrix products and Attention: the function bodies, both lowerings and the split all give float64's results."""

import collections

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import reference
from ortnorm import dims
from ortnorm._errors import ModelError
from ortnorm._graph import NODE, POW, Origin
from ortnorm._ops import DOMAIN
from ortnorm.lowering import attach_functions, split_convolutions, to_onnx, to_stablehlo
from support import attention, matmul
from support.fusion import parse as parse_model
from support.fusion import session
from support.nodes import RUNTIME, saved_by_onnxruntime
from support.products import PARAMETERS, node_model
from support.stablehlo import compile_module, parse

OPS = [*matmul.MATMULS, "Attention"]
OPSETS = [7, 8, 9, 10, 11, 12, 13, 15, 17, 18, 20, 21, 23]
ORIGINS = [None, Origin(NODE), Origin(POW)]
REWRITES = [attach_functions, to_onnx, lambda model: to_onnx(model, expand=True), split_convolutions]


def case(op, inputs, outputs, attributes, origin=None, **options):
    """The model, its feeds, and its outputs in float64."""
    model, feeds = node_model(op, inputs, outputs, attributes, **options)
    if op == "Attention":
        want = [attention.oracle(inputs, **attributes)]
    else:
        want = [matmul.oracle(op, inputs, **attributes)[name] for name in outputs]
    for output, array in zip(model.graph.output, want, strict=True):
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(output.type.tensor_type.elem_type, [None] * array.ndim))
    changed = ir.from_proto(model)
    if origin is not None and op.endswith("NormMatMul"):
        origin.note(changed.graph[0].metadata_props)
    return ir.to_proto(changed), feeds, want


def random_case(op, seed, dtype=np.float32, opset=18, first="", **options):
    if op != "Attention":
        inputs, outputs, attributes = matmul.random_call(op, seed, dtype, small=True, first=first)
        return case(op, inputs, outputs, attributes, ORIGINS[seed % 3], opset=opset, constants=PARAMETERS, **options)
    inputs, attributes = attention.random_call(seed, dtype, small=True)
    if opset < 9:
        inputs = {name: value for name, value in inputs.items() if name not in ("condition", "fill")}
        attributes["nan_to_zero"] = 0
    return case(op, inputs, ["Y"], attributes, opset=opset, **options)


def assert_close(results, want, dtype=np.float32):
    for got, expected in zip(results, want, strict=True):
        assert got.dtype == dtype
        assert reference.error(got, expected) <= (1e-5 if dtype == np.float32 else 4e-3)


def check_rewrites(original, feeds, want, dtype=np.float32, is_ranked=True):
    for rewrite in REWRITES:
        changed = ir.from_proto(original)
        rewrite(changed)
        proto = ir.to_proto(changed)
        if is_ranked:
            onnx.checker.check_model(proto, full_check=True)
        assert_close(session(proto, plugin=rewrite is split_convolutions).run(None, feeds), want, dtype)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("seed", range(52))
def test_standard_nodes(op, seed):
    dtype, sizes = matmul.TYPES[seed % 4 == 0], ("static", "dynamic")[seed // 26]
    check_rewrites(*random_case(op, seed, dtype, OPSETS[seed % len(OPSETS)], sizes=sizes), dtype)


@pytest.mark.parametrize("op", matmul.MATMULS)
@pytest.mark.parametrize("seed", range(6))
def test_a_product_needs_no_rank(op, seed):
    check_rewrites(*random_case(op, seed, sizes="unranked"), is_ranked=False)


@pytest.mark.parametrize("op", matmul.MATMULS)
@pytest.mark.parametrize("first", matmul.FIRSTS)
@pytest.mark.parametrize("seed", range(len(OPSETS)))
def test_channels_first(op, first, seed):
    dtype, sizes = matmul.TYPES[seed % 4 == 0], ("static", "dynamic")[seed % 2]
    model, feeds, want = random_case(op, seed, dtype, OPSETS[seed], first, sizes=sizes)
    check_rewrites(model, feeds, want, dtype)
    if sizes == "static":
        found = dims.analyze(model)
        assert [found.shape(output.name) for output in model.graph.output] == [array.shape for array in want]
        assert "stablehlo.transpose" in parse(to_stablehlo(ir.from_proto(model), strict=True).text)


@pytest.mark.parametrize("flag", ["x_channels_first", "y_channels_first"])
def test_channels_first_needs_the_rank(flag):
    model, _ = node_model("MatMul", matmul.plain_call((2, 5), 5, 4), ["Y"], {flag: 1}, sizes="unranked")
    with pytest.raises(ModelError, match="the rank of X is unknown"):
        to_onnx(ir.from_proto(model))


@pytest.mark.parametrize("opset", [9, 18])
def test_no_rows(opset):
    inputs = matmul.plain_call((2, 0), 5, 4)
    options = {"opset": opset, "sizes": "dynamic"}
    check_rewrites(*case("LayerNormMatMul", inputs, ["Y"], {"gate": "first_half"}, constants=PARAMETERS, **options))
    inputs = attention.plain_call((0, 1), 3, 4, 5, 6)
    check_rewrites(*case("Attention", inputs, ["Y"], {"k_repeats": 2}, **options))


def test_without_an_origin_a_large_mean_costs_a_body_no_digits():
    inputs = matmul.plain_call((4,), 64, 8) | {"scale": np.ones(64, np.float32)}
    inputs["skip"] = np.full((4, 64), 1e4, np.float32)
    original, feeds, want = case("LayerNormMatMul", inputs, ["Y"], {}, constants=PARAMETERS)
    attach_functions(model := ir.from_proto(original))
    assert_close(session(ir.to_proto(model)).run(None, feeds), want)


@pytest.mark.parametrize("op", OPS)
def test_the_proved_shapes_are_the_real_ones(op):
    for seed in range(60):
        model, _, want = random_case(op, seed)
        found = dims.analyze(model)
        assert [found.shape(output.name) for output in model.graph.output] == [array.shape for array in want]


@pytest.mark.parametrize("op", OPS)
def test_a_split_leaves_our_norm_and_standard_products(op):
    model = ir.from_proto(random_case(op, 1)[0])
    assert split_convolutions(model)
    norms = [op.removesuffix("MatMul")] if op.endswith("NormMatMul") else []
    assert [node.op_type for node in model.graph if node.domain == DOMAIN] == norms
    assert not split_convolutions(model)


_HEADS = "q_axes=[0,2,1,3], k_axes=[0,2,1,3], v_axes=[0,2,1,3], y_axes=[0,2,1,3]"
_LAYER = f"""
    q@, k@, v@ = {DOMAIN}.LayerNormMatMul(IN, w, b, w2, b, w3, b, , , b, b)
    qh@ = Reshape(q@, heads)  kh@ = Reshape(k@, heads)  vh@ = Reshape(v@, heads)
    a@ = {DOMAIN}.Attention<{_HEADS}, scale=0.5>(qh@, kh@, vh@)
    joined@ = Reshape(a@, flat)
    h@ = {DOMAIN}.MatMul<activation="gelu">(joined@, w, b)
"""


def encoder(layers, opset=17):
    nodes = "".join(_LAYER.replace("@", str(i + 1)).replace("IN", f"h{i}") for i in range(layers))
    text = f"(float[B,T,8] h0) => (float[B,T,8] y) {{ {nodes} y = Neg(h{layers}) }}"
    weights = dict(zip(("w", "w2", "w3"), np.random.default_rng(0).random((3, 8, 8), np.float32), strict=True))
    model = ir.from_proto(parse_model(text, opset, **weights, b=(8,), heads=[0, 0, 2, 4], flat=[0, 0, 8]))
    model.opset_imports[DOMAIN] = 1
    for node in model.graph:
        if node.op_type == "LayerNormMatMul":
            Origin(NODE if opset >= 17 else POW).note(node.metadata_props)
    return model


def test_layers_share_their_bodies():
    model = encoder(20)
    attach_functions(model)
    assert sorted(name for _, name, _ in model.functions) == ["Attention", "LayerNormMatMul", "MatMul"]


@pytest.mark.skipif(RUNTIME < (1, 27), reason="the names of onnxruntime's fused ops vary with its version")
@pytest.mark.parametrize("opset", [11, 14, 17, 20])
def test_onnxruntime_fuses_the_bodies_as_it_does_a_model_s_own_nodes(opset, tmp_path):
    model = encoder(1, opset)
    attach_functions(model)
    _, saved = saved_by_onnxruntime(ir.to_proto(model), onnxruntime.SessionOptions(), tmp_path)
    counts = collections.Counter(node.op_type.removeprefix("Fused") for node in saved.graph.node)
    assert counts.pop("Transpose") <= 4
    del counts["Neg"]
    assert counts == {"LayerNormalization": 1, "MatMul": 6, "Add": 3, "Reshape": 4, "Softmax": 1, "BiasGelu": 1}


@pytest.mark.parametrize("op", OPS)
def test_every_node_is_a_valid_stablehlo_module(op):
    for seed in range(40):
        model = random_case(op, seed, matmul.TYPES[seed % 4 == 0])[0]
        assert "stablehlo.dot_general" in parse(to_stablehlo(ir.from_proto(model), strict=True).text)


@pytest.mark.parametrize(("op", "seed"), [(op, seed) for op in OPS for seed in range(6 if op == "Attention" else 2)])
def test_stablehlo(op, seed):
    model, feeds, want = random_case(op, seed)
    assert_close(compile_module(to_stablehlo(ir.from_proto(model), strict=True).text)(*feeds.values()), want)


def test_stablehlo_with_dynamic_sizes():
    inputs = attention.plain_call((2, 2), 3, 5, 4, 6)
    inputs["Q"] = np.concatenate([inputs["Q"], -inputs["Q"]], 1)
    grouped = case("Attention", inputs, ["Y"], {"k_repeats": 2, "v_repeats": 2})
    inputs = matmul.plain_call((2, 3), 4, 6, transposed=1)
    gated = case("RMSNormMatMul", inputs, ["Y"], {"transposed": 1, "gate": "first_half"}, constants=PARAMETERS)
    plain = case("MatMul", matmul.plain_call((2,), 4, 6), ["Y"], {}, constants=PARAMETERS)
    flags = {"x_channels_first": 1, "y_channels_first": 1}
    inputs = matmul.plain_call((2, 3, 5), 4, 6)
    inputs["X"] = matmul.channels_first(inputs["X"])
    planar = case("LayerNormMatMul", inputs, ["Y"], flags, constants=PARAMETERS)
    for model, feeds, want in (grouped, gated, plain, planar):
        for value in model.graph.input:
            sizes = value.type.tensor_type.shape.dim
            sizes[0].dim_param, sizes[-2].dim_param = "B", f"T{sizes[-2].dim_value}"
        assert_close(compile_module(to_stablehlo(ir.from_proto(model), strict=True).text)(*feeds.values()), want)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("changed", "outputs", "attributes", "message"),
    [
        ({"X": ones(3, 5, dtype=np.float64)}, ["Y"], {}, "has type double"),
        ({"residual": ones(3, 4, dtype=np.float16)}, ["Y"], {}, "residual must have the type of X"),
        ({"X": ones()}, ["Y"], {}, "X has rank 0"),
        ({"W": ones(5)}, ["Y"], {}, "W has rank 1; it must be 2"),
        ({"scale": ones(3, 5)}, ["Y"], {}, "scale has rank 2; it must be 1"),
        ({"residual": ones(1, 3, 4)}, ["Y"], {}, "residual has rank 3; it must be at most 2"),
        ({"B2": ones(4)}, ["Y"], {}, "it has B2 but no W2"),
        ({}, ["Y", "Y3"], {}, "Y3 is wanted; that needs W3"),
        ({}, ["Y"], {"gate": "sibling"}, "that needs W2"),
        ({"W2": ones(5, 4)}, ["Y", "Y2"], {"gate": "sibling"}, "there is then no Y2"),
        ({}, ["Y"], {"gate": "both"}, "gate is 'both'"),
        ({}, ["Y"], {"x_channels_first": 1}, "X has rank 2; it must be at least 3"),
        ({}, ["Y"], {"y_channels_first": 1}, "X has rank 2; it must be at least 3"),
        ({"X": ones(2, 5, 5), "skip_bias": ones(5)}, ["Y"], {"x_channels_first": 1}, "no skip or skip_bias"),
        ({"X": ones(2, 5, 3)}, ["Y", "Normalized"], {"x_channels_first": 1}, "no Sum or Normalized"),
    ],
)
def test_malformed_products(changed, outputs, attributes, message):
    model, _ = node_model("LayerNormMatMul", {"X": ones(3, 5), "W": ones(5, 4)} | changed, outputs, attributes)
    for lower in (to_onnx, lambda model: to_stablehlo(model, strict=True)):
        with pytest.raises(ModelError, match=f"LayerNormMatMul' node 'node': .*{message}"):
            lower(ir.from_proto(model))


@pytest.mark.parametrize(
    ("changed", "attributes", "options", "message"),
    [
        ({"mask": ones(4, dtype=bool)}, {}, {}, "mask must have the type of Q"),
        ({"condition": ones(4), "fill": ones()}, {}, {}, "condition must be bool"),
        ({"fill": ones()}, {}, {}, "both or neither"),
        ({"K": ones(4, 5)}, {}, {}, r"the ranks \[2, 3\]"),
        (dict.fromkeys("QKV", ones(5)), {}, {}, "have rank 1"),
        ({"bias": ones(1, 2, 3, 4)}, {}, {}, "bias has rank 4"),
        ({}, {"q_slice": [3, 0, 1]}, {}, "q_slice is along axis 3"),
        ({}, {"k_axes": [0, 1, 3]}, {}, "k_axes is"),
        ({}, {"y_axes": [1, 0]}, {}, "y_axes is"),
        (dict.fromkeys("QKV", ones(3, 3)), {"v_repeats": 2}, {}, "v_repeats is 2"),
        ({}, {"nan_to_zero": 1}, {"opset": 8}, "needs 9 or later"),
        ({}, {}, {"sizes": "unranked"}, "give one of them a value_info"),
        ({}, {"q_axes": [1, 0, 2]}, {"sizes": "unranked"}, "the rank of Q is unknown"),
    ],
)
def test_malformed_attention(changed, attributes, options, message):
    model, _ = node_model("Attention", attention.plain_call((2,), 3, 4, 5, 6) | changed, ["Y"], attributes, **options)
    with pytest.raises(ModelError, match=f"Attention' node 'node': .*{message}"):
        to_onnx(ir.from_proto(model))
