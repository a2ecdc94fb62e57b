"""Models past the limits are refused at once, and large constants are never read."""

import numpy as np
import onnx_ir as ir
import pytest

from ortnorm._errors import ModelError
from ortnorm.fusion import fuse
from support.fusion import STANDARDIZE, parse, rewrite

IO = "(float[4] x) => (float[4] y)"


def calls(bodies: list[str]) -> ir.Model:
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    functions = " ".join(f"{header} f{index} (x) => (y) {{ {body} }}" for index, body in enumerate(bodies))
    return ir.from_proto(parse(f"{IO} {{ y = local.f0(x) }}", functions=functions))


def test_recursive_function():
    with pytest.raises(ModelError, match="'f0' calls itself"):
        fuse(calls(["y = local.f1(x)", "y = local.f0(x)"]))


def test_call_depth():
    chain = [f"y = local.f{index + 1}(x)" for index in range(2000)]
    assert not fuse(calls([*chain[:31], "y = Sqrt(x)"])).changed
    with pytest.raises(ModelError, match="limit of 32 levels"):
        fuse(calls([*chain, "y = Sqrt(x)"]))


def test_calls_that_double_at_each_level():
    doubling = [f"h = local.f{index + 1}(x)  y = local.f{index + 1}(h)" for index in range(30)]
    with pytest.raises(ModelError, match="the limit is 500000"):
        fuse(calls([*doubling, "y = Sqrt(x)"]))


def nested_loops(depth: int) -> ir.Model:
    """Each level changes the shape of its state, so each takes several guesses."""
    model = ir.from_proto(parse(f"{IO} {{ y = Identity(x) }}"))
    graph, value = model.graph, model.graph.inputs[0]
    for level in range(depth):
        inputs = [ir.val(f"{name}{level}") for name in ("count", "go", "state")]
        grown = ir.node("Concat", [inputs[2], inputs[2]], {"axis": 0})
        body = ir.Graph(inputs, [inputs[1], grown.outputs[0]], nodes=[grown], name=f"body{level}")
        graph.append(ir.node("Loop", [None, None, value], {"body": body}))
        graph, value = body, grown.outputs[0]
    return model


def test_subgraph_nesting():
    assert not fuse(nested_loops(32)).changed
    with pytest.raises(ModelError, match="limit of 32 levels"):
        fuse(nested_loops(33))


def test_rank():
    def of_rank(rank):
        return parse(f"(float[{'1,' * (rank - 1)}4] x) => (float[] n) {{ {STANDARDIZE} }}")

    assert rewrite(of_rank(32)).ops == ["LayerNorm"]
    assert rewrite(of_rank(33)).reasons == "the data has rank 33; the limit is 32"
    with pytest.raises(ModelError, match="'x' has rank 65; the limit is 64"):
        rewrite(of_rank(65))


def test_cycle():
    with pytest.raises(ModelError, match="cycle"):
        rewrite(parse(f"{IO} {{ a = Add(x, y)  y = Sqrt(a) }}"))


def test_opset_below_7():
    result = rewrite(parse(f"(float[B,8] x) => (float[B,8] n) {{ {STANDARDIZE} }}", 6))
    assert "opset 6" in result.report.warnings[0]


def test_huge_constant_is_not_evaluated():
    text = "(float[B,?] x) => (float[] y) { s = Expand(pair, huge)  y = LayerNormalization(x, s) }"
    assert rewrite(parse(text, pair=(2,), huge=[2**50, 2])).ops == ["Expand", "LayerNorm"]


def test_sizes_that_square_at_each_step_stay_small():
    squares = " ".join(f"s{index + 1} = Mul(s{index}, s{index})" for index in range(200))
    text = f"(float[B,3] x) => (float[] y) {{ s0 = Shape(x)  {squares}  y = Expand(x, s200) }}"
    assert not rewrite(parse(text)).report.changed


def test_large_weights_are_never_read():
    size = 2**20 + 1
    text = f"(float[B,{size}] x) => (float[] y) {{ p = Hardmax(s)  n = LayerNormalization(x, s)  y = Add(n, p) }}"
    model = ir.from_proto(parse(text, s=np.ones(1, "f")))

    def read():
        pytest.fail("a large weight was read")

    model.graph.initializers["s"].const_value = ir.LazyTensor(read, ir.DataType.FLOAT, ir.Shape([size]))
    assert fuse(model).fused


def test_progress_counts_up_to_the_end():
    chain = " ".join(f"v{index + 1} = Neg(v{index})" for index in range(600))
    seen = []
    fuse(
        ir.from_proto(parse(f"(float[4] v0) => (float[4] v600) {{ {chain} }}")),
        progress=lambda *step: seen.append(step),
    )
    assert seen == sorted(seen)
    assert (len(seen), seen[-1]) == (4, (600, 600))
