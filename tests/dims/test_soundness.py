"""Whatever the analysis claims must hold when onnxruntime runs the model."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest

from ortnorm import dims
from support.fusion import parse, random_feeds, session

EXPORTS = Path(__file__).parents[1] / "cases/exports"


def assert_claims_hold(model, feeds):
    found = dims.analyze(model)
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    arrays = dict(zip(names, session(model, optimize=False).run(None, feeds), strict=True)) | feeds
    sizes = {}
    for name, array in arrays.items():
        claimed = found.shape(name)
        assert claimed is not None
        actual = [
            s if isinstance(s, int) else sizes.setdefault(s, n) for s, n in zip(claimed, array.shape, strict=True)
        ]
        assert tuple(actual) == array.shape, name


@pytest.mark.parametrize("path", sorted(EXPORTS.glob("*d.onnx")), ids=lambda path: path.stem)
def test_exports(path):
    stored = np.load(path.with_suffix(".npz"))
    assert_claims_hold(onnx.load(path), {key[5:]: stored[key] for key in stored if key.startswith("0/in/")})


def random_step(rng, index, x, constants):
    """One op that keeps [N, C, L] at rank 3 with two channels."""

    def constant(value):
        name = f"c{len(constants)}"
        constants[name] = value
        return name

    y, stride, taps = f"v{index}", rng.randint(1, 3), rng.randint(1, 3)
    pads = rng.choice((f"pads=[{rng.randrange(taps)},{rng.randrange(taps)}]", 'auto_pad="SAME_UPPER"'))
    start, end = rng.randint(0, 2), rng.choice((2**63 - 1, -1, 20))
    return rng.choice(
        (
            lambda: f"{y} = Conv<strides=[{stride}], {pads}>({x}, {constant((2, 2, taps))})",
            lambda: f"{y} = ConvTranspose<strides=[{stride}], {pads}>({x}, {constant((2, 2, taps))})",
            lambda: f"{y} = MaxPool<kernel_shape=[{taps}], strides=[{stride}], ceil_mode={rng.randrange(2)}>({x})",
            lambda: f"{y} = Pad({x}, {constant([0, 0, start, 0, 0, stride])})",
            lambda: f"{y} = Slice({x}, {', '.join(constant([n]) for n in (start, end, 2, stride))})",
            lambda: f"{y} = Concat<axis=2>({x}, x)",
            lambda: f"{y} = Tile({x}, {constant([1, 1, stride])})",
            lambda: f"{y}, rest{index} = Split<axis=2, num_outputs=2>({x})",
            lambda: (
                f"s{index} = Shape({x})  a{index} = Add(s{index}, {constant([0, 0, start - 1])})"
                f"  d{index} = Div(a{index}, {constant([1, 1, stride])})  {y} = ConstantOfShape(d{index})"
            ),
        )
    )()


@pytest.mark.parametrize("seed", range(60))
def test_random_size_arithmetic(seed):
    rng, constants, nodes = random.Random(seed), {}, []
    for index in range(1, 13):
        source = rng.choice(("x", "x", f"v{index - index % 3}")) if index > 3 else "x"
        nodes.append(random_step(rng, index, "x" if index % 3 == 0 else source, constants))
    length = rng.randint(60, 90)
    text = f"(float[B,2,{rng.choice(('T', length))}] x) => (float[] v12) {{ {' '.join(nodes)} }}"
    model = parse(text, 18, **constants)
    assert_claims_hold(model, random_feeds(model, x=(2, 2, length)))
