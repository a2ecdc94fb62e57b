"""Each op whose sizes come from onnx's inference, and each rule that rounds, against runs of onnxruntime."""

import random
import re

import numpy as np
import onnx
import onnxruntime
import pytest

from ortnorm.dims._schemas import INFERRED
from support.dims import RUN_ERRORS, assert_claims_hold, run_all
from support.fusion import parse

FRACTIONS = (0.1, 0.3, 1 / 3, 0.5, 0.6, 0.7, 0.9, 1, 1.1, 1.4, 1.5, 2, 2.3, 3)
CASES = {}


class Draw(random.Random):
    """Random arguments for one node. Each method that makes a tensor returns its name."""

    def __init__(self, seed):
        super().__init__(seed)
        self.feeds, self.constants = {}, {}

    def size(self, most=5):
        return self.randint(1, most)

    def sizes(self, count, most=5):
        return [self.size(most) for _ in range(count)]

    def flag(self):
        return self.randrange(2)

    def data(self, *shape, dtype=np.float32):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = (np.arange(np.prod(shape, dtype=int)) % 2).reshape(shape).astype(dtype)
        return name

    def any(self, dtype=np.float32):
        return self.data(*self.sizes(self.size(3)), dtype=dtype)

    def const(self, value, dtype=np.int64):
        self.constants[f"c{len(self.constants)}"] = np.array(value, dtype)
        return f"c{len(self.constants) - 1}"

    def window(self, rank, *, dilations=True):
        kernel = self.sizes(rank, 4)
        pads = [self.randrange(taps) for taps in kernel * 2]
        padding = self.choice([f"pads={pads}"] * 3 + [f'auto_pad="{m}"' for m in ("SAME_UPPER", "SAME_LOWER", "VALID")])
        spread = f", dilations={self.sizes(rank, 2)}" if dilations and self.flag() else ""
        return kernel, f"kernel_shape={kernel}, strides={self.sizes(rank, 3)}, {padding}{spread}"


def case(ops, opset=20):
    def register(function):
        CASES.update(dict.fromkeys(((op, opset) for op in ops.split()), function))
        return function

    return register


@case("Acos Acosh Asin Asinh Atan Atanh Bernoulli Cosh Dropout Hardmax RandomNormalLike RandomUniformLike Shrink Sinh")
@case("ThresholdedRelu")
def _unary(r, op):
    return f"y = {op}({r.any()})"


@case("BitShift BitwiseAnd BitwiseOr BitwiseXor")
def _binary(r, op):
    a, b = (r.data(*(r.choice((1, size)) for size in (2, 3, 4)[r.size(3) - 1 :]), dtype=np.uint8) for _ in "ab")
    return f'y = {op}<direction="LEFT">({a}, {b})' if op == "BitShift" else f"y = {op}({a}, {b})"


@case("BitwiseNot")
def _not(r, op):
    return f"y = {op}({r.any(np.int32)})"


@case("RandomNormal RandomUniform")
def _random(r, op):
    return f"y = {op}<shape={r.sizes(2)}>()"


@case("ArgMax ArgMin")
def _arg(r, op):
    return f"y = {op}<axis={r.choice((0, -1))}, keepdims={r.flag()}>({r.any()})"


@case("TopK")
def _top(r, op):
    return f"y, z = TopK<axis={r.flag()}>({r.data(3, 4)}, {r.const([r.randrange(4)])})"


@case("EyeLike Det")
def _matrix(r, op):
    n = r.size()
    return f"y = {op}({r.data(*(r.sizes(2) if op == 'EyeLike' else [*r.sizes(r.flag()), n, n]))})"


@case("NonZero")
def _nonzero(r, op):
    return f"y = NonZero({r.data(*r.sizes(r.randrange(3)))})"


@case("Compress")
def _compress(r, op):
    return f"y = Compress{r.choice(('', '<axis=0>', '<axis=-1>'))}({r.any()}, {r.data(r.size(), dtype=bool)})"


@case("Unique")
def _unique(r, op):
    return f"y, a, b, c = Unique{r.choice(('', '<axis=0>', '<axis=-1>'))}({r.any()})"


