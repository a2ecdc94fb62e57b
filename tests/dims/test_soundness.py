"""Whatever the analysis claims must hold when onnxruntime runs the model."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.dims import RUN_ERRORS, assert_claims_hold, run_all
from support.fusion import STANDARDIZE, check, parse

EXPORTS = Path(__file__).parents[1] / "cases/exports"
STEPS = 16


@pytest.mark.parametrize("path", sorted(EXPORTS.glob("*d.onnx")), ids=lambda path: path.stem)
def test_exports(path):
    model, stored = onnx.load(path), np.load(path.with_suffix(".npz"))
    assert_claims_hold(model, run_all(model, {key[5:]: stored[key] for key in stored if key.startswith("0/in/")}))


def random_step(rng, y, x, other, constants):
    """Nodes that make `y` from `x`, and perhaps from `other`. All three are [N, 2, length]."""

    def constant(value):
        name = f"c{len(constants)}"
        constants[name] = value
        return name

    stride, taps = rng.randint(1, 3), rng.randint(1, 4)
    pads = rng.choice((f"pads=[{rng.randrange(taps)},{rng.randrange(taps)}]", "pads=[0,0]", 'auto_pad="SAME_UPPER"'))
    start, end = rng.randint(-2, 2), rng.choice((2**63 - 1, -1, 20))
    pool, scale = rng.choice(("MaxPool", "AveragePool")), rng.choice((0.5, 0.7, 1, 1.4, 2, 3))
    window = f"kernel_shape=[{taps}], strides=[{stride}], {pads}"
    return rng.choice(
        (
            lambda: f"{y} = Conv<{window}>({x}, {constant((2, 2, taps))})",
            lambda: f"{y} = ConvTranspose<{window}>({x}, {constant((2, 2, taps))})",
            lambda: f"{y} = {pool}<{window}, ceil_mode={rng.randrange(2)}>({x})",
            lambda: f"{y} = Resize({x}, , {constant(np.float32([1, 1, scale]))})",
            lambda: f"s{y} = Shape({other})  {y} = Resize({x}, , , s{y})",
            lambda: f"{y} = Pad({x}, {constant([0, 0, start, 0, 0, stride])})",
            lambda: f"{y} = Slice({x}, {', '.join(constant([n]) for n in (start, end, 2, stride))})",
            lambda: f"{y} = Concat<axis=2>({x}, {other})",
            lambda: f"{y} = Add({x}, {other})",
            lambda: f"{y} = Tile({x}, {constant([1, 1, stride])})",
            lambda: f"{y}, rest{y} = Split<axis=2, num_outputs=2>({x})",
            lambda: (
                f"g{y} = Reshape({x}, {constant([0, 2, -1, stride])})"
                f"  {y} = ReduceMax<keepdims=0>(g{y}, {constant([rng.choice((2, 3))])})"
            ),
            lambda: (
                f"s{y} = Shape({x})  a{y} = Add(s{y}, {constant([0, 0, start])})"
                f"  d{y} = Div(a{y}, {constant([1, 1, stride])})  {y} = ConstantOfShape(d{y})"
            ),
        )
    )()


@pytest.mark.parametrize("seed", range(60))
def test_long_chains_of_size_arithmetic(seed):
    """Most steps read the one before. Lengths go down to 1, where windows are wider than the data."""
    rng, constants, nodes, names = random.Random(seed), {}, [], ["x"]
    length = rng.choice((1, 2, 3, 5, 10, rng.randint(20, 90)))
    feeds = {"x": np.ones((3, 2, length), np.float32)}

    def model(steps, size="T"):
        return parse(f"(float[B,2,{size}] x) => (float[] {names[-1]}) {{ {' '.join(steps)} }}", 18, **constants)

    while len(nodes) < STEPS:
        y, source = f"v{len(nodes)}", names[-1] if rng.random() < 0.75 else rng.choice(names)
        step = random_step(rng, y, source, rng.choice(names), constants)
        try:
            longer = run_all(model([*nodes, step]), feeds)
        except RUN_ERRORS:
            continue
        if 0 < longer[y].size < 10_000:
            arrays = longer
            nodes.append(step)
            names.append(y)
    for size in ("T", length):
        assert_claims_hold(model(nodes, size), arrays)


def test_a_pooling_window_wider_than_the_data():
    nodes = "t = Concat<axis=2>(x, x)  p = MaxPool<kernel_shape=[3], strides=[2]>(t)  y = Pad(p, one_more)"
    model = parse(f"(float[1,2,T] x) => (float[] y) {{ {nodes} }}", 18, one_more=[0, 0, 0, 0, 0, 1])
    assert_claims_hold(model, run_all(model, {"x": np.ones((1, 2, 1), np.float32)}))


@pytest.mark.parametrize("full", ["2,2,3", "2,C,3"])
@pytest.mark.parametrize("parts", ["x, z", "z, x"])
def test_an_empty_part_of_a_concat_keeps_its_own_shape(full, parts):
    nodes = f"y = Concat<axis=1>({parts})  s = Shape<end=1>(z)  t = Shape<start=2>(y)"
    model = parse(f"(float[{full}] x, float[P,Q,R] z) => (float[] y, int64[] s, int64[] t) {{ {nodes} }}")
    check(model, x=(2, 2, 3), z=(0, 0, 0))


@pytest.mark.parametrize(("size", "scale"), [(10, 0.7), (20, 0.7), (5, 1.4)])
def test_a_size_that_onnx_rounds_otherwise_is_not_folded(size, scale):
    text = f"(float[B,1,{size},{size}] x) => (int64[] y) {{ r = Resize(x, , scales)  y = Shape<start=2>(r) }}"
    assert not check(parse(text, 18, scales=np.float32([1, 1, scale, scale]))).report.changed


def test_a_sum_over_another_count_is_no_mean():
    nodes = STANDARDIZE.replace("mean = ReduceMean<axes=[-1]>(x)", "sum = ReduceSum(x, last)  mean = Div(sum, six)")
    text = f"(float[B,10] z) => (float[] n) {{ x = Resize(z, , scales) {nodes} }}"
    assert "LayerNorm" not in check(parse(text, scales=np.float32([1, 0.7]), last=[-1], six=6.0)).ops
