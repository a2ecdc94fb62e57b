"""The standard ONNX nodes around a norm: elementwise, cast, reshape, transpose and shape arithmetic."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ortnorm.lowering.common import activate, erf
from ortnorm.lowering.stablehlo import _mlir
from ortnorm.lowering.stablehlo._convolution import HloWriter
from ortnorm.lowering.stablehlo._function import (
    NEEDS_STATIC,
    Size,
    Tensor,
    UnsupportedError,
    constant,
    is_static,
    static,
)
from ortnorm.lowering.stablehlo._writer import COMPARISONS, ELEMENTWISE


@dataclass(frozen=True)
class Site:
    """A node with its converted inputs."""

    w: HloWriter
    node: ir.Node
    inputs: Sequence[Tensor | None]
    proved: Callable[[ir.Value], tuple[Size, ...] | None]  # by dimension analysis

    @property
    def x(self) -> Tensor:
        return self.operands[0]

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    def input(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes[name].value if name in self.node.attributes else default

    def integers(self, name: str, index: int) -> list[int] | None:
        """An attribute that later opsets moved to input `index`."""
        tensor = self.input(index)
        if tensor is None:
            return None if self.attribute(name) is None else list(self.attribute(name))
        if tensor.constant is None:
            raise UnsupportedError(f"needs a constant for {name!r}; if sizes decide it, give the shapes with --shape")
        return [int(entry) for entry in tensor.constant.flat]

    def result_sizes(self) -> tuple[Size, ...]:
        sizes = self.proved(self.node.outputs[0])
        if sizes is None:
            raise UnsupportedError(NEEDS_STATIC)
        return sizes


Rule = Callable[[Site], Tensor | list[Tensor]]
RULES: dict[str, Rule] = {}


def _rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, rule))
        return rule

    return register


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise UnsupportedError(f"axis {axis} is outside rank {rank}")
    return axis % rank


def _widened(s: Site, formula: Callable[[Tensor], Tensor]) -> Tensor:
    """A formula of several steps, with 16-bit data rounded only at its end."""
    narrow = s.x.dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    return s.w.cast(formula(s.w.cast(s.x, ir.DataType.FLOAT) if narrow else s.x), s.x.dtype)


@_rule(*ELEMENTWISE.keys() - {"Max", "Min"}, *COMPARISONS, "PRelu", "Relu", "Reciprocal")
def _elementwise(s: Site) -> Tensor:
    if "broadcast" in s.node.attributes:
        raise UnsupportedError("broadcasts as before opset 7")
    return s.w.op(s.node.op_type, *s.operands)


@_rule("Max", "Min", "Sum")
def _variadic(s: Site) -> Tensor:
    name = "Add" if s.node.op_type == "Sum" else s.node.op_type
    return functools.reduce(lambda a, b: s.w.op(name, a, b), s.operands)


@_rule("Clip")
def _clip(s: Site) -> Tensor:
    x = s.x
    for index, (name, op) in enumerate((("min", "Max"), ("max", "Min")), 1):
        bound = s.w.scalar(s.attribute(name), x) if name in s.node.attributes else s.input(index)
        x = x if bound is None else s.w.op(op, x, bound)
    return x


def _softplus(w: HloWriter, x: Tensor) -> Tensor:
    return w.op("Add", w.op("Relu", x), w.op("Log1p", w.op("Exp", w.op("Neg", w.op("Abs", x)))))


@_rule("Erf", "Gelu", "LeakyRelu", "Mish", "Softplus", "Swish")
def _activation(s: Site) -> Tensor:
    w = s.w
    formulas: dict[str, Callable[[Tensor], Tensor]] = {
        "Erf": lambda x: erf(w, x),
        "Gelu": lambda x: activate(w, x, "gelu_tanh" if s.attribute("approximate") == "tanh" else "gelu", 0),
        "LeakyRelu": lambda x: activate(w, x, "leaky_relu", s.attribute("alpha", 0.01)),
        "Mish": lambda x: w.op("Mul", x, w.op("Tanh", _softplus(w, x))),
        "Softplus": lambda x: _softplus(w, x),
        "Swish": lambda x: w.op("Mul", x, w.op("Sigmoid", w.op("Mul", x, w.scalar(s.attribute("alpha", 1.0), x)))),
    }
    if not s.x.dtype.is_floating_point():
        raise UnsupportedError("needs a float input")
    return _widened(s, formulas[s.node.op_type])


@_rule("Identity")
def _identity(s: Site) -> Tensor:
    return s.x


@_rule("Cast", "CastLike")
def _cast(s: Site) -> Tensor:
    dtype = s.operands[1].dtype if s.node.op_type == "CastLike" else ir.DataType(s.attribute("to"))
    if dtype not in _mlir.ELEMENT_TYPES or dtype.name.startswith("FLOAT8"):  # ONNX saturates; convert does not
        raise UnsupportedError(f"casts to {dtype.name.lower()}")
    return s.w.cast(s.x, dtype)


@_rule("ReduceMean", "ReduceSum")
def _reduce(s: Site) -> Tensor:
    rank = len(s.x.shape)
    every = [] if s.attribute("noop_with_empty_axes") else range(rank)
    axes = sorted({_axis(axis, rank) for axis in s.integers("axes", 1) or every})
    y = _widened(s, lambda x: (s.w.mean if s.node.op_type == "ReduceMean" else s.w.sum)(x, axes))
    return y if s.attribute("keepdims", 1) else s.w.squeeze(y, axes)


@_rule("Concat")
def _concat(s: Site) -> Tensor:
    return s.w.concat(s.operands, _axis(s.attribute("axis", 1), len(s.x.shape)))


@_rule("Transpose")
def _transpose(s: Site) -> Tensor:
    rank = len(s.x.shape)
    order = list(s.attribute("perm") or reversed(range(rank)))
    if sorted(order) != list(range(rank)):
        raise UnsupportedError(f"perm is {order}, which does not order {rank} axes")
    return s.w.transpose(s.x, order)


@_rule("Unsqueeze")
def _unsqueeze(s: Site) -> Tensor:
    axes = s.integers("axes", 1) or []
    return s.w.unsqueeze(s.x, sorted({_axis(axis, len(s.x.shape) + len(axes)) for axis in axes}))


@_rule("Squeeze")
def _squeeze(s: Site) -> Tensor:
    axes = s.integers("axes", 1) or [axis for axis, size in enumerate(s.x.shape) if static(size) == 1]
    return s.w.squeeze(s.x, [_axis(axis, len(s.x.shape)) for axis in axes])


@_rule("Flatten")
def _flatten(s: Site) -> Tensor:
    def product(sizes: Sequence[Size]) -> Size:
        others = [size for size in sizes if size != 1]
        return others[0] if len(others) == 1 else math.prod(map(static, others))

    axis = s.attribute("axis", 1)
    return s.w.reshape(s.x, [product(s.x.shape[:axis]), product(s.x.shape[axis:])])


@_rule("Reshape")
def _reshape(s: Site) -> Tensor:
    if not is_static(s.x.shape) or s.operands[-1].constant is None:
        return s.w.reshape(s.x, s.result_sizes())
    old = [static(size) for size in s.x.shape]
    keeps = not s.attribute("allowzero")
    sizes = [old[i] if size == 0 and keeps else size for i, size in enumerate(s.integers("shape", 1) or [])]
    if -1 in sizes:
        sizes[sizes.index(-1)] = math.prod(old) // -math.prod(sizes)
    return s.w.reshape(s.x, sizes)


@_rule("Expand", "ConstantOfShape")
def _expand(s: Site) -> Tensor:
    x = s.x
    if s.node.op_type == "ConstantOfShape":
        fill = s.attribute("value") or ir.tensor([0.0])
        x = constant(fill.numpy().reshape(()), fill.dtype)
    target = s.operands[-1].constant
    return s.w.broadcast(x, s.w.broadcast_sizes(x.shape, s.result_sizes() if target is None else (*target.tolist(),)))


@_rule("Tile")
def _tile(s: Site) -> Tensor:
    """[a, b] -> [1, a, 1, b] -> [m, a, n, b] -> [m * a, n * b]."""
    pairs = list(zip(s.integers("repeats", 1) or [], map(static, s.x.shape), strict=True))
    spread = s.w.broadcast(s.x, [size for pair in pairs for size in pair], range(1, 2 * len(pairs), 2))
    return s.w.reshape(spread, [repeats * size for repeats, size in pairs])


@_rule("Slice")
def _slice(s: Site) -> Tensor:
    starts, ends = s.integers("starts", 1) or [], s.integers("ends", 2) or []
    axes, steps = s.integers("axes", 3) or range(len(starts)), s.integers("steps", 4) or [1] * len(starts)
    if any(step < 1 for step in steps):
        raise UnsupportedError("steps backwards")
    rank = len(s.x.shape)
    return s.w.slice(
        s.x, {_axis(axis, rank): slice(*cut) for axis, *cut in zip(axes, starts, ends, steps, strict=True)}
    )


@_rule("Split")
def _split(s: Site) -> list[Tensor]:
    axis, count = _axis(s.attribute("axis", 0), len(s.x.shape)), len(s.node.outputs)
    lengths = s.integers("split", 1) or [-(-static(s.x.shape[axis]) // count)] * count
    ends = np.cumsum(lengths).tolist()
    return [s.w.slice(s.x, {axis: slice(end - length, end)}) for end, length in zip(ends, lengths, strict=True)]


@_rule("Gather")
def _gather(s: Site) -> Tensor:
    axis, indices = _axis(s.attribute("axis", 0), len(s.x.shape)), s.operands[1].constant
    if indices is None or indices.size != 1:
        raise UnsupportedError("needs a single constant index")
    index = range(static(s.x.shape[axis]))[indices.item()]
    picked = s.w.slice(s.x, {axis: slice(index, index + 1)})
    return s.w.reshape(picked, [*s.x.shape[:axis], *indices.shape, *s.x.shape[axis + 1 :]])