@case("OneHot")
def _one_hot(r, op):
    depth = r.choice((r.const(r.size()), r.const([r.size()]), r.const(r.size() + 0.6, np.float32)))
    return f"y = OneHot<axis={r.choice((0, 1, -1))}>({r.any(np.int64)}, {depth}, {r.const([0, 1], np.float32)})"


@case("GatherElements")
def _gather_elements(r, op):
    return f"y = {op}<axis={r.flag()}>({r.data(5, 6)}, {r.data(*r.sizes(2), dtype=np.int64)})"


@case("GatherND")
def _gather_nd(r, op):
    indices = r.data(2, *r.sizes(r.flag()), r.size(2), dtype=np.int64)
    return f"y = {op}<batch_dims={r.flag()}>({r.data(2, 3, 4, 5)}, {indices})"


@case("Scatter", 10)
def _scatter(r, op):
    shape = r.sizes(2)
    return f"y = {op}({r.data(5, 6)}, {r.data(*shape, dtype=np.int64)}, {r.data(*shape)})"


@case("ReverseSequence")
def _reverse(r, op):
    return f"y = {op}({r.data(r.size(), 2, r.size())}, {r.const([1, 1])})"


@case("DepthToSpace SpaceToDepth")
def _blocks(r, op):
    block, (n, c, h, w) = r.size(3), r.sizes(4)
    shape = (n, c * block**2, h, w) if op == "DepthToSpace" else (n, c, h * block, w * block)
    return f"y = {op}<blocksize={block}>({r.data(*shape)})"


@case("CenterCropPad")
def _crop(r, op):
    return f"y = {op}<axes=[{r.choice((0, -1))}]>({r.any()}, {r.const([r.size()])})"


@case("Col2Im")
def _columns(r, op):
    h, w = r.sizes(2)
    return f"y = {op}({r.data(r.size(), 4 * r.size(), h * w)}, {r.const([h + 1, w + 1])}, {r.const([2, 2])})"


@case("Einsum")
def _einsum(r, op):
    equation = r.choice(
        ("bij,bjk->bik", "ij,jk", "kj,ji", "...ij,...jk->...ik", "...i,...i", "i,i->i", "bi,bi->b", "ij,ij->ji", "Ba,b")
    )
    sizes = {letter: r.size() for letter in "Babijkpq"}
    operands = (term.replace("...", r.choice(("q", "pq"))) for term in equation.split("->")[0].split(","))
    names = [r.data(*(sizes[letter] if r.random() < 0.7 else 1 for letter in operand)) for operand in operands]
    return f'y = Einsum<equation="{equation}">({", ".join(names)})'


@case("GRU LSTM RNN")
def _recurrent(r, op):
    direction, hidden, width = r.choice(("forward", "reverse", "bidirectional")), r.size(), r.size()
    rows = (1 + (direction == "bidirectional"), hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[op])
    inputs = f"{r.data(*r.sizes(2), width)}, {r.data(*rows, width)}, {r.data(*rows, hidden)}"
    return f'y, h{", c" * (op == "LSTM")} = {op}<hidden_size={hidden}, direction="{direction}">({inputs})'


@case("QuantizeLinear DequantizeLinear DynamicQuantizeLinear")
def _quantize(r, op):
    if op == "DynamicQuantizeLinear":
        return f"y, s, z = {op}({r.any()})"
    return f"y = {op}({r.any(np.float32 if op == 'QuantizeLinear' else np.uint8)}, {r.const(1, np.float32)})"


@case("QLinearMatMul QLinearConv")
def _quantized_product(r, op):
    scale = f"{r.const(1, np.float32)}, {r.const(0, np.uint8)}"
    kernel, attributes = r.window(1)
    if op == "QLinearConv":
        op, a, b = f"{op}<{attributes}>", (2, 3, r.size(12)), (4, 3, *kernel)
    else:
        a, b = (r.choice((1, 2)), r.size(), 3)[r.randrange(3) :], (r.choice((1, 2)), 3, r.size())[r.flag() :]
    return f"y = {op}({r.data(*a, dtype=np.uint8)}, {scale}, {r.data(*b, dtype=np.uint8)}, {scale}, {scale})"


