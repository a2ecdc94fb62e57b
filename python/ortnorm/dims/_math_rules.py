"""Rules of the ops that compute: elementwise, reductions, products and norms."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._ops import DOMAIN
from ortnorm.dims._facts import UNKNOWN, Call, Fact, NotKnownError, contrib, normalize_axis, rule
from ortnorm.dims._sizes import Shape, Size, Symbols, product


@rule(
    "Abs Ceil Celu Clip Cos CumSum Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log LogSoftmax "
    "LpNormalization LRN MeanVarianceNormalization Mish Neg Not PRelu Reciprocal Relu Round ScatterElements ScatterND "
    "Selu Sigmoid Sign Sin Softmax Softplus Softsign Sqrt Swish Tan Tanh Trilu"
    + contrib("BiasAdd BiasGelu BiasSoftmax FastGelu Gelu GroupNorm QuickGelu RotaryEmbedding")
)
def _same_shape(call: Call) -> Fact:
    return Fact(call.fact(0).shape)


def _entry(op: str, symbols: Symbols, a: Size, b: Size) -> Size | None:
    """One element of a binary op on shape vectors."""
    if op == "Add":
        return symbols.add(a, b)
    if op == "Sub":
        return symbols.subtract(a, b)
    if op == "Mul":
        return product((a, b))
    if op == "Div" and b != 0:
        if b == 1 or (symbols.is_nonnegative(a) and symbols.is_nonnegative(b)):
            return symbols.floor_divide(a, b)
        return symbols.opaque("truncate", a, b, signed=True)
    if op == "Equal":
        if a == b or (isinstance(a, int) and isinstance(b, int)):
            return int(a == b)
        if any(isinstance(x, int) and x < 0 and symbols.is_nonnegative(y) for x, y in ((a, b), (b, a))):
            return 0
    if op in ("Min", "Max") and isinstance(a, int) and isinstance(b, int):
        return min(a, b) if op == "Min" else max(a, b)
    return None


@rule(
    "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor "
    "ai.ortnorm.Pow"
)
def _elementwise(call: Call) -> Fact:
    indices = range(len(call.inputs))
    shape = call.broadcast(call.shape(index) for index in indices)
    length = product(shape)
    if any(call.fact(index).entries is None for index in indices) or not isinstance(length, int):
        return Fact(shape)
    columns = [entries * length if len(entries) == 1 else entries for entries in map(call.entries, indices)]
    if call.op == "Where":
        return Fact(shape, tuple(a if c == 1 else b if c == 0 else None for c, a, b in zip(*columns, strict=True)))
    if len(columns) != 2:
        return Fact(shape)
    pairs = zip(*columns, strict=True)
    return Fact(shape, tuple(None if a is None or b is None else _entry(call.op, call.symbols, a, b) for a, b in pairs))


@rule(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)
def _reduce(call: Call) -> Fact:
    shape, keep = call.shape(), call.attr("keepdims", 1)
    if keep and call.has(1) and call.fact(1).entries is None:
        return Fact(call.unknown(len(shape)))
    axes = call.ints("axes", 1)
    if not axes and call.attr("noop_with_empty_axes", 0):
        return Fact(shape)
    reduced = {normalize_axis(axis, len(shape)) for axis in axes or range(len(shape))}
    result = tuple(1 if axis in reduced else size for axis, size in enumerate(shape) if keep or axis not in reduced)
    if call.op == "ReduceProd" and (entries := call.fact(0).entries) is not None and None not in entries:
        return Fact(result, (product(entry for entry in entries if entry is not None),))
    return Fact(result)


@rule(contrib("NhwcConv BiasSplitGelu"))
def _same_rank(call: Call) -> Fact:
    """The rewriter replaces these before it needs their sizes."""
    return Fact(call.unknown(len(call.shape())))


@rule(f"GlobalAveragePool GlobalLpPool GlobalMaxPool {DOMAIN}.GlobalAveragePool")
def _global_pool(call: Call) -> Fact:
    return Fact(tuple(size if axis < 2 else 1 for axis, size in enumerate(call.shape())))


@rule("MatMul MatMulInteger" + contrib("DynamicQuantizeMatMul MatMulIntegerToFloat"))
def _matmul(call: Call) -> Fact:
    a, b = call.shape(0), call.shape(1)
    call.require_equal(a[-1], b[-2:][0])
    return Fact((*call.broadcast((a[:-2], b[:-2])), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())))


@rule(contrib("MatMulNBits"))
def _packed_matmul(call: Call) -> Fact:
    return Fact((*call.shape()[:-1], call.symbols.dimension(int(call.attr("N")))))


@rule("Gemm" + contrib("FusedGemm"))
def _gemm(call: Call) -> Fact:
    a, b = (call.unknown(2) if call.fact(index).shape is None else call.shape(index) for index in (0, 1))
    rows, inner = a[::-1] if call.attr("transA", 0) else a
    depth, columns = b[::-1] if call.attr("transB", 0) else b
    call.require_equal(inner, depth)
    return Fact((rows, columns))


@rule("Einsum")
def _einsum(call: Call) -> Fact:
    """Axes that share a letter broadcast, as onnxruntime has it. onnx takes the size of the first."""
    operands, arrow, result = call.attr("equation").replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        result = "." + "".join(sorted(c for c in operands if c.isalpha() and operands.count(c) == 1))
    spans: dict[str, list[Shape]] = {".": []}
    for index, term in enumerate(operands.split(",")):
        shape, start = call.shape(index), 0
        for letter in term:
            end = start + (len(shape) - len(term) + 1 if letter == "." else 1)
            spans.setdefault(letter, []).append(shape[start:end])
            start = end
        if start != len(shape):
            raise NotKnownError
    return Fact(tuple(size for letter in result for size in call.broadcast(spans[letter])))


@rule("Attention")
def _standard_attention(call: Call) -> list[Fact]:
    """onnx's inference reads an unknown size as 0 here."""
    query, value = call.shape(0), call.shape(2)[-1]
    if len(query) == 3:
        value = product((call.symbols.floor_divide(value, call.attr("kv_num_heads")), call.attr("q_num_heads")))
    return [Fact((*query[:-1], value)), *(Fact(call.unknown(4)) for _ in range(3))]


