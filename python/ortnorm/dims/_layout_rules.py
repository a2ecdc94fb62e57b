"""Rules of the ops that move data about. They also carry the entries of shape vectors."""

from __future__ import annotations

import onnx_ir as ir

from ortnorm._graph import MAX_RANK, constant_tensor
from ortnorm.dims._facts import Call, Fact, NotKnownError, normalize_axis, rule, tensor_fact
from ortnorm.dims._sizes import Product, Shape, Size, product, ratio

# Exporters write "to the end" as the largest int32 or int64.
_TO_THE_END = 2**31 - 1


def _reshaped(call: Call, shape: Shape) -> Fact:
    return Fact(shape, call.fact(0).entries if len(shape) <= 1 else None)


def _dimensions(call: Call, index: int) -> Shape:
    return tuple(call.symbols.dimension(entry) for entry in call.entries(index))


@rule("Constant")
def _constant(call: Call) -> Fact:
    tensor = constant_tensor(call.attributes)
    if tensor is None:
        raise NotKnownError
    return tensor_fact(tensor)


@rule("Identity")
def _identity(call: Call) -> Fact:
    return call.fact(0)


@rule("Shape ai.ortnorm.Shape")
def _shape(call: Call) -> Fact:
    if call.fact(0).shape is None:
        return Fact(call.unknown(1))
    entries = call.shape()[call.attr("start", 0) : call.attr("end")]
    return Fact((len(entries),), entries)


@rule("Size")
def _size(call: Call) -> Fact:
    return Fact((), None if call.fact(0).shape is None else (product(call.shape()),))


@rule("ConstantOfShape")
def _constant_of_shape(call: Call) -> Fact:
    shape = _dimensions(call, 0)
    fill = tensor_fact(call.attr("value")).entries if "value" in call.attributes else None
    if fill and len(shape) == 1 and isinstance(shape[0], int) and shape[0] <= MAX_RANK:
        return Fact(shape, fill[:1] * shape[0])
    return Fact(shape)


@rule("Reshape")
def _reshape(call: Call) -> Fact:
    source = None if call.fact(0).shape is None else call.shape()
    target = call.entries(1)
    sizes: list[Size | None] = []
    for axis, entry in enumerate(target):
        if entry == 0 and not call.attr("allowzero", 0):
            sizes.append(None if source is None else source[axis])
        else:
            sizes.append(entry if entry is not None and call.symbols.is_nonnegative(entry) else None)
    if source is not None:
        total, rest = product(source), product(size for size in sizes if size is not None)
        if None not in sizes:
            call.require_equal(total, rest)
        elif sizes.count(None) == 1 and rest != 0:
            missing = ratio(total, rest)
            if missing is None or (isinstance(missing, Product) and not missing.symbols):
                missing = call.symbols.opaque("ratio", total, rest)
            sizes[sizes.index(None)] = missing
    return _reshaped(call, tuple(map(call.symbols.dimension, sizes)))


@rule("Flatten")
def _flatten(call: Call) -> Fact:
    if call.fact(0).shape is None:
        return Fact(call.unknown(2))
    shape, axis = call.shape(), call.attr("axis", 1)
    return Fact((product(shape[:axis]), product(shape[axis:])))


@rule("Unsqueeze")
def _unsqueeze(call: Call) -> Fact:
    shape, axes = list(call.shape()), call.ints("axes", 1) or []
    rank = len(shape) + len(axes)
    for axis in sorted(normalize_axis(axis, rank) for axis in axes):
        shape.insert(axis, 1)
    return _reshaped(call, tuple(shape))


@rule("Squeeze")
def _squeeze(call: Call) -> Fact:
    shape, axes = call.shape(), call.ints("axes", 1)
    if not axes:
        if axes is not None or not all(isinstance(size, int) for size in shape):
            raise NotKnownError
        axes = [axis for axis, size in enumerate(shape) if size == 1]
    dropped = {normalize_axis(axis, len(shape)) for axis in axes}
    return _reshaped(call, tuple(size for axis, size in enumerate(shape) if axis not in dropped))


@rule("Transpose")
def _transpose(call: Call) -> Fact:
    perm = call.attr("perm")
    if call.fact(0).shape is None and perm:
        return Fact(call.unknown(len(perm)))
    shape = call.shape()
    if perm is not None and sorted(perm) != list(range(len(shape))):
        raise NotKnownError
    return Fact(shape[::-1] if perm is None else tuple(shape[axis] for axis in perm))


@rule("Expand")
def _expand(call: Call) -> Fact:
    return Fact(call.broadcast((call.shape(), _dimensions(call, 1))))


@rule("Tile")
def _tile(call: Call) -> Fact:
    return Fact(tuple(map(product, zip(call.shape(), _dimensions(call, 1), strict=True))))


