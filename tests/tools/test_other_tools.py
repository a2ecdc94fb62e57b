"""The tools that users run before and after ortnorm, each the real one."""

import collections
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization.shape_inference import quant_pre_process
from onnxruntime.transformers import float16, optimizer

import ortnorm
from ortnorm._ops import DOMAIN
from support.fusion import assert_close, session
from support.tool_models import CASES, save

EXPORTS = CASES / "exports"
UNETS = ["resnet_conv__ts17d", "resnet_scaleshift__dy18d", "skipcat_gn__dy18d"]
SAMPLES = [*UNETS, "in1d__dy18d", "gn3_mish__ts13d", "gn4_gelu__dy21s", "bn_densenet__dy18d", "ln_postnorm__ts17d"]
SPELLED = ["gn_hand__dy18d", "flax_gn__jax21d", "keras_in__tf17s", "ln_cf_hand__ts17d", "rms_llama__ts14d"]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Some of the tools leave files where they run.


def optimized(name, **options):
    return ortnorm.optimize(EXPORTS / f"{name}.onnx", convolutions=True, **options).model


def ops(model, domain=None):
    nodes = (node for node in model.graph.node if domain in (None, node.domain) and node.op_type != "Constant")
    return collections.Counter(node.op_type for node in nodes)


def assert_right(name, model, *, plugin=False, tolerance=1e-4):
    with np.load(EXPORTS / f"{name}.npz") as stored:
        feeds = {key.split("/", 2)[2]: stored[key] for key in stored if key.startswith("0/in/")}
        assert_close(session(model, plugin=plugin).run(None, feeds)[:1], [stored["0/out/0"]], tolerance)


def preprocessed(model):
    onnx.save(model, "before.onnx")
    quant_pre_process("before.onnx", "after.onnx", skip_symbolic_shape=True)
    return onnx.load("after.onnx")


def test_the_version_that_onnxruntime_stamps_on_an_unrelated_file():
    ortnorm.InferenceSession(EXPORTS / "ln__ts17d.onnx")
    model = preprocessed(onnx.load(EXPORTS / "in1d__dy18d.onnx"))
    for _ in range(2):  # Without a node of ours, and then with one.
        imports = {entry.domain: entry for entry in model.opset_import}
        (imports.get(DOMAIN) or model.opset_import.add(domain=DOMAIN)).version = 1000
        assert_right("in1d__dy18d", ortnorm.lower(model).model)
        model = ortnorm.optimize(model).model
        assert ops(model, DOMAIN) == {"InstanceNorm": 1}
        assert_right("in1d__dy18d", model, plugin=True)


@pytest.mark.parametrize("name", SAMPLES + SPELLED)
@pytest.mark.parametrize("tool", [preprocessed, lambda model: ortnorm.lower(model).model], ids=["quantizer", "lower"])
def test_what_a_tool_has_inlined_is_fused_again(name, tool):
    first = optimized(name)
    inlined = tool(first)
    assert not ops(inlined, DOMAIN)
    again = ortnorm.optimize(inlined, convolutions=True).model
    assert ops(again, DOMAIN) == ops(first, DOMAIN)
    for plugin in (True, False):
        assert_right(name, again, plugin=plugin)


@pytest.mark.parametrize("name", [*UNETS, "gn4_gelu__dy21s", "keras_gn__tf17d", "adaln__dy18d", "in2d_relu__ts11d"])
def test_the_bodies_of_earlier_releases_are_fused_again(name):
    """Those releases noted no origin, and so wrote the full decomposition."""
    model = optimized(name)
    for node in model.graph.node:
        del node.metadata_props[:]
    again = ortnorm.optimize(preprocessed(ortnorm.optimize(model).model), convolutions=True).model
    assert ops(again, DOMAIN) == ops(model, DOMAIN)
    assert not {"Min", "Max", "ReduceMean"} & ops(again).keys()
    assert_right(name, again, plugin=True)


def test_the_ort_format_keeps_our_nodes_when_given_the_library(tmp_path):
    path = save(optimized(UNETS[0]), tmp_path / "m.onnx")
    command = ["-m", "onnxruntime.tools.convert_onnx_models_to_ort", path, "--optimization_style", "Fixed"]
    subprocess.run(
        [sys.executable, *command, "--custom_op_library", ortnorm.get_library_path()], check=True, timeout=300
    )
    assert b"GroupNormConv" in path.with_suffix(".ort").read_bytes()
    onnxruntime.InferenceSession(path.with_suffix(".ort"), ortnorm.register(onnxruntime.SessionOptions()))