@rule("NonZero")
def _nonzero(call: Call) -> Fact:
    """For a scalar, onnxruntime gives one row and the standard none."""
    return Fact((len(call.fact(0).shape or ()) or call.symbols.fresh(), call.symbols.fresh()))


@rule(contrib("Attention GroupQueryAttention MultiHeadAttention"))
def _attention(call: Call) -> list[Fact]:
    return [Fact((*call.shape()[:2], call.symbols.fresh()))]


@rule(contrib("EmbedLayerNormalization"))
def _embedding(call: Call) -> list[Fact]:
    return [Fact((*call.shape(0), call.shape(2)[-1]), dtype=call.fact(2).dtype)]


@rule("BatchNormalization GroupNormalization InstanceNormalization")
def _channel_norm(call: Call) -> list[Fact]:
    x, scale = call.fact(0), call.fact(1)
    per_channel = call.op != "GroupNormalization" and call.attr("spatial", 1)
    if per_channel and x.shape is not None and len(x.shape) > 1 and scale.shape is not None and len(scale.shape) == 1:
        call.require_equal(x.shape[1], scale.shape[0])
    running = Fact(call.fact(3).shape, dtype=call.fact(3).dtype)
    return [Fact(x.shape, dtype=x.dtype or (None if call.has(3) else scale.dtype)), running, running]


def statistics(call: Call, shape: Shape | None) -> list[Fact]:
    """Mean and InvStdDev."""
    if shape is not None:
        first = normalize_axis(call.attr("axis", -1), len(shape))
        last = first if call.attr("single_axis", 0) else len(shape)
        shape = tuple(1 if first <= axis <= last else size for axis, size in enumerate(shape))
    return [Fact(shape, dtype=ir.DataType(call.attr("stash_type", 1)))] * 2


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _layer_norm(call: Call) -> list[Fact]:
    shape = call.fact(0).shape
    return [Fact(shape, dtype=call.fact(1).dtype), *statistics(call, shape)]


@rule(contrib("SkipLayerNormalization SkipSimplifiedLayerNormalization SkipGroupNorm"))
def _skip_norm(call: Call) -> list[Fact]:
    grouped = call.op.endswith("GroupNorm")
    result = Fact(call.fact(0).shape, dtype=call.fact(0).dtype or call.fact(3 if grouped else 2).dtype)
    return [result, result] if grouped else [result, UNKNOWN, UNKNOWN, result]