@rule("Concat")
def _concat(call: Call) -> Fact:
    indices = range(len(call.inputs))
    shapes = [call.shape(index) for index in indices if call.fact(index).shape is not None]
    if len({len(shape) for shape in shapes}) != 1:
        raise NotKnownError
    axis = normalize_axis(call.attr("axis"), len(shapes[0]))
    complete = len(shapes) == len(indices)
    # onnxruntime lets an empty part have any shape, so the other sizes are those of the parts that are not.
    filled = [shape for shape in shapes if isinstance(shape[axis], int) and 0 not in shape]
    agree = bool(filled) or call.trusts_names
    filled = filled or [shape for shape in shapes if 0 not in shape] or shapes
    result = []
    for index, sizes in enumerate(zip(*filled, strict=True)):
        if index == axis:
            result.append(call.symbols.add(*(shape[axis] for shape in shapes)) if complete else call.symbols.fresh())
        elif agree or (complete and len(set(sizes)) == 1):
            for size in sizes[1:]:
                call.require_equal(sizes[0], size)
            result.append(next((size for size in sizes if isinstance(size, int)), sizes[0]))
        else:
            result.append(call.symbols.fresh())
    if len(result) == 1 and isinstance(result[0], int) and result[0] <= 2 * MAX_RANK:
        return Fact(tuple(result), tuple(entry for index in indices for entry in call.entries(index)))
    return Fact(tuple(result))


@rule("Split")
def _split(call: Call) -> list[Fact]:
    shape, count = call.shape(), call.output_count
    axis = normalize_axis(call.attr("axis", 0), len(shape))
    if "split" in call.attributes:
        sizes: Shape = tuple(call.attr("split"))
    elif call.has(1):
        sizes = call.unknown(count) if call.fact(1).entries is None else _dimensions(call, 1)
    else:
        part = call.symbols.floor_divide(call.symbols.add(shape[axis], count - 1), count)
        last = call.symbols.subtract(shape[axis], product((count - 1, part))) if call.attr("num_outputs") else part
        sizes = (*[part] * (count - 1), last)
    return [Fact((*shape[:axis], call.symbols.dimension(size), *shape[axis + 1 :])) for size in sizes]


@rule("Gather")
def _gather(call: Call) -> Fact:
    shape, picks = call.shape(), call.fact(1).entries
    axis = normalize_axis(call.attr("axis", 0), len(shape))
    entries = None
    if call.fact(0).entries is not None and picks is not None:
        source = call.entries(0)
        entries = tuple(source[pick] if isinstance(pick, int) else None for pick in picks)
    return Fact((*shape[:axis], *call.shape(1), *shape[axis + 1 :]), entries)


def _slice_length(call: Call, size: Size, start: Size | None, end: Size | None, step: Size | None) -> Size:
    if start is None or end is None or step is None:
        return call.symbols.fresh()
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        return len(slice_indices(size, start, end, step))
    if isinstance(end, int) and end >= _TO_THE_END and isinstance(step, int) and step > 0:
        end = size
    if (start, end, step) == (0, size, 1):
        return size
    if step == 1 and (start, end) in ((0, 1), (-1, size)) and not isinstance(size, int):
        return call.symbols.at_most_one(size)
    return call.symbols.opaque("slice", size, start, end, step)


def slice_indices(size: int, start: int, end: int, step: int) -> range:
    if step < 0:
        if end >= _TO_THE_END:
            raise NotKnownError  # onnxruntime reads this as "to the start", the standard as empty.
        start = max(start, -size)
    return range(size)[start:end:step]


@rule("Slice")
def _slice(call: Call) -> Fact:
    shape = list(call.shape())
    try:
        starts = call.attr("starts") or call.entries(1)
        ends = call.attr("ends") or call.entries(2)
        axes = call.ints("axes", 3) or range(len(starts))
        steps = call.entries(4) if call.has(4) else (1,) * len(starts)
    except NotKnownError:
        return Fact(call.unknown(len(shape)))
    entries = None
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        shape[axis] = _slice_length(call, shape[axis], start, end, step)
        if call.fact(0).entries is not None and isinstance(start, int) and isinstance(end, int):
            source = call.entries(0)
            if isinstance(step, int):
                entries = tuple(source[index] for index in slice_indices(len(source), start, end, step))
    return Fact(tuple(shape), entries)


@rule("Pad")
def _pad(call: Call) -> Fact:
    shape = list(call.shape())
    try:
        pads, axes = call.attr("pads") or call.entries(1), call.ints("axes", 3) or range(len(shape))
    except NotKnownError:
        return Fact(call.unknown(len(shape)))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        size = None if before is None or after is None else call.symbols.add(shape[axis], before, after)
        shape[axis] = call.symbols.dimension(size)
    return Fact(tuple(shape))


@rule("Range")
def _range(call: Call) -> Fact:
    start, limit, step = ((call.fact(index).entries or (None,))[0] for index in range(3))
    if isinstance(start, int) and isinstance(limit, int) and isinstance(step, int):
        steps = range(start, limit, step)
        return Fact((len(steps),), tuple(steps) if len(steps) <= MAX_RANK else None)
    if start is not None and limit is not None and step == 1:
        length = call.symbols.subtract(limit, start)
        if call.symbols.is_nonnegative(length):
            return Fact((length,))
    return Fact(call.unknown(1))


@rule("Cast CastLike")
def _cast(call: Call) -> Fact:
    source = call.fact(0)
    target = ir.DataType(call.attr("to")) if call.op == "Cast" else call.fact(1).dtype
    entries = source.entries if target in (ir.DataType.INT64, ir.DataType.INT32, source.dtype) else None
    if entries and target == ir.DataType.INT32:
        entries = tuple(None if isinstance(e, int) and not -(2**31) <= e < 2**31 else e for e in entries)
    return Fact(source.shape, entries)
