"""Random graphs of convolutions and their neighbours, in which any tensor may have several readers."""

import numpy as np
import onnx
import pytest

import ortnorm
from support.convolutions import check, model, weights
from support.fusion import random_feeds, session
from support.siblings import with_siblings

# {y} is made from the latest tensor {x} and any earlier one {r}. All are [B, 4, H, W].
STEPS = [
    *["{y} = Conv<pads=[1,1,1,1]>({x}, w, b)"] * 4,
    "{y} = Conv({r}, point)",
    '{y}p = Pad<mode="reflect">({x}, pads)  {y} = Conv({y}p, w)',
    # F.pad, as PyTorch's TorchScript exporter writes it.
    """{y}a = Reshape(amounts, pairs)  {y}b = Slice({y}a, last, lowest, zero, last)  {y}c = Transpose<perm=[1,0]>({y}b)
        {y}d = Reshape({y}c, last)  {y}e = Cast<to=7>({y}d)  {y}p = Pad({x}, {y}e)  {y} = Conv({y}p, w)""",
    "{y}u = Resize({x}, , twice)  {y} = Conv<strides=[2,2], pads=[1,1,1,1]>({y}u, w)",
    "{y}j = Concat<axis=1>({x}, {r})  {y} = Conv({y}j, wide)",
    """{y}j = Concat<axis=1>({x}, {r})  {y}n = InstanceNormalization({y}j, s8, s8)
        {y}a = Conv({y}n, wide)  {y}b = Conv({y}j, wide)  {y} = Add({y}a, {y}b)""",
    "{y} = ConvTranspose<pads=[1,1,1,1]>({x}, w, b)",
    "{y} = InstanceNormalization({x}, s, b)",
    "{y} = GroupNormalization<num_groups=2>({x}, s, b)",
    "{y} = BatchNormalization({x}, s, b, b, s)",
    "{y} = Relu({x})",
    "{y}g = Sigmoid({x})  {y} = Mul({x}, {y}g)",
    "{y} = Add({x}, {r})",
    "{y} = Add({r}, {x})",
    "{y}t = Tanh(e)  {y} = Add({x}, {y}t)",
    "{y} = Mul({x}, e)",
    "{y} = Mul({x}, k)",
    "{y} = Add({x}, k)",
    "{y} = Div({x}, one)",
    "{y}s = Shape({r})  {y} = Reshape({x}, {y}s)",
    "{y} = CastLike({x}, {r})",
]
CONSTANTS = {
    "point": weights(4, 4, 1, 1),
    "wide": weights(4, 8, 1, 1),
    "pads": [0, 0, 1, 1] * 2,
    "amounts": [2, 0, 2, 0, 0, 0, 0, 0],
    "pairs": [-1, 2],
    "last": [-1],
    "lowest": [1 - 2**63],
    "zero": [0],
    "twice": np.array([1, 1, 2, 2], "f"),
    "s8": (8,),
    "k": (4, 1, 1),
    "one": 1.0,
}


def graph_of(steps, rng, **constants) -> onnx.ModelProto:
    nodes = [step.format(y=f"v{i + 1}", x=f"v{i}", r=f"v{rng.integers(i + 1)}") for i, step in enumerate(steps)]
    outputs = ", ".join(f"float[] v{index}" for index in sorted({len(steps), rng.integers(1, len(steps) + 1)}))
    return model("  ".join(nodes), "float[B,4,H,W] v0, float[B,4,1,1] e", outputs, 21, **CONSTANTS | constants)


def random_graph(seed: int) -> onnx.ModelProto:
    rng = np.random.default_rng(seed)
    return graph_of(rng.choice(STEPS, 12), rng)


def count_of(proto: onnx.ModelProto, word: str) -> int:
    return sum(word in node.op_type for node in proto.graph.node)


@pytest.mark.parametrize("seed", range(60))
def test_results_stay_and_nothing_is_computed_twice(seed, monkeypatch):
    def choose(layers):
        return {layer: "left" for layer in layers if seed % 2 and layer.kernel == (1, 1)}

    monkeypatch.setattr("ortnorm.fusion.norm_conv._pass.choose", choose)
    original = random_graph(seed)
    want = session(original, optimize=False).run(None, random_feeds(original))
    start = ortnorm.optimize(original, convolutions=False).model if seed % 3 == 0 else original
    result = check(start, 1e-4, want=want)
    assert count_of(result.model, "Conv") <= count_of(original, "Conv")
    assert count_of(result.model, "Norm") <= count_of(original, "Norm")
    if start is original:
        ours = [node.op_type for node in result.model.graph.node if node.domain]
        assert sorted(fused.op for fused in result.report.fused) == sorted(ours)


@pytest.mark.parametrize("step", range(len(STEPS)))
def test_layers_that_differ_in_one_constant_keep_their_own_results(step, layers):
    original = graph_of(
        [STEPS[0], STEPS[step], STEPS[0]], np.random.default_rng(step), amounts=[1, 1, 2, 0, 0, 0, 0, 0]
    )
    joined = with_siblings(original, random_feeds(original), step, count=20)
    assert len(joined.graph.node) > len(original.graph.node)
    assert check(joined, 1e-4).report.fused
