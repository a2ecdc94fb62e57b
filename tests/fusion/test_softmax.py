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


@pytest.mark.parametrize("opset", [9, 12, 17])
@pytest.mark.parametrize(
    ("there", "axis", "back", "outputs", "ours"),
    [
        ("0,3,2,1", 3, "0,3,2,1", "", ["Softmax"]),
        ("0,3,1,2", -1, "0,3,2,1", "", ["Transpose", "Softmax"]),
        ("0,3,1,2", 3, "1,0,2,3", "", None),
        ("0,3,2,1", 3, "0,3,2,1", ", float[] s", None),
        ("0,3,2,1", 3, "0,3,2,1", ", float[] t", None),
    ],
)
def test_between_transposes(there, axis, back, outputs, ours, opset):
    body = f"t = Transpose<perm=[{there}]>(x)  s = Softmax<axis={axis}>(t)  y = Transpose<perm=[{back}]>(s)"
    result = check(parse(f"(float[B,4,5,30] x) => (float[] y{outputs}) {{ {body} }}", opset))
    assert result.ops == (ours or ["Transpose", "Softmax", "Transpose"])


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
