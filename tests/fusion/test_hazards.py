"""Look-alikes that onnxruntime's own fusions miscompile."""

from pathlib import Path

import onnx
import onnx_ir as ir
import pytest

import ortnorm
from ortnorm.fusion import scan
from support.cases import assert_gives_stored_outputs
from support.fusion import assert_close, random_feeds, rewrite, session
from support.nodes import RUNTIME

REPORTS = Path(__file__).parents[1] / "cases/reports"


@pytest.mark.parametrize("name", ["fuse_ln_pow4", "fuse_ln_keepdims0", "fuse_skip_ln_axis1"])
def test_scan_names_the_optimizers_that_make_the_original_right(name):
    original = onnx.load(REPORTS / f"{name}.onnx")
    model = ir.from_proto(original)
    before = ir.to_proto(model)
    report = scan(model)
    assert len(report.warnings) == len(rewrite(original).report.warnings) == 1
    assert ir.to_proto(model) == before
    if RUNTIME < (1, 21) and name == "fuse_skip_ln_axis1":
        pytest.skip("this onnxruntime's LayerNormalization does not broadcast its scale")
    feeds = random_feeds(original)
    got = session(original, disabled=report.disabled_optimizers).run(None, feeds)
    assert_close(got, session(original, optimize=False).run(None, feeds), 1e-5)


@pytest.mark.filterwarnings("ignore:onnxruntime may")
@pytest.mark.parametrize("name", ["fuse_ln_pow4", "fuse_ln_keepdims0", "fuse_skip_ln_axis1"])
def test_an_optimized_file_is_right_in_any_session(name):
    path = REPORTS / f"{name}.onnx"
    model = ortnorm.optimize(path).model
    for each, plugin in ((model, True), (model, False), (ortnorm.lower(model).model, False)):
        assert_gives_stored_outputs(session(each, plugin=plugin), path, 1e-5)


def test_the_report_names_the_shield_and_the_optimizers():
    report = rewrite(onnx.load(REPORTS / "fuse_ln_pow4.onnx")).report
    assert [entry.op for entry in report.repaired] == ["Sqrt"]
    assert "LayerNormFusion" in report.disabled_optimizers


@pytest.mark.parametrize("name", ["fuse_ln_control", "fuse_rms_f16", "fuse_skip_ln_large_mean"])
def test_true_norms_raise_no_alarm(name):
    report = scan(ir.load(REPORTS / f"{name}.onnx"))
    assert (report.warnings, report.disabled_optimizers) == ([], [])


def test_nothing_is_disabled_once_the_node_is_ours():
    assert rewrite(onnx.load(REPORTS / "fuse_skip_ln_axis1.onnx")).report.disabled_optimizers == []
