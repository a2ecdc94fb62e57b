"""Random spellings of random norms, and near misses: the same with one detail wrong."""

from __future__ import annotations

import math
import random

import numpy as np
from onnx import helper, numpy_helper

FLAWS = (
    "power",
    "keepdims",
    "mean axes",
    "other data",
    "count",
    "cap",
    "epsilon after clamp",
    "snake",
    "gate",
    "inverted",
    "sign",
    "shape back",
    "perm",
    "scale axis",
    "activation",
)


class Spelling:
    """`model` computes one norm of input x. With a `flaw`, that detail is wrong, if this spelling has it."""

    def __init__(self, seed: int, flaw: str | None = None) -> None:
        self.rng = rng = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.flaw = flaw
        self.opset = rng.choice((9, 11, 13, 14, 17, 18, 21))
        self.io_type = rng.choice((np.float32,) * 4 + (np.float16, np.float64))
        self.dtype = np.float32 if self.io_type == np.float16 else self.io_type
        self.tolerance = 4e-3 if self.io_type == np.float16 else 1e-4
        self.nodes, self.weights, self.inputs, self.outputs, self.feeds = [], [], [], [], {}

        # Equal sizes let a wrong axis still broadcast.
        rank = rng.randint(2, 4)
        self.shape = [4] * rank if flaw or rng.random() < 0.2 else [rng.choice((1, 2, 3)), 4, 6, 8][:rank]
        self.kind = rng.choice(("layer", "rms", "l2") + ("group", "instance", "one axis") * (rank > 2))
        self.channel = rng.choice((1, rank - 1)) if self.kind in ("group", "instance") else 1
        self.is_dynamic = rng.random() < 0.6
        self._build()

        graph = helper.make_graph(self.nodes, "spelling", self.inputs, self.outputs, self.weights)
        self.model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", self.opset)])

    def maybe(self, chance: float = 0.5) -> bool:
        return self.rng.random() < chance

    def op(self, op: str, *inputs: str, **attributes) -> str:
        if op in ("Add", "Mul", "Max") and self.maybe():
            inputs = inputs[::-1]
        self.nodes.append(helper.make_node(op, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value, dtype=None) -> str:
        tensor = numpy_helper.from_array(np.asarray(value, dtype or self.dtype), f"c{len(self.weights)}")
        if self.maybe(0.3):
            return self.op("Constant", value=tensor)
        self.weights.append(tensor)
        return tensor.name

    def number(self, value: float) -> str:
        if self.maybe(0.15):
            return self.cast(self.constant(value, np.float64), self.dtype)
        return self.constant([value] if self.maybe(0.2) else value)

    def cast(self, x: str, dtype) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def input(self, shape: list[int], fixed: set[int]) -> str:
        name = f"x{len(self.inputs)}"
        dims = [
            size if axis in fixed or size == 1 or not self.is_dynamic else f"n{axis}" for axis, size in enumerate(shape)
        ]
        dtype = helper.np_dtype_to_tensor_dtype(np.dtype(self.io_type))
        self.inputs.append(helper.make_tensor_value_info(name, dtype, dims))
        self.feeds[name] = self.numbers.normal(0.5, 1, shape).astype(self.io_type)
        return name

    def expose(self, value: str, dtype) -> None:
        dtype = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.outputs.append(helper.make_tensor_value_info(value, dtype, None))

    def with_axes(self, op: str, x: str, axes: list[int], **attributes) -> str:
        if self.opset >= (18 if op in ("ReduceMean", "ReduceL2") else 13):
            return self.op(op, x, self.constant(axes, np.int64), **attributes)
        return self.op(op, x, axes=axes, **attributes)

    def size(self, x: str, axis: int) -> str:
        if self.opset >= 15 and self.maybe():
            return self.op("Shape", x, start=axis, end=axis + 1)
        return self.op("Gather", self.op("Shape", x), self.constant([axis], np.int64))

    def mean(self, x: str, axes: list[int], rank: int) -> str:
        given = [axis - rank if self.opset >= 11 and self.maybe() else axis for axis in axes]
        if self.flaw == "keepdims" and axes == [rank - 1] and self.kind != "group":
            return self.with_axes("ReduceMean", x, given, keepdims=0)
        choice = self.rng.randrange(5)
        if choice == 0:
            return self.with_axes("Unsqueeze", self.with_axes("ReduceMean", x, given, keepdims=0), axes)
        if choice == 1 and 1 < len(axes) <= 3:
            return self.with_axes("ReduceMean", self.with_axes("ReduceMean", x, given[:1]), given[1:])
        if choice == 2:
            count = self.size(x, axes[0])
            for axis in axes[1:]:
                count = self.op("Mul", count, self.size(x, axis))
            return self.op("Div", self.with_axes("ReduceSum", x, given), self.cast(count, self.dtype))
        return self.with_axes("ReduceMean", x, given)

    def square(self, x: str) -> str:
        if self.flaw == "power":
            return self.op("Pow", x, self.number(4))
        return self.op("Pow", x, self.number(2)) if self.maybe() else self.op("Mul", x, x)

    def weight(self, shape: list[int]) -> str:
        values = self.numbers.uniform(0.5, 1.5, shape)
        while values.ndim > 1 and values.shape[0] == 1 and self.maybe():
            values = values[0]
        if self.maybe(0.3):
            return self.op("Reshape", self.constant(values.ravel()), self.constant(values.shape, np.int64))
        return self.constant(values)

    def at_least(self, x: str, floor: float) -> str:
        if self.flaw == "cap":
            return self.op("Min", x, self.number(floor))
        if self.opset >= 12 and self.maybe():
            return self.op("Clip", x, self.constant(floor))
        return self.op("Max", x, self.number(floor))

    def unit_length(self, x: str, other: str, axes: list[int], scale: str | None) -> str:
        if len(axes) == 1 and self.dtype == np.float32 and not self.flaw and self.maybe(0.2):
            y = self.op("LpNormalization", x, axis=axes[0])
            return self.op("Mul", y, scale) if scale else y
        form = self.rng.randrange(4)
        if form == 0 and self.dtype == np.float32 and self.flaw != "power":
            length = self.with_axes("ReduceL2", other, axes)
        else:
            squares = self.with_axes("ReduceSum", self.square(other), axes)
            squares = self.op("Mul", squares, self.number(1.1)) if self.flaw == "count" else squares
            squares = [squares, self.at_least(squares, 4), self.op("Add", squares, self.number(0.1)), squares][form]
            length = self.op("Sqrt", squares)
        if self.maybe():
            length = self.at_least(length, 2.5)
        if self.maybe(0.3):
            length = self.op("Add", length, self.number(0.1))
        if self.maybe(0.3):
            length = self.op("Expand", length, self.op("Shape", x))
        y = self.op("Div", x, length) if self.maybe() else self.op("Mul", x, self.op("Reciprocal", length))
        return self.op("Mul", y, scale) if scale else y

    def unbiased(self, var: str, x: str, axes: list[int]) -> str:
        """As PyTorch writes it, with one less than the count in either type."""
        sizes = self.op("Gather", self.op("Shape", x), self.constant(axes, np.int64))
        size = self.op("ReduceProd", sizes, keepdims=0)
        count, less = self.cast(size, self.dtype), 2 if self.flaw == "count" else 1
        if self.maybe():
            fewer = self.op("Sub", count, self.number(less))
        else:
            fewer = self.cast(self.op("Sub", size, self.constant(less, np.int64)), self.dtype)
        return self.op("Div", self.op("Mul", var, count), fewer)

    def epilogue(self, v: str, dims: list[int]) -> str:
        """Of the steps that only GeneralNorm takes. The result has v's shape unless it is gated."""
        step = self.flaw if self.flaw in ("snake", "gate") else self.rng.choice(("prelu", "snake", "gate", "none"))
        if step == "prelu" and self.dtype == np.float32:
            v = self.op("PRelu", v, self.weight(dims))
        elif step == "snake":
            sine = self.op("Sin", self.op("Mul", v, alpha := self.weight(dims)))
            square = self.op("Pow", sine, self.number(3)) if self.flaw == "snake" else self.square(sine)
            v = self.op("Add", v, self.op("Div", square, alpha) if self.maybe() else self.op("Mul", square, alpha))
        elif step == "gate" and self.channel == 1:
            first, second = (f"v{len(self.nodes)}_{half}" for half in "ab")
            count = {"num_outputs": 2} if self.opset >= 18 else {}
            self.nodes.append(helper.make_node("Split", [v], [first, second], axis=1, **count))
            halves = self.rng.sample([first, second], 2)
            gate = self.op("Tanh" if self.flaw == "gate" else "Sigmoid", halves[1])
            return self.op("Mul", halves[0], gate)
        for op in ("Mul", "Add"):
            if self.maybe():
                v = self.op(op, v, self.cast(self.input(self.shape, {self.channel}), self.dtype))
        return v

    def standardize(self, x: str, axes: list[int], rank: int, scale: str | None) -> str:
        other = x
        if self.flaw == "other data":
            other = self.op("Abs", x)
        if self.kind == "l2":
            return self.unit_length(x, other, axes, scale)
        if self.kind == "rms":
            mean, d, var = None, x, self.mean(self.square(other), axes, rank)
        else:
            mean = self.mean(x, [axes[0] - 1] if self.flaw == "mean axes" and axes[0] else axes, rank)
            d = self.op("Sub", x, mean) if self.maybe(0.8) else self.op("Add", x, self.op("Neg", mean))
            if self.maybe(0.7) or self.flaw == "power":
                own = self.op("Sub", other, self.mean(x, axes, rank)) if other != x or self.maybe(0.3) else d
                var = self.mean(self.square(own), axes, rank)
            else:
                var = self.op("Sub", self.mean(self.square(other), axes, rank), self.square(mean))
                var = self.op("Max", var, self.number(0)) if self.maybe() and self.opset >= 12 else self.op("Abs", var)
        if self.flaw == "count" or self.maybe(0.15):
            var = self.unbiased(var, x, axes)
        if self.flaw in ("cap", "epsilon after clamp"):
            var = self.at_least(var, 0.9)
        is_uncentred = self.maybe(0.1)
        if is_uncentred:
            d = x
        is_outside = self.flaw != "epsilon after clamp" and self.maybe(0.15)
        if is_outside:
            std = self.op("Add", self.op("Sqrt", var), self.number(0.1))
        else:
            var = self.op("Add", var, self.number(self.rng.choice((0.01, 0.1))))
            std = self.op("Sqrt", var) if self.maybe(0.8) else self.op("Pow", var, self.number(0.5))
        if self.maybe(0.3) and self.flaw != "inverted":
            return self.op("Div", self.op("Mul", d, scale) if scale else d, std)
        if self.flaw == "inverted":
            inverse = std
        elif self.maybe(0.2) and not is_outside:
            self.expose(std, self.dtype)
            inverse = self.op("Pow", var, self.number(-0.5))
        else:
            inverse = self.op("Reciprocal", std) if self.maybe() else self.op("Div", self.number(1), std)
        k = self.op("Mul", inverse, scale) if scale else inverse
        if mean and not is_uncentred and self.maybe(0.3):
            self.expose(d, self.dtype)
            return self.op("Add" if self.flaw == "sign" else "Sub", self.op("Mul", x, k), self.op("Mul", mean, k))
        return self.op("Mul", d, k)

    def grouped(self, x: str, shape: list[int]) -> str:
        channel, rank = self.channel, len(shape)
        sizes = [
            self.size(x, axis) if self.is_dynamic else self.constant([n], np.int64) for axis, n in enumerate(shape)
        ]
        back = sizes[:-2] + sizes[:-3:-1] if self.flaw == "shape back" else sizes
        target = self.op("Shape", x) if back == sizes and self.maybe() else self.op("Concat", *back, axis=0)
        if channel == 1 and self.maybe():
            view = self.op("Reshape", x, self.constant([0, 2, -1], np.int64))
            if self.maybe() and self.dtype == np.float32:
                y = self.op("InstanceNormalization", view, self.constant([1, 1]), self.constant([0, 0]), epsilon=0.01)
            else:
                y = self.standardize(view, [2], 3, None)
        else:
            split = self.constant([2, shape[channel] // 2], np.int64)
            view = self.op("Reshape", x, self.op("Concat", *sizes[:channel], split, *sizes[channel + 1 :], axis=0))
            y = self.standardize(view, [axis for axis in range(1, rank + 1) if axis != channel], rank + 1, None)
        return self.op("Reshape", y, target)

    def activate(self, v: str) -> str:
        off = 1.1 if self.flaw == "activation" else 1
        choice = self.rng.randrange(7 if self.dtype == np.float32 else 3)
        if choice == 1:
            return self.op("Mul", v, self.op("Sigmoid", v if off == 1 else self.op("Mul", v, self.number(off))))
        if choice == 2:
            return self.op("Div", v, self.op("Add", self.op("Exp", self.op("Neg", v)), self.number(off)))
        if choice in (3, 4):
            return self.op("Relu", v) if choice == 3 else self.op("LeakyRelu", v, alpha=0.2)
        if choice == 5:
            inner = self.op("Erf", self.op("Div", v, self.number(math.sqrt(2) * off)))
        elif choice == 6:
            cubic = self.op("Add", v, self.op("Mul", self.op("Pow", v, self.number(3)), self.number(0.044715)))
            inner = self.op("Tanh", self.op("Mul", cubic, self.number(math.sqrt(2 / math.pi) * off)))
        else:
            return v
        factors = [v, self.number(0.5), self.op("Add", inner, self.number(1))]
        self.rng.shuffle(factors)
        return self.op("Mul", self.op("Mul", *factors[:2]), factors[2])

    def _build(self) -> None:
        shape, rank, kind = self.shape, len(self.shape), self.kind
        if kind == "l2" and self.maybe():
            axes = varying = [1]
        elif kind in ("layer", "rms", "l2"):
            axes = varying = list(range(self.rng.randint(max(1, rank - 2), rank - 1), rank))
        elif kind == "one axis":
            axes = varying = [1]
        else:
            axes, varying = [axis for axis in range(1, rank) if axis != self.channel], [self.channel]
        if self.flaw == "scale axis":
            varying = [varying[0] - 1]
        fixed = set(varying) | {self.channel}
        dims = [size if axis in varying else 1 for axis, size in enumerate(shape)]

        perm = [0, *self.rng.sample(range(1, rank), rank - 1)] if self.maybe(0.2) else None
        undo = list(np.argsort(perm)) if perm else range(rank)
        outer, outer_fixed = [shape[axis] for axis in undo], {i for i, axis in enumerate(undo) if axis in fixed}
        if self.maybe(0.2) and 1 in outer_fixed:
            parts = [self.input([outer[0], n, *outer[2:]], outer_fixed) for n in (1, outer[1] - 1)]
            x = self.op("Concat", *parts, axis=1)
        else:
            x = self.input(outer, outer_fixed)
        if self.maybe(0.3):
            x = self.op("Add", x, self.input([size if self.maybe(0.8) else 1 for size in outer], outer_fixed))
        if self.nodes and self.maybe(0.3):
            self.expose(self.op("Neg", x), self.io_type)
        x = self.cast(x, self.dtype) if self.io_type != self.dtype or self.maybe(0.1) else x
        x = self.op("Transpose", x, perm=perm) if perm else x

        scale = self.weight(dims) if self.maybe(0.8) else None
        inside = scale if kind != "group" and self.maybe(0.4) else None
        y = self.grouped(x, shape) if kind == "group" else self.standardize(x, axes, rank, inside)
        y = self.op("Mul", y, scale) if scale and not inside else y
        if self.maybe(0.1):
            self.expose(y, self.dtype)
        y = self.op("Add", y, self.weight(dims)) if self.maybe(0.7) else y
        for op in ("Mul", "Add") if self.maybe(0.25) and not perm else ():
            y = self.op(op, y, self.cast(self.input([shape[0], *dims[1:]], fixed), self.dtype))
        if perm:
            y = self.op("Transpose", y, perm=[0, *undo[:0:-1]] if self.flaw == "perm" else undo)
        y = self.activate(y)
        if not perm and (self.flaw in ("snake", "gate") or self.maybe(0.3)):
            y = self.epilogue(y, dims)
        self.expose(self.cast(y, self.io_type), self.io_type)
