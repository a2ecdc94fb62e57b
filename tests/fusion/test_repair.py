"""Models that onnxruntime's CPU provider cannot run as they are."""

import collections

import numpy as np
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


def same_pads(mode, sizes, kernel, strides, dilations):
    """As the standard defines them."""
    sizes, kernel, strides, dilations = map(np.array, (sizes, kernel, strides, dilations))
    totals = np.maximum((-(-sizes // strides) - 1) * strides + (kernel - 1) * dilations + 1 - sizes, 0)
    starts = totals // 2 if mode == "SAME_UPPER" else totals - totals // 2
    return [*starts.tolist(), *(totals - starts).tolist()]


@pytest.mark.parametrize("convolutions", [False, True])
@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("op", "groups", "sizes", "kernel", "strides", "dilations"),
    [
        ("Conv", 1, [9, 10], [3, 2], [1, 1], [2, 3]),
        ("Conv", 4, [9, 10], [3, 3], [1, 1], [1, 4]),
        ("Conv", 2, [17], [4], [1], [3]),
        ("Conv", 1, [9, 10], [3, 2], [2, 3], [2, 3]),
        ("Conv", 1, [5, 12, 7], [1, 2, 3], [1, 6, 2], [2, 2, 1]),
        ("com.microsoft.FusedConv", 1, [9, 10], [3, 3], [2, 1], [2, 2]),
    ],
)
def test_same_padding_with_a_dilation(op, groups, sizes, kernel, strides, dilations, is_dynamic, mode, convolutions):
    dims = list("THW"[: len(sizes)]) if is_dynamic else sizes
    activation = 'activation="Relu", ' * (op != "Conv")
    node = f"y = {op}<{activation}group={groups}, strides={strides}, dilations={dilations}, %s>(x, w)"
    text = f"(float[B,4,{','.join(map(str, dims))}] x) => (float[] y) {{ {node} }}"
    broken, right = (
        parse(text % padding, w=(4, 4 // groups, *kernel))
        for padding in (f'auto_pad="{mode}"', f"pads={same_pads(mode, sizes, kernel, strides, dilations)}")
    )
    feeds = random_feeds(right, x=(2, 4, *sizes))
    (entry,) = check(broken, want=session(right).run(None, feeds), convolutions=convolutions, **feeds).report.repaired
    assert entry.name == "y"


@pytest.mark.parametrize(
    ("text", "functions"),
    [
        ("(uint8[B,4,H,W] x) => (int32[] y) { y = ConvInteger<dilations=[2,2], %s>(x, bytes) }", ""),
        ("(float[B,H,W,4] x) => (float[] y) { y = com.microsoft.NhwcConv<dilations=[2,2], %s>(x, last) }", ""),
        (
            "(float[B,4,H,W] x) => (float[] y) { y = local.Layer(x, first) }",
            '<domain: "local", opset_import: ["" : 17]> Layer (a, k) => (b) { b = Conv<dilations=[2,2], %s>(a, k) }',
        ),
    ],
)
def test_same_padding_elsewhere(text, functions):
    weights = {"bytes": np.ones((2, 4, 3, 3), np.uint8), "last": (2, 3, 3, 4), "first": (2, 4, 3, 3)}
    broken, right = (
        rewrite(parse(text.replace("%s", padding), functions=functions.replace("%s", padding), **weights)).model
        for padding in ('auto_pad="SAME_UPPER"', "pads=[2,2,2,2]")
    )
    feeds = random_feeds(right)
    np.testing.assert_array_equal(session(broken).run(None, feeds), session(right).run(None, feeds))
