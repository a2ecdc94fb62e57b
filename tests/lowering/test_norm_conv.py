"""The convolution ops: the kernel, the function bodies, both lowerings and the split all agree."""

import onnx
import onnx_ir as ir
import pytest

import ortnorm
from ortnorm._ops import DOMAIN
from ortnorm.lowering import attach_functions, split_convolutions, to_onnx, to_stablehlo
from support.convolutions import model, random_node
from support.fusion import assert_close, random_feeds, session
from support.stablehlo import compile_module, parse

OPSETS = [7, 8, 9, 10, 11, 13, 17, 18, 19, 21, 23]


@pytest.mark.parametrize("seed", range(66))
def test_standard_nodes_give_what_the_kernel_gives(seed):
    original, feeds = random_node(seed)
    want = session(original, plugin=True).run(None, feeds)
    original.opset_import[0].version = OPSETS[seed % len(OPSETS)]
    for rewrite, plugin in ((attach_functions, False), (to_onnx, False), (split_convolutions, True)):
        changed = ir.from_proto(original)
        rewrite(changed)
        proto = ir.to_proto(changed)
        onnx.checker.check_model(proto, full_check=True)
        assert_close(session(proto, plugin=plugin).run(None, feeds), want, 1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_a_split_leaves_our_norm_and_a_standard_convolution(seed):
    original = ir.from_proto(random_node(seed)[0])
    norm = original.graph[0].op_type.removesuffix("Conv").removesuffix("Scaled")
    assert split_convolutions(original)
    assert [node.op_type.removeprefix("Concat") for node in original.graph if node.domain == DOMAIN] == [norm] * bool(
        norm
    )
    (convolution,) = (node for node in original.graph if node.op_type.startswith("Conv"))
    assert (convolution.domain, convolution.inputs[1].name) == ("", "W")
    assert not split_convolutions(original)


def test_every_node_is_a_valid_stablehlo_module():
    for seed in range(60):
        assert "stablehlo.convolution" in parse(to_stablehlo(ir.from_proto(random_node(seed)[0]), strict=True).text)


@pytest.mark.parametrize("seed", range(8))
def test_stablehlo_gives_what_the_kernel_gives(seed):
    original, feeds = random_node(seed)
    function = compile_module(to_stablehlo(ir.from_proto(original), strict=True).text)
    assert_close(function(*feeds.values()), session(original, plugin=True).run(None, feeds), 1e-5)


def test_stablehlo_with_a_dynamic_batch(monkeypatch):
    monkeypatch.setattr("ortnorm.fusion.norm_conv._pass.choose", lambda layers: {})  # It would leave so small a layer.
    original = model(
        "n = InstanceNormalization(x, s, b)  y = Conv<pads=[1,1,1,1]>(n, w, b)", "float[B,4,6,5] x", "float[B,4,6,5] y"
    )
    text, report = ortnorm.lower(ortnorm.optimize(original, convolutions=True).model, to="stablehlo", strict=True)
    assert report.lowered == {"InstanceNormConv": 1}
    feeds = random_feeds(original)
    assert_close(compile_module(text)(feeds["x"]), session(original).run(None, feeds), 1e-5)


def test_lowering_to_stablehlo_takes_no_convolution_itself():
    report = ortnorm.lower(model("n = InstanceNormalization(x, s, b)  y = Conv(n, w)"), to="stablehlo").report
    assert report.lowered == {"InstanceNorm": 1}