@pytest.mark.parametrize("name", [*UNETS, "in1d__dy18d", "bn_densenet__dy18d", "ln_postnorm__ts17d", "gn_hand__dy18d"])
@pytest.mark.parametrize("converter", ["onnxruntime", "onnxconverter_common"])
def test_the_bodies_survive_a_conversion_to_float16(name, converter):
    module = float16 if converter == "onnxruntime" else pytest.importorskip(f"{converter}.float16")
    model = module.convert_float_to_float16(optimized(name), keep_io_types=True)
    for plugin in (True, False):
        assert_right(name, model, plugin=plugin, tolerance=2e-2)


def test_before_opset_15_optimizing_again_repairs_that_conversion():
    name = "rms_llama__ts14d"
    model = float16.convert_float_to_float16(optimized(name), keep_io_types=True)
    assert_right(name, model, plugin=True, tolerance=2e-2)
    assert_right(name, ortnorm.optimize(model).model, tolerance=2e-2)


@pytest.mark.parametrize("name", ["in1d__dy18d", "gn4_silu__dy18d", "ln_postnorm__ts17d"])
def test_an_op_s_only_body_survives_onnxslim(name):
    assert_right(name, pytest.importorskip("onnxslim").slim(optimized(name, matmuls=False)))


def test_optimizing_again_restores_the_unused_inputs_that_onnxslim_drops_from_a_body():
    model = pytest.importorskip("onnxslim").slim(optimized(name := "ln_postnorm__ts17d"))
    assert_right(name, model, plugin=True)
    assert_right(name, ortnorm.optimize(model).model)


def test_overloads_that_onnxslim_drops_ask_for_their_repair():
    model = pytest.importorskip("onnxslim").slim(optimized(name := UNETS[0]))
    assert_right(name, model, plugin=True)
    with pytest.raises(Exception, match="run `ortnorm optimize` on it again"):
        session(model)
    assert_right(name, ortnorm.optimize(model).model)


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("in2d_relu__ts11d", "InstanceNormalization"),
        ("in3d_leaky__ts17sh", "InstanceNormalization"),
        ("resnet_conv__ts17d", "InstanceNormalization"),
        ("gn4_gelu__dy21s", "GroupNormalization"),
        ("bn_densenet__ts13d", "BatchNormalization"),
        ("ln_postnorm__ts17d", "LayerNormalization"),
    ],
)
def test_lower_gives_back_the_standard_nodes(name, kept):
    original, lowered = onnx.load(EXPORTS / f"{name}.onnx"), ortnorm.lower(optimized(name)).model
    assert ops(lowered)[kept] == ops(original)[kept] > 0
    assert not {"ReduceMean", "Cast"} & (ops(lowered) - ops(original)).keys()
    assert_right(name, lowered, tolerance=1e-2 if name.endswith("h") else 1e-4)
    assert kept not in ops(ortnorm.lower(optimized(name), expand=True).model)


@pytest.mark.slow
def test_the_transformer_optimizer_finds_minilm_s_attentions_after_lower():
    path = pytest.importorskip("huggingface_hub").hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

    def fused(model):
        return optimizer.optimize_by_fusion(model, "bert", 12, 384).get_fused_operator_statistics()

    ours = ortnorm.optimize(path).model
    assert fused(ortnorm.lower(ours).model) == (want := fused(onnx.load(path)))
    assert want["Attention"] == 6
    assert fused(preprocessed(ours))["Attention"] == 6  # As at its default level, where onnxruntime inlines first.


@pytest.mark.parametrize("name", UNETS)
def test_openvino_reads_a_lowered_file(name):
    openvino = pytest.importorskip("openvino")
    onnx.save(ortnorm.lower(optimized(name)).model, "lowered.onnx")
    compiled = openvino.Core().compile_model("lowered.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    with np.load(EXPORTS / f"{name}.npz") as stored:
        feeds = {key.split("/", 2)[2]: stored[key] for key in stored if key.startswith("0/in/")}
        assert_close([compiled(feeds)[0]], [stored["0/out/0"]], 1e-4)