@case("GridSample")
def _grid_sample(r, op):
    return f"y = {op}({r.data(2, *r.sizes(3))}, {r.data(2, *r.sizes(2), 2)})"


@case("AffineGrid")
def _affine_grid(r, op):
    rank = r.choice((2, 3))
    return f"y = {op}({r.data(2, rank, rank + 1)}, {r.const([2, 3, *(size + 1 for size in r.sizes(rank))])})"


@case("RoiAlign MaxRoiPool")
def _regions(r, op):
    x, count, (h, w) = r.data(2, *r.sizes(3)), r.size(), r.sizes(2)
    if op == "MaxRoiPool":
        return f"y = {op}<pooled_shape={[h, w]}>({x}, {r.data(count, 5)})"
    return f"y = {op}<output_height={h}, output_width={w}>({x}, {r.data(count, 4)}, {r.data(count, dtype=np.int64)})"


@case("NonMaxSuppression")
def _suppression(r, op):
    return f"y = {op}({r.data(2, 3, 4)}, {r.data(2, r.size(), 3)}, {r.const([r.size()])})"


@case("MaxUnpool")
def _unpool(r, op):
    shape, (taps, stride, pad) = (2, 3, r.size() + 2), (r.size(3) + 1, r.size(3), r.flag())
    inputs = f"{r.data(*shape)}, {r.data(*shape, dtype=np.int64)}" + f", {r.const([2, 3, 40])}" * r.flag()
    return f"y = {op}<kernel_shape=[{taps}], strides=[{stride}], pads=[{pad}, 0]>({inputs})"


@case("DeformConv")
def _deformed(r, op):
    h, w = r.sizes(2)
    return f"y = {op}({r.data(2, 3, h + 1, w + 1)}, {r.data(r.size(), 3, 2, 2)}, {r.data(2, 8, h, w)})"


@case("BlackmanWindow HammingWindow HannWindow")
def _taper(r, op):
    return f"y = {op}<periodic={r.flag()}>({r.const(r.size() + 1)})"


@case("MelWeightMatrix")
def _mel(r, op):
    hertz = f"{r.const(8000)}, {r.const(0, np.float32)}, {r.const(3000, np.float32)}"
    return f"y = {op}({r.const(r.size())}, {r.const(r.size() + 15)}, {hertz})"


@case("DFT", 17)
@case("DFT")
def _dft(r, op):
    x = r.data(2, r.size(9), r.size(9), r.size(2))
    return f"y = DFT<onesided={r.flag()}, inverse={r.flag()}>({x}{f', {r.const(r.size(9))}' * r.flag()})"


@case("STFT")
def _stft(r, op):
    length = r.size(9)
    frame = r.choice((r.data(length), f", {r.const(length)}"))
    sides = r.choice(("", "<onesided=0>", "<onesided=1>"))
    return f"y = STFT{sides}({r.data(2, 9 + r.size(30), 1)}, {r.const(r.size())}, {frame})"


@case("Multinomial")
def _multinomial(r, op):
    return f"y = {op}<sample_size={r.size()}>({r.data(*r.sizes(2))})"


