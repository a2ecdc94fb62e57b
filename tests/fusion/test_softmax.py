"""Which Softmax nodes become ours, and what they lower to."""

import pytest

import ortnorm
from support.convolutions import check
from support.fusion import assert_close, parse, random_feeds, session
from support.stablehlo import compile_module


def softmax(shape, axis, opset=17, dtype="float"):
    return parse(f"({dtype}[{shape}] x) => ({dtype}[{shape}] y) {{ y = Softmax<axis={axis}>(x) }}", opset)


@pytest.mark.parametrize(
    ("model", "is_taken"),
    [
        (softmax("B,16,4,50", 1), True),
        (softmax("B,5,H,W", -3), True),
        (softmax("B,5,H,W", -1), False),
        (softmax("B,5,3", 1), False),
        (softmax("B,5,H,W", 1, opset=12), False),
        (softmax("B,5,H,W", 1, dtype="double"), False),
    ],
)
def test_only_along_an_inner_axis(model, is_taken):
    assert [fused.op for fused in check(model).report.fused] == ["Softmax"] * is_taken
    assert not ortnorm.optimize(model, convolutions=False).report.changed


@pytest.mark.parametrize("opset", [9, 12, 13])
def test_lowered_in_any_opset(opset):
    original = softmax("2,5,4,6", 1)
    ours, feeds = ortnorm.optimize(original, convolutions=True).model, random_feeds(original)
    next(entry for entry in ours.opset_import if not entry.domain).version = opset
    assert_close(session(ortnorm.lower(ours).model).run(None, feeds), session(original).run(None, feeds), 1e-6)


def test_stablehlo():
    original = softmax("B,5,4,6", 1)
    text, _ = ortnorm.lower(ortnorm.optimize(original, convolutions=True).model, to="stablehlo", strict=True)
    feeds = random_feeds(original)
    assert_close(compile_module(text)(feeds["x"]), session(original).run(None, feeds), 1e-6)
