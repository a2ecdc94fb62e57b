"""Models that onnxruntime's CPU provider cannot run as they are."""

import collections

import onnx
import onnx_ir as ir
import pytest

from ortnorm.fusion import fuse
from support.cases import CASES
from support.fusion import check, parse, random_feeds, rewrite, session

BATCH = dict.fromkeys("sbmv", (4,))


@pytest.mark.parametrize("convolutions", [False, True])
def test_spatial_0_with_parameters_for_each_channel(convolutions):
    text = "(float[B,4,H,W] x) => (float[] y) { c = Conv(x, w)  y = BatchNormalization<spatial=%d>(c, s, b, m, v) }"
    broken, right = (parse(text % spatial, 8, w=(4, 4, 3, 3), **BATCH) for spatial in (0, 1))
    want = session(right).run(None, random_feeds(right))
    (entry,) = check(broken, want=want, convolutions=convolutions).report.repaired
    assert (entry.op, entry.name) == ("BatchNormalization", "y")
    assert "spatial=0" in entry.change


def test_spatial_0_with_parameters_for_each_place_is_no_fault():
    text = "(float[B,4,3] x) => (float[] y) { y = BatchNormalization<spatial=0>(x, s, s, s, s) }"
    assert not check(parse(text, 8, s=(4, 3))).report.changed


def test_a_unet_from_onnxruntime_s_optimizer_gets_its_fused_convolutions():
    result = rewrite(onnx.load(CASES / "variants/sd_gpu_unet.onnx"), convolutions=True)
    repaired = {entry.op for entry in result.report.repaired}
    assert repaired == {"NhwcConv", "BiasAdd", "BiasSplitGelu", "MultiHeadAttention"}
    ops = collections.Counter(result.ops)
    assert ops["GroupNormConv"] > 0 == ops["GroupNorm"]


def test_a_gpu_keeps_its_ops():
    model = ir.from_proto(onnx.load(CASES / "variants/sd_gpu_unet.onnx"))
    assert not fuse(model, convolutions=False, for_gpu=True).repaired
    assert "NhwcConv" in {node.op_type for node in model.graph}


@pytest.mark.parametrize("node", ["NhwcConv(x)", "NhwcConv(x, x)", "BiasAdd(x, x)", "MultiHeadAttention(x)"])
def test_a_malformed_node_stays(node):
    assert not rewrite(parse(f"(float[B,4,3] x) => (float[] y) {{ y = com.microsoft.{node} }}")).report.changed
