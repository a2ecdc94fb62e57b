import numpy as np
import onnx
import onnx_ir as ir
import pytest

import ortnorm
from support import convolutions
from support.tool_models import CASES, assert_is_norm_model, contents, norm_model, our_ops, parse, run_stock, save


@pytest.mark.parametrize("kind", ["str", "path", "bytes", "bytearray", "proto"])
def test_every_kind_of_source_gives_a_proto(kind, tmp_path):
    proto = norm_model()
    path = save(proto, tmp_path / "dossier à part" / "modèle 1.onnx")
    content = path.read_bytes()
    source = {"str": str(path), "path": path, "bytes": content, "bytearray": bytearray(content), "proto": proto}[kind]

    model, report = ortnorm.optimize(source)

    assert our_ops(model) == [fused.op for fused in report.fused] == ["LayerNorm"]
    onnx.checker.check_model(model, full_check=True)
    assert_is_norm_model(run_stock(model))
    assert proto == norm_model()
    assert contents(path.parent) == {path.name: content}


@pytest.mark.parametrize("to_file", [False, True])
@pytest.mark.parametrize("data", [None, "weights"])
def test_an_ir_model_gives_an_ir_model_and_is_left_alone(data, to_file, tmp_path):
    source = ir.load(save(norm_model(), tmp_path / "in" / "m.onnx", data))
    before = ir.to_proto(source)

    model = ortnorm.optimize(source, tmp_path / "out" / "m.onnx" if to_file else None).model

    assert ir.to_proto(source) == before
    proto = ir.to_proto(ir.external_data.load_to_model(model))
    assert our_ops(proto) == ["LayerNorm"]
    assert_is_norm_model(run_stock(proto))


def test_the_file_is_the_returned_model(tmp_path):
    model = ortnorm.optimize(norm_model(), str(tmp_path / "out.onnx")).model
    assert onnx.load(tmp_path / "out.onnx") == model


def test_interface_and_metadata_are_kept():
    original = norm_model()
    original.producer_name, original.doc_string, original.model_version = "someone", "notes", 7
    onnx.helper.set_model_props(original, {"labels": "a,b"})
    model = ortnorm.optimize(original).model
    for field in ("producer_name", "doc_string", "model_version"):
        assert getattr(model, field) == getattr(original, field)
    assert [entry for entry in model.metadata_props if "ortnorm" not in entry.key] == original.metadata_props[:]
    assert (model.graph.input, model.graph.output) == (original.graph.input, original.graph.output)
    assert all(opset in model.opset_import for opset in original.opset_import)


def test_the_convolutions_that_were_left_stay_left(monkeypatch):
    original = convolutions.model("y = Conv(x, w)")
    monkeypatch.setattr("ortnorm.fusion.norm_conv._pass.choose", lambda layers: dict.fromkeys(layers, "slower"))
    once = ortnorm.optimize(original, convolutions=True).model
    monkeypatch.setattr("ortnorm.fusion.norm_conv._pass.choose", lambda layers: {})
    assert ortnorm.optimize(original, convolutions=True).report.changed
    assert ortnorm.optimize(once, convolutions=True).model == once


def test_optimizing_twice_changes_nothing_more():
    once = ortnorm.optimize(norm_model()).model
    twice, report = ortnorm.optimize(once)
    assert twice == once
    assert not report.fused


def test_weights_of_an_ir3_file_stay_constants():
    model = ortnorm.optimize(norm_model(opset=8, ir_version=3)).model
    assert our_ops(model) == ["LayerNorm"]
    assert [value.name for value in model.graph.input] == ["x"]
    onnx.checker.check_model(model)
    assert_is_norm_model(run_stock(model))


@pytest.mark.parametrize("name", ["fuse_ln_pow4", "fuse_ln_keepdims0"])
def test_look_alikes_are_warned_of(name):
    with pytest.warns(UserWarning, match="onnxruntime") as caught:
        report = ortnorm.optimize(CASES / "reports" / f"{name}.onnx").report
    assert [str(warning.message) for warning in caught] == report.warnings
    assert caught[0].filename == __file__


def test_progress_names_each_stage(tmp_path):
    calls = []
    source = save(norm_model(), tmp_path / "m.onnx", "weights")
    ortnorm.optimize(source, tmp_path / "out.onnx", progress=lambda *call: calls.append(call))
    assert list(dict.fromkeys(stage for stage, _, _ in calls)) == ["reading", "fusing", "writing"]
    assert all(0 <= done <= total for _, done, total in calls)
    assert calls[-1][1] == calls[-1][2]


def test_lower_undoes_optimize(tmp_path):
    optimized = ortnorm.optimize(norm_model()).model
    model, report = ortnorm.lower(optimized, tmp_path / "plain.onnx")
    assert report.lowered == {"LayerNorm": 1}
    assert not our_ops(model)
    assert not model.functions
    assert our_ops(optimized) == ["LayerNorm"]
    assert_is_norm_model(run_stock(tmp_path / "plain.onnx"))


def test_expand_reaches_standard_norms():
    text = "g (float[n, 160] x) => (float[n, 160] y) { y = LayerNormalization(x, scale) }"
    original = parse(text, scale=np.full(160, 2, np.float32))
    assert ortnorm.lower(original).report.lowered == {}
    model, report = ortnorm.lower(original, expand=True)
    assert report.lowered == {"LayerNormalization": 1}
    assert "LayerNormalization" not in {node.op_type for node in model.graph.node}
    np.testing.assert_allclose(run_stock(model), run_stock(original), atol=1e-5)


def test_stablehlo_is_text(tmp_path):
    text, report = ortnorm.lower(CASES / "exports/gn4_silu__dy18s.onnx", tmp_path / "out.mlir", to="stablehlo")
    assert "@main" in text
    assert (tmp_path / "out.mlir").read_text() == text
    assert report.lowered == {"GroupNorm": 1}


@pytest.mark.parametrize(
    "options", [{"to": "tflite"}, {"strict": True}, {"shapes": {"x": [1, 160]}}, {"to": "stablehlo", "expand": True}]
)
def test_lower_refuses_options_that_do_not_apply(options):
    with pytest.raises(ValueError, match=r"choices|appl"):
        ortnorm.lower(norm_model(), **options)


def test_other_types_are_refused():
    with pytest.raises(TypeError, match="not int"):
        ortnorm.optimize(3)
