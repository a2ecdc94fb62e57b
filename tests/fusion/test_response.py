"""ConvNeXt V2's global response norm, and what only looks like it."""

import pytest

from support.fusion import check, parse

STATISTICS = "g = ReduceL2<axes=[1,2]>(x)  m = ReduceMean<axes=[-1]>(g)  d = Add(m, eps)  n = Div(g, d)"
TRANSFORMERS = "p = Mul(x, n)  q = Mul(gamma, p)  r = Add(q, beta)  y = Add(r, x)"
TIMM = "p = Mul(x, n)  q = Mul(gamma, p)  o = Mul(q, one)  r = Add(beta, o)  y = Add(x, r)"
REGROUPED = "p = Mul(gamma, x)  q = Mul(n, p)  r = Add(x, beta)  y = Add(r, q)"


def fused(body, shape="B,H,W,4", parameter=(1, 1, 1, 4), **sizes):
    model = parse(
        f"(float[{shape}] input) => (float[] y) {{ {body} }}", gamma=parameter, beta=parameter, one=1.0, two=2.0, c=(4,)
    )
    return check(model, **sizes)


@pytest.mark.parametrize("epilogue", [TRANSFORMERS, TIMM, REGROUPED])
def test_channels_last_with_the_bias_and_activation_before_it(epilogue):
    result = fused(f"a = Add(input, c)  x = com.microsoft.Gelu(a)  {STATISTICS}  {epilogue}")
    assert result.ops == ["GlobalResponseNorm"]
    assert result.report.fused[0].absorbed == ("skip", "gelu", "scale", "bias")
    assert not result.report.skipped


def test_channels_first_and_the_root_of_a_sum():
    statistics = STATISTICS.replace("[-1]", "[1]").replace(
        "g = ReduceL2<axes=[1,2]>(x)", "s = ReduceSumSquare<axes=[2,3]>(x)  g = Sqrt(s)"
    )
    assert fused(f"x = Neg(input)  {statistics}  {TIMM}", "B,4,H,W", (4, 1, 1)).ops == ["Neg", "GlobalResponseNorm"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("axes=[1,2]", "axes=[1]"),
        ("axes=[1,2]", "axes=[0,1,2]"),
        ("axes=[-1]", "axes=[0]"),
        ("ReduceL2", "ReduceL1"),
        ("Add(m, eps)", "Mul(m, two)"),
        ("Add(r, x)", "Add(r, input)"),
        ("Add(r, x)", "Identity(r)"),
        ("Mul(x, n)", "Mul(input, n)"),
    ],
)
def test_a_look_alike_stays_and_is_reported(old, new):
    result = fused(f"x = Neg(input)  {STATISTICS}  {TRANSFORMERS}".replace(old, new), input=(4, 4, 4, 4))
    assert not result.report.fused
    assert len(result.report.skipped) == 1
