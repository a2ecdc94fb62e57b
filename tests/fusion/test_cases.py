"""The stored exports and bug reports, fused."""

from pathlib import Path

import onnx
import onnx_ir as ir
import pytest

from ortnorm._ops import DOMAIN
from ortnorm.fusion import fuse
from ortnorm.lowering import to_onnx
from support.cases import CASES, EXPORTS, REPORTS, VARIANTS, assert_gives_stored_outputs
from support.fusion import rewrite, session


@pytest.mark.parametrize("name", EXPORTS | VARIANTS)
def test_export(name):
    case, path = (EXPORTS | VARIANTS)[name], CASES / f"{'exports' if name in EXPORTS else 'variants'}/{name}.onnx"
    original = onnx.load(path)
    result = rewrite(original, convolutions=True)
    if "near_miss" in case:
        assert result.report.fused or result.report.skipped
    else:
        assert sum(fused.is_norm for fused in result.report.fused) == case["norms"]
        assert not result.report.skipped
        assert not result.report.warnings
    assert result.model.graph.input == original.graph.input
    opsets = {entry.domain: entry.version for entry in result.model.opset_import}
    assert all(opsets[entry.domain] == entry.version for entry in original.opset_import)

    lowered = ir.from_proto(result.model)
    to_onnx(lowered)
    assert not any(node.domain == DOMAIN for node in lowered.graph)
    for model, plugin in ((result.model, True), (result.model, False), (ir.to_proto(lowered), False)):
        runner = session(model, plugin=plugin)
        assert_gives_stored_outputs(runner, path, case["tolerance"])
        onnx.checker.check_model(model, full_check=True)


@pytest.mark.parametrize("name", REPORTS)
def test_report(name):
    path = CASES / f"reports/{name}.onnx"
    result = rewrite(onnx.load(path), convolutions=True)
    runner = session(result.model, plugin=True)
    assert_gives_stored_outputs(runner, path, REPORTS[name]["tolerance"])


@pytest.mark.parametrize(
    "name",
    [
        "bn_densenet__dy18d",
        "flax_gn__jax21d",
        "gn4_gelu__ts17s",
        "gn4_silu__dy18d__ortfp16",
        "gn4_silu__dy18draw",
        "gn4_silu__dy21d__ortsaved",
        "gn_hand__dy18d",
        "gn_upcast__ts17dh",
        "keras_gn__tf17d",
        "ln_cf_permute__ts14d",
        "ln_postnorm__ts17d",
        "rms_gemma__ts14dh",
        "rms_t5__ts13dh",
        "skipcat_gn__ts14d",
    ],
)
def test_nothing_that_served_the_norm_is_left(name):
    result = rewrite(onnx.load(CASES / f"exports/{name}.onnx"))
    assert len([op for op in result.ops if op not in ("Conv", "MatMul")]) == 1
    used = {name for node in result.model.graph.node for name in node.input}
    assert all(tensor.name in used for tensor in result.model.graph.initializer)


def test_densenet_fuses_the_batch_norms_that_no_conv_takes():
    path = Path(onnx.__file__).parent / "backend/test/data/light/light_densenet121.onnx"
    if not path.exists():
        pytest.skip("this onnx package has no test data")
    original = onnx.load(path)
    model = ir.from_proto(original)
    report = fuse(model, convolutions=False)
    assert [fused.op for fused in report.fused].count("ConcatBatchNorm") == 58
    assert all(fused.absorbed[-3:] == ("mod_scale", "mod_bias", "relu") for fused in report.fused)
    assert [skipped.reason for skipped in report.skipped] == ["onnxruntime folds it into the Conv before it"] * 59
    assert [value.name for value in model.graph.inputs] == ["data_0"]
