"""`verify` on converted files, and node by node."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import ortnorm
from ortnorm._cli import main
from support.fusion import parse
from support.tool_models import CASES, norm_model, our_ops, save, transformer_block

# The remainder of a million times the norm: any change in its last bit gives another number.
MAGNIFYING = """(float[4,64] x) => (float[4,64] y) {
    a = LayerNormalization(x, s)  r = Sin(a)  n = LayerNormalization(r, t)  big = Mul(n, far)  y = Sin(big) }"""


def verify(capfd, *arguments):
    status = main(["verify", *map(str, arguments), "--json"])
    result = json.loads(capfd.readouterr().out)
    assert status == (not result["ok"])
    return result


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_the_looser_of_two_files_sets_the_tolerance(keep_io_types, capfd, tmp_path):
    converted = convert_float_to_float16(norm_model(), keep_io_types=keep_io_types)
    result = verify(capfd, save(norm_model(), tmp_path / "a.onnx"), save(converted, tmp_path / "a.fp16.onnx"))
    assert (result["ok"], result["tolerance"]) == (True, 1e-2)
    assert result["outputs"][0]["error"] > 1e-4


@pytest.mark.parametrize("name", ["resnet_conv__ts17d", "adaln__dy18d", "skipcat_gn__ts14d", "ln_postnorm__ts17d"])
def test_every_fused_node_is_compared(name, capfd):
    path = CASES / f"exports/{name}.onnx"
    result = verify(capfd, path)
    assert result["nodes"]
    assert result["unchecked_nodes"] == 0
    assert all(node["ok"] for node in result["nodes"])


@pytest.mark.parametrize("weights", ["initializers", "Constant nodes"])
def test_every_matmul_and_attention_is_compared(weights, capfd, tmp_path):
    model = transformer_block()
    while weights == "Constant nodes" and model.graph.initializer:
        tensor = model.graph.initializer.pop()
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
    result = verify(capfd, save(model, tmp_path / "m.onnx"))
    assert {"LayerNormMatMul", "MatMul", "Attention"} <= {node["op"] for node in result["nodes"]}
    assert (result["ok"], result["unchecked_nodes"]) == (True, 0)
    assert all(node["ok"] for node in result["nodes"])


@pytest.mark.parametrize("name", ["w_q", "w_k", "w_v"])
def test_each_product_of_a_node_is_compared(name, capfd, tmp_path):
    wrong = transformer_block(**{name: np.eye(128, dtype=np.float32)})
    ortnorm.optimize(wrong, optimized := tmp_path / "o.onnx", matmuls=True)
    result = verify(capfd, save(transformer_block(), tmp_path / "m.onnx"), optimized)
    assert "LayerNormMatMul" in [node["op"] for node in result["nodes"] if not node["ok"]]


@pytest.mark.parametrize(("reader", "compared", "unchecked"), [("Add", 2, 0), ("Max", 2, 1)])
def test_a_node_of_which_the_original_has_one_result_by_name(reader, compared, unchecked, capfd, tmp_path):
    """The other is compared as a part of the next node, if that is ours."""

    def model(name):
        body = f"""sum = Add(x, z)  {name} = LayerNormalization(sum, s)
            both = {reader}({name}, sum)  y = LayerNormalization(both, t)"""
        return parse(f"(float[4,64] x, float[4,64] z) => (float[4,64] y) {{ {body} }}", s=(64,), t=(64,))

    ortnorm.optimize(model("renamed"), optimized := tmp_path / "o.onnx")
    assert len(our_ops(optimized)) == 2
    result = verify(capfd, save(model("n"), tmp_path / "m.onnx"), optimized)
    assert (len(result["nodes"]), result["unchecked_nodes"]) == (compared, unchecked)
    assert all(node["ok"] for node in result["nodes"])


def test_a_model_that_magnifies_rounding_is_judged_by_its_nodes(capfd, tmp_path):
    original = save(parse(MAGNIFYING, s=(64,), t=(64,), far=1e6), tmp_path / "m.onnx")
    model = ortnorm.optimize(original, optimized := tmp_path / "o.onnx").model
    result = verify(capfd, original, optimized)
    assert (result["ok"], result["outputs"][0]["ok"], len(result["nodes"])) == (True, False, 2)

    scale = next(weight for weight in model.graph.initializer if weight.name == "s")
    scale.CopyFrom(onnx.numpy_helper.from_array(np.ones(64, np.float32), "s"))
    result = verify(capfd, original, save(model, optimized))
    assert not result["ok"]
    assert [(node["name"], node["ok"]) for node in result["nodes"]] == [("a", False), ("big", True)]
    main(["verify", str(original), str(optimized)])
    assert "The worst is LayerNorm at a" in capfd.readouterr().out


NOISY = """(float[B,T,16] x, int64[B] x_lengths, float[3] scales) => (float[B,T,16] y, float[] first) {
    mean = ReduceMean<axes=[-1]>(x)  d = Sub(x, mean)  square = Mul(d, d)  var = ReduceMean<axes=[-1]>(square)
    shifted = Add(var, eps)  std = Sqrt(shifted)  n = Div(d, std)
    noise = RandomNormalLike(n)  y = Add(n, noise)  first = RandomUniform<shape=[5]>() }"""


def test_both_sides_get_the_same_noise(capfd, tmp_path):
    ortnorm.optimize(path := save(parse(NOISY), tmp_path / "m.onnx"), optimized := tmp_path / "o.onnx")
    for result in (verify(capfd, path), verify(capfd, path, optimized)):
        assert result["ok"]
        assert result["random_nodes"] == [
            {"op": "RandomNormalLike", "name": "noise"},
            {"op": "RandomUniform", "name": "first"},
        ]
        assert result["made_up"] == {"inputs": ["x", "x_lengths", "scales"], "sizes": {"B": 1, "T": 64}}
        assert result["versions"]["ortnorm"] == ortnorm.__version__
        assert result["processor"]


def test_a_fault_that_only_zeros_show_is_found(capfd, tmp_path):
    text = "(float[1,2,9,9] x) => (float[1,2,9,9] y) { a = Abs(x)  b = Add(a, leak)  y = Sign(b) }"
    result = verify(capfd, *(save(parse(text, leak=leak), tmp_path / f"{leak}.onnx") for leak in (0.0, 1e-7)))
    assert (result["ok"], result["trial"]) == (False, "with part of each input zero")


def test_when_only_ours_does_not_run_the_fault_is_ours(capfd, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("no kernel")

    monkeypatch.setattr("ortnorm._cli._verify.InferenceSession", fail)
    assert main(["verify", str(save(norm_model(), tmp_path / "m.onnx"))]) == 1
    assert "The fault is ortnorm's" in capfd.readouterr().err


def test_a_quantized_model_with_no_float_input_is_judged_by_its_weights_last_bit(capfd, tmp_path):
    text = """(int64[1,64] ids) => (float[1,64,64] y) {
        a = Gather(table, ids)  n = LayerNormalization(a, s)  big = Mul(n, far)  wild = Sin(big)
        q = QuantizeLinear(wild, step)  y = DequantizeLinear(q, step) }"""
    result = verify(capfd, save(parse(text, table=(64, 64), s=(64,), far=3e6, step=0.01), tmp_path / "m.onnx"))
    assert result["ok"]
    assert 5e-2 < result["outputs"][0]["error"] <= result["tolerance"] == 3 * result["sensitivity"]


def test_a_wrong_node_fails_a_quantized_model_whose_outputs_pass(capfd, tmp_path):
    text = """(float[4,64] x) => (float[4,64] y) {
        q = QuantizeLinear(x, step)  d = DequantizeLinear(q, step)  r = Sin(d)  y = LayerNormalization(r, s) }"""
    right, wrong = (parse(text, s=np.full(64, scale, "f"), step=0.01) for scale in (1.5, 1.53))
    result = verify(capfd, save(right, tmp_path / "a.onnx"), save(ortnorm.optimize(wrong).model, tmp_path / "b.onnx"))
    assert result["outputs"][0]["ok"]
    assert not result["ok"]
