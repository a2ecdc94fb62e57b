"""Spells decompositions in StableHLO, without `dynamic_reshape`, which IREE rejects."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from ortnorm.lowering.common import Call
from ortnorm.lowering.ops import working_type
from ortnorm.lowering.stablehlo import _mlir
from ortnorm.lowering.stablehlo._function import (
    NEEDS_STATIC,
    Dynamic,
    Function,
    Size,
    Tensor,
    UnsupportedError,
    constant,
    is_static,
    static,
)

# ONNX's elementwise operators that are one StableHLO operation.
ELEMENTWISE = {
    "Abs": "abs",
    "Add": "add",
    "And": "and",
    "Ceil": "ceil",
    "Cos": "cosine",
    "Div": "divide",
    "Exp": "exponential",
    "Expm1": "exponential_minus_one",
    "Floor": "floor",
    "Log": "log",
    "Log1p": "log_plus_one",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "multiply",
    "Neg": "negate",
    "Not": "not",
    "Or": "or",
    "Round": "round_nearest_even",
    "Sigmoid": "logistic",
    "Sign": "sign",
    "Sin": "sine",
    "Sqrt": "sqrt",
    "Sub": "subtract",
    "Tanh": "tanh",
    "Where": "select",
    "Xor": "xor",
}
COMPARISONS = {"Equal": "EQ", "Greater": "GT", "GreaterOrEqual": "GE", "Less": "LT", "LessOrEqual": "LE"}

# The kinds of element that an operation takes, where that is not every kind: float, signed, unsigned, boolean, complex.
_KINDS = {
    **dict.fromkeys(("Ceil", "Floor", "Round"), "f"),
    **dict.fromkeys(("Cos", "Exp", "Expm1", "Log", "Log1p", "Sigmoid", "Sin", "Sqrt", "Tanh"), "fc"),
    **dict.fromkeys(("Div", "Neg", "Sub"), "fsuc"),
    **dict.fromkeys(("And", "Not", "Or", "Xor"), "sub"),
    "Abs": "fs",  # It also takes complex numbers, but gives them another type.
    "Sign": "fsc",
}


def _kind(dtype: ir.DataType) -> str:
    if dtype.is_integer():
        return "s" if dtype.is_signed() else "u"
    return "f" if dtype.is_floating_point() else "b" if dtype == ir.DataType.BOOL else "c"


class TensorWriter(Function):
    """A `Writer` but for products and convolutions, on tensors of known rank. Anything more is an UnsupportedError."""

    def dtype(self, x: Tensor) -> ir.DataType:
        return x.dtype

    def scalar(self, value: float, like: Tensor) -> Tensor:
        return constant(value, like.dtype)

    def cast(self, x: Tensor, dtype: ir.DataType) -> Tensor:
        return x if x.dtype == dtype else self.emit("convert", [x], dtype, x.shape)

    def op(self, name: str, *operands: Tensor) -> Tensor:
        if name == "Relu":
            return self.op("Max", operands[0], self.scalar(0, operands[0]))
        if name == "PRelu":
            x, slope = operands
            return self.op("Where", self.op("Less", x, self.scalar(0, x)), self.op("Mul", x, slope), x)
        if name == "IsNaN":
            return self.op("Not", self.op("Equal", operands[0], operands[0]))
        if name == "Reciprocal":
            return self.op("Div", self.scalar(1, operands[0]), operands[0])
        if len({x.dtype for x in (operands[1:] if name == "Where" else operands)}) > 1:
            raise UnsupportedError("its inputs differ in type")
        sizes = functools.reduce(self.broadcast_sizes, (x.shape for x in operands))
        spread = [self.broadcast(x, sizes) for x in operands]
        if name in COMPARISONS:
            direction = f"#stablehlo<comparison_direction {COMPARISONS[name]}>"
            return self.emit("compare", spread, ir.DataType.BOOL, sizes, comparison_direction=direction)
        if name == "Pow":
            return self._power(*spread)
        kind = _kind(operands[-1].dtype)
        if kind == "u" and name in ("Abs", "Sign"):
            return operands[0] if name == "Abs" else self.op("Min", operands[0], self.scalar(1, operands[0]))
        if kind not in _KINDS.get(name, kind) or (name == "Where" and _kind(operands[0].dtype) != "b"):
            raise UnsupportedError(f"StableHLO has no {ELEMENTWISE[name]} for the types of its inputs")
        return self.emit(ELEMENTWISE[name], spread, operands[-1].dtype, sizes)

    def _power(self, base: Tensor, exponent: Tensor) -> Tensor:
        """C's pow. IREE computes `power` as exp(y * log x), so only a magnitude is passed to it."""
        op, dtype, sizes = self.op, base.dtype, base.shape
        zero, one = self.scalar(0, base), self.scalar(1, base)
        size = op("Abs", base)
        magnitude = self.emit("power", [size, exponent], dtype, sizes)
        magnitude = op("Where", op("Or", op("Equal", exponent, zero), op("Equal", size, one)), one, magnitude)
        integer, limit = (ir.DataType.INT64, 2.0**53) if dtype == ir.DataType.DOUBLE else (ir.DataType.INT32, 2.0**24)
        bounded = op("Min", op("Abs", exponent), self.scalar(limit, base))  # from there on, every float is even
        truncated = self.cast(bounded, integer)
        whole = op("Equal", self.cast(truncated, dtype), bounded)
        odd = op("And", whole, self.cast(op("And", truncated, self.scalar(1, truncated)), ir.DataType.BOOL))
        minus = op("Or", op("Less", base, zero), op("Less", op("Reciprocal", base), zero))  # -0.0 counts
        undefined = op(
            "And", op("Less", base, zero), op("And", op("Less", size, self.scalar(math.inf, base)), op("Not", whole))
        )
        signed = op("Where", op("And", minus, odd), op("Neg", magnitude), magnitude)
        return op("Where", undefined, self.scalar(math.nan, base), signed)

    def at_least(self, x: Tensor, floor: float) -> Tensor:
        return self.op("Max", x, self.scalar(floor, x))

    def has_erf(self, dtype: ir.DataType) -> bool:
        return False

    def broadcast_sizes(self, a: tuple[Size, ...], b: tuple[Size, ...]) -> tuple[Size, ...]:
        padded = ((1,) * (max(len(a), len(b)) - len(sizes)) + sizes for sizes in (a, b))
        return tuple(self._broadcast_size(*pair) for pair in zip(*padded, strict=True))

    def _broadcast_size(self, a: Size, b: Size) -> Size:
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        if isinstance(a, int) and isinstance(b, int):
            raise UnsupportedError(f"sizes {a} and {b} do not broadcast")
        if isinstance(a, int) or isinstance(b, int):
            return a if isinstance(a, int) else b
        first, second = self.vector([a]), self.vector([b])
        return Dynamic(value=self.op("Where", self.op("Equal", first, constant([1])), second, first))

    def broadcast(self, x: Tensor, sizes: Sequence[Size], axes: Sequence[int] | None = None) -> Tensor:
        """Axis i of x becomes `axes[i]`; by default they are the last."""
        if x.shape == tuple(sizes) and axes is None:
            return x
        axes = range(len(sizes) - len(x.shape), len(sizes)) if axes is None else axes
        mapping = _mlir.integers(axes)
        if is_static(sizes) and is_static(x.shape):
            return self.emit("broadcast_in_dim", [x], x.dtype, sizes, broadcast_dimensions=mapping)
        kept = [i for i, axis in enumerate(axes) if x.shape[i] == sizes[axis]]
        return self.emit(
            "dynamic_broadcast_in_dim",
            [x, self.vector(sizes)],
            x.dtype,
            sizes,
            broadcast_dimensions=mapping,
            known_expanding_dimensions=_mlir.integers(i for i, n in enumerate(x.shape) if n == 1 and i not in kept),
            known_nonexpanding_dimensions=_mlir.integers(kept),
        )

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if len({part.dtype for part in parts}) > 1:
            raise UnsupportedError("its inputs differ in type")
        axis %= len(parts[0].shape)
        sizes: list[Size] = []
        for i, column in enumerate(zip(*(part.shape for part in parts), strict=True)):
            static = [size for size in column if isinstance(size, int)]
            if i == axis:
                sizes.append(sum(static) if is_static(column) else Dynamic())
            elif len(set(static)) > 1:
                raise UnsupportedError(f"its inputs differ along axis {i}")
            else:
                sizes.append((static or column)[0])
        return self.emit("concatenate", parts, parts[0].dtype, sizes, dimension=f"{axis} : i64")

    def shape(self, x: Tensor, start: int, end: int | None) -> Tensor:
        return self.vector(x.shape[start:end])

    def slice(self, x: Tensor, cuts: Mapping[int, slice]) -> Tensor:
        """Forward slices of static axes."""
        picks = {axis: range(static(x.shape[axis]))[cut] for axis, cut in cuts.items()}
        if not is_static(x.shape):  # `slice` takes no dynamic size, and `real_dynamic_slice` is to be removed.
            for axis, picked in picks.items():
                x = self.take(x, axis, picked)
            return x
        ranges = [picks.get(axis, range(static(size))) for axis, size in enumerate(x.shape)]
        start, limit, stride = map(
            _mlir.integers, zip(*((r.start, max(r.start, r.stop), r.step) for r in ranges), strict=True)
        )
        return self.emit(
            "slice", [x], x.dtype, [*map(len, ranges)], start_indices=start, limit_indices=limit, strides=stride
        )

    def take(self, x: Tensor, axis: int, picked: Sequence[int]) -> Tensor:
        """A gather whose batch is all the other axes. IREE lowers neither `dynamic_gather` nor a negative `pad`."""
        if len(picked) == x.shape[axis]:
            return x
        rank, sizes = len(x.shape), [*x.shape[:axis], len(picked), *x.shape[axis + 1 :]]
        if 0 in sizes:
            return self.broadcast(self.scalar(0, x), sizes)
        others = [other for other in range(rank) if other != axis]
        numbers = (
            f"#stablehlo.gather<collapsed_slice_dims = [{axis}], operand_batching_dims = {others}, "
            f"start_indices_batching_dims = {others}, start_index_map = [{axis}], index_vector_dim = {rank}>"
        )
        indices = self.broadcast(constant(list(picked)), sizes, [axis])
        return self.emit(
            "gather", [x, indices], x.dtype, sizes, dimension_numbers=numbers, slice_sizes=_mlir.integers([1] * rank)
        )

    def end(self, x: Tensor, axes: Sequence[int], last: bool) -> Tensor:
        if is_static(x.shape) and 0 not in x.shape:
            return self.slice(x, dict.fromkeys(axes, slice(-1, None) if last else slice(1)))
        # By value rather than by position: a dynamic axis may be empty, and IREE often fails on dynamic slices.
        op, identity = ("maximum", -math.inf) if last else ("minimum", math.inf)
        return self.unsqueeze(self._reduce(x, axes, op, identity), axes)

    def fill_empty(self, x: Tensor, rank: int, axes: Sequence[int]) -> Tensor:
        return x

    def sum(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.unsqueeze(self._reduce(x, axes), axes)

    def largest(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.unsqueeze(self._reduce(x, axes, "maximum", -math.inf), axes)

    def mean(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.op("Div", self.sum(x, axes), self.count(x, axes))

    def count(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        sizes = [x.shape[axis] for axis in axes]
        count = self.scalar(math.prod(size for size in sizes if isinstance(size, int)), x)
        for size in sizes:
            if isinstance(size, Dynamic):
                count = self.op("Mul", count, self.cast(self.reshape(self.vector([size]), []), x.dtype))
        return count

    def halves(self, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        half, odd = divmod(static(x.shape[axis]), 2)
        if odd:
            raise UnsupportedError(f"axis {axis} has an odd size, and so no halves")
        axis %= len(x.shape)
        return self.slice(x, {axis: slice(half)}), self.slice(x, {axis: slice(half, None)})

    def dequantize(self, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        return self.op("Mul", self.op("Sub", self.cast(x, scale.dtype), self.cast(zero_point, scale.dtype)), scale)

    def quantize(self, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        least = -128 if zero_point.dtype.is_signed() else 0
        steps = self.op("Add", self.op("Round", self.op("Div", x, scale)), self.cast(zero_point, x.dtype))
        bounded = self.op("Min", self.op("Max", steps, self.scalar(least, x)), self.scalar(least + 255, x))
        return self.cast(bounded, zero_point.dtype)

    def _reduce(self, x: Tensor, axes: Sequence[int], op: str = "add", identity: float = -0.0) -> Tensor:
        """Drops the axes. A sum that starts from -0.0 keeps the sign of a lone zero."""
        if not axes:
            return x
        result = Tensor(x.dtype, tuple(size for axis, size in enumerate(x.shape) if axis not in axes))
        op = "or" if x.dtype == ir.DataType.BOOL else op
        element = _mlir.tensor_type(x.dtype, ())
        region = (
            f" ({{ ^bb0(%a: {element}, %b: {element}): %c = stablehlo.{op} %a, %b : {element}"
            f" stablehlo.return %c : {element} }})"
        )
        operands = [x, self.scalar(identity, x)]
        self.emit_many("reduce", operands, [result], {"dimensions": _mlir.integers(sorted(axes))}, region)
        return result

    def reshape(self, x: Tensor, sizes: Sequence[Size]) -> Tensor:
        """With dynamic sizes, only axes of size 1 can come and go."""
        if x.shape == tuple(sizes):
            return x
        if is_static(x.shape) and is_static(sizes):
            if math.prod(map(static, x.shape)) != math.prod(map(static, sizes)):
                raise UnsupportedError(f"shape {list(x.shape)} cannot become {list(sizes)}")
            return self.emit("reshape", [x], x.dtype, sizes)
        if [size for size in x.shape if size != 1] != [size for size in sizes if size != 1]:
            raise UnsupportedError(NEEDS_STATIC)
        core = self._reduce(x, [axis for axis, size in enumerate(x.shape) if size == 1])
        if core.shape == tuple(sizes):
            return core
        return self.broadcast(core, sizes, [axis for axis, size in enumerate(sizes) if size != 1])

    def unsqueeze(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        old = iter(x.shape)
        places = range(len(x.shape) + len(axes))
        sizes = [1 if axis in axes else next(old) for axis in places]
        if is_static(sizes) or not axes:
            return self.reshape(x, sizes)
        return self.broadcast(x, sizes, [axis for axis in places if axis not in axes])

    def squeeze(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])

    # With dynamic sizes, the groups are sliced out one by one and joined again.

    def split_axis(self, x: Tensor, rank: int, axis: int, groups: int) -> Tensor:
        channels = x.shape[axis]
        if not isinstance(channels, int):
            raise UnsupportedError("needs a static channel count; give the shapes with --shape")
        if channels % groups:
            raise UnsupportedError(f"num_groups is {groups}, which does not divide the {channels} channels")
        width = channels // groups
        if is_static(x.shape):
            return self.reshape(x, [*x.shape[:axis], groups, width, *x.shape[axis + 1 :]])
        parts = [self.slice(x, {axis: slice(i * width, (i + 1) * width)}) for i in range(groups)]
        return self.concat([self.unsqueeze(part, [axis]) for part in parts], axis)

    def merge_axes(self, x: Tensor, rank: int, axis: int, like: Tensor) -> Tensor:
        if is_static(x.shape):
            return self.reshape(x, like.shape)
        parts = [self.slice(x, {axis: slice(i, i + 1)}) for i in range(static(x.shape[axis]))]
        return self.squeeze(self.concat(parts, axis + 1), [axis])

    def collapse(self, x: Tensor, first: int, second: int | None) -> Tensor:
        raise UnsupportedError(NEEDS_STATIC)

    def restore(self, x: Tensor, like: Tensor, reduced: tuple[int, int | None] | None = None) -> Tensor:
        raise UnsupportedError(NEEDS_STATIC)

    def native(self, call: Call, x: Tensor, inputs: Mapping[str, Tensor]) -> Tensor | None:
        if not call.op.endswith("BatchNorm") or call["training_mode"] or not {"scale", "bias"} <= inputs.keys():
            return None
        view = self.unsqueeze(x, [1]) if len(x.shape) == 1 else x
        feature = len(view.shape) - 1 if call.get("channels_last") else 1
        parameters = [inputs[name] for name in ("scale", "bias", "mean", "var")]
        counts = {size for p in (view.shape[feature:][:1], *(p.shape for p in parameters)) for size in p}
        if any(len(p.shape) != 1 for p in parameters) or sum(isinstance(size, int) for size in counts) > 1:
            raise UnsupportedError("scale, bias, mean and var must each have one entry per channel")
        work = working_type(call)
        y = self.emit(
            "batch_norm_inference",
            [self.cast(operand, work) for operand in (view, *parameters)],
            work,
            view.shape,
            epsilon=_mlir.float32(call["epsilon"]),
            feature_index=f"{feature} : i64",
        )
        return self.reshape(y, x.shape)

    def native_activation(self, x: Tensor, activation: str, alpha: float) -> Tensor | None:
        return None

    def native_softmax(self, x: Tensor, axis: int, is_last: bool) -> Tensor | None:
        return None

    def own_node(self, call: Call, inputs: Sequence[Tensor | None]) -> dict[str, Tensor] | None:
        return None