@case("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(r, op):
    n, rest = r.size(), r.sizes(r.randrange(3))
    reduction = r.choice(("none", "mean"))
    return f'y = {op}<reduction="{reduction}">({r.data(n, 3, *rest)}, {r.data(n, *rest, dtype=np.int64)})'


@case("Attention", 23)
def _attention(r, op):
    queries, keys, width, past = r.sizes(4)
    if r.flag():
        inputs = f"{r.data(2, queries, 12)}, {r.data(2, keys, 6)}, {r.data(2, keys, 2 * width)}"
        return f"y = Attention<q_num_heads=4, kv_num_heads=2>({inputs})"
    inputs = f"{r.data(2, 4, queries, 3)}, {r.data(2, 2, keys, 3)}, {r.data(2, 2, keys, width)}"
    return f"y, k, v, qk = Attention({inputs}, , {r.data(2, 2, past, 3)}, {r.data(2, 2, past, width)})"


@case("RotaryEmbedding", 23)
def _rotary(r, op):
    tokens = r.size()
    return f"y = {op}({r.data(2, r.size(), tokens, 4)}, {r.data(2, tokens, 2)}, {r.data(2, tokens, 2)})"


@case("TensorScatter", 24)
def _cache(r, op):
    return f"y = {op}({r.data(2, 5 + r.size(), 3)}, {r.data(2, r.size(), 3)})"


def _scales(r, choices=FRACTIONS):
    return r.data(2, 3, 5 * r.size(6), 5 * r.size(6)), [1, 1, r.choice(choices), r.choice(choices)]


@case("Upsample", 7)
def _upsample(r, op):
    x, scales = _scales(r, [scale for scale in FRACTIONS if scale >= 1])
    return f"y = {op}<scales={list(map(float, scales))}>({x})"


@case("Upsample", 9)
@case("Resize", 10)
def _old_resize(r, op):
    x, scales = _scales(r)
    return f"y = {op}({x}, {r.const(scales, np.float32)})"


@case("Resize", 11)
def _resize_with_empty_inputs(r, op):
    (x, scales), empty = _scales(r), r.const([], np.float32)
    return f"y = Resize({x}, {empty}, {r.choice((r.const(scales, np.float32), f'{empty}, {r.const([2, 3, 4, 7])}'))})"


@case("Resize")
def _resize(r, op):
    x, scales = _scales(r)
    axes, policy = r.choice(([2, 3], [3, 2])), r.choice(("stretch", "not_larger", "not_smaller"))
    region, crop = r.const([0, 0, 0.2, 0.1, 1, 1, 0.6, 0.8], np.float32), 'mode="tf_crop_and_resize"'
    return "y = Resize" + r.choice(
        (
            f"({x}, , {r.const(scales, np.float32)})",
            f"<axes={axes}>({x}, , {r.const(scales[2:], np.float32)})",
            f'<axes={axes}, keep_aspect_ratio_policy="{policy}">({x}, , , {r.const(r.sizes(2, 30))})',
            f"<coordinate_transformation_{crop}>({x}, {region}, {r.const(scales, np.float32)})",
        )
    )


@case("AveragePool MaxPool", 10)
@case("AveragePool LpPool MaxPool")
@case("AveragePool LpPool MaxPool", 22)
def _pool(r, op):
    _, attributes = r.window(2)
    return f"y = {op}<{attributes}, ceil_mode={r.flag()}>({r.data(2, 3, *r.sizes(2, 12))})"


@case("Conv ConvTranspose")
def _conv(r, op):
    kernel, attributes = r.window(1)
    if op == "ConvTranspose":
        attributes += r.choice(("", ", output_padding=[1]", f", output_shape=[{r.size(20)}]"))
    return f"y = {op}<{attributes}>({r.data(2, 3, r.size(12))}, {r.data(3, 3, *kernel)})"


def model_of(text, opset, draw, known):
    """`known` is the chance that a size of an input is static, and also that its rank is."""
    model = parse(f"() => (float[] y) {{ {text} }}", opset, **draw.constants)
    del model.graph.output[:]
    for name, array in draw.feeds.items():
        shape = [size if draw.random() < known else f"{name}_{axis}" for axis, size in enumerate(array.shape)]
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        has_rank = draw.random() < 2 * known
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape if has_rank else None))
    return model


def test_every_op_that_is_believed_has_a_case():
    assert {op for op, _ in CASES} >= INFERRED


@pytest.mark.parametrize(("op", "opset"), CASES)
def test_claims_hold(op, opset):
    ran, refusal = 0, ""
    for seed in range(30):
        draw = Draw(seed)
        text = CASES[op, opset](draw, op)
        try:
            arrays = run_all(model_of(text, opset, draw, 0), draw.feeds)
        except RUN_ERRORS as error:  # Some draws are invalid.
            refusal = str(error)
            continue
        ran += 1
        for known in (1, 0.5, 0.3):
            assert_claims_hold(model_of(text, opset, draw, known), arrays, ranks_known=False)
    if not ran and re.search("NOT_IMPLEMENTED|is under development|No Op registered", refusal):
        pytest.skip(f"onnxruntime {onnxruntime.__version__} cannot run {op} of opset {opset}")
    assert ran >= 5, refusal
