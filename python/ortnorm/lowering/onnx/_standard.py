"""Norms and activations in the forms that exporters write, which other runtimes and tools know."""

from __future__ import annotations

import math
from collections.abc import Mapping

import onnx_ir as ir

from ortnorm._graph import GROUP_NODE, MAX_CONSTANT_ELEMENTS, NODE, POW, is_standard
from ortnorm.lowering.common import Call
from ortnorm.lowering.onnx._writer import OnnxWriter

Inputs = Mapping[str, ir.Value]

_NATIVE_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)  # onnxruntime runs every op below in these.
_STANDARD_SINCE = {"LayerNorm": 17, "RMSNorm": 23}


def has_full_parameters(call: Call, inputs: Mapping[str, ir.Value | None]) -> bool:
    """Whether a layer or RMS norm is over its last axes, and any scale and bias have just their static sizes."""
    if call.rank is None or (x := inputs["X"]) is None:
        return False
    count = call.rank - call["axis"] % call.rank
    sizes = tuple(x.shape or ())[-count:]
    if call["axis_count"] not in (0, count) or len(sizes) < count:
        return False
    given = [value for name in ("scale", "bias") if (value := inputs.get(name)) is not None]
    # A scale may be longer than a size of 1, which the standard node refuses.
    return all(isinstance(size, int) and size > 1 for size in sizes) and all(
        tuple(value.shape or ()) == sizes for value in given
    )


class StandardWriter(OnnxWriter):
    """Writes a standard norm node wherever one is as accurate as the call's origin."""

    def native(self, call: Call, x: ir.Value, inputs: Inputs) -> ir.Value | None:
        types = {dtype for dtype in call.dtypes if dtype is not None}
        if call.rank is None or not types.issubset(_NATIVE_TYPES):
            return None
        if call.origin is None:
            return self._exact_enough(call, x, inputs)
        work = ir.DataType.FLOAT if call.origin.is_widened or len(types) > 1 else self.dtype(x)
        if call.op in _STANDARD_SINCE:
            return self._over_last_axes(call, x, inputs, work)
        if call.origin.kind not in (NODE, GROUP_NODE) or call["channels_last"] or call.rank < 2:
            return None
        if call.op.endswith("BatchNorm"):
            if call["training_mode"] or not {"scale", "bias"} <= inputs.keys():
                return None
            operands = [self.cast(v, work) for v in (x, *(inputs[name] for name in ("scale", "bias", "mean", "var")))]
            return self._node("BatchNormalization", operands, epsilon=call["epsilon"])
        return self._over_channels(call, x, inputs, work)

    def _exact_enough(self, call: Call, x: ir.Value, inputs: Inputs) -> ir.Value | None:
        """For a node of unknown origin. onnxruntime's other norms lose their digits on flat or offset data."""
        if not self.sees_the_model:  # A function's input may come from an Add.
            return None
        if not self._has_layer_node(call) or "scale" not in inputs or (call.op == "RMSNorm" and "bias" in inputs):
            return None
        rounded_twice = call["activation"] != "none" or "mod_scale" in inputs or "mod_bias" in inputs
        if (self.dtype(x) == ir.DataType.FLOAT16 and rounded_twice) or not set(call.dtypes[1:3]) <= {
            self.dtype(x),
            None,
        }:
            return None
        return self._layer_node(call, x, inputs) if self._part_from_add(x) else None

    def _has_layer_node(self, call: Call) -> bool:
        return bool(call.get("has_full_parameters")) and self._opset >= _STANDARD_SINCE[call.op]

    def _part_from_add(self, x: ir.Value) -> bool:
        """False if x is the model's own Add.

        onnxruntime merges an Add into the norm after it, with a one-pass variance and whatever the axis.
        """
        source = x.producer()
        while source is not None and is_standard(source, "Cast", "Dropout", "Identity") and source.inputs[0]:
            source = source.inputs[0].producer()
        if source is not None and is_standard(source, "Add"):
            if source.graph is not None:
                return False
            source.op_type = "Sum"  # the fused skip, which this writer has just made
        return True

    def _over_last_axes(self, call: Call, x: ir.Value, inputs: Inputs, work: ir.DataType) -> ir.Value | None:
        assert call.origin is not None
        assert call.rank is not None
        if not call.get("has_full_parameters"):
            return None
        is_last = call["axis"] % call.rank == call.rank - 1
        had_kernel = is_last and call.origin.kind in (NODE, POW)
        if self._has_layer_node(call) and (had_kernel or (self.sees_the_model and self._part_from_add(x))):
            return self._layer_node(call, self.cast(x, work), inputs)
        if not had_kernel:
            return None
        x, axes = self.cast(x, ir.DataType.FLOAT), [-1 if self._opset >= 11 else call.rank - 1]
        if call.op == "LayerNorm":
            x = self.op("Sub", x, self.mean(x, axes))
        # Without a scale, onnxruntime's fusion would take a modulation for one.
        square = self.op("Pow", x, self.scalar(2, x)) if "scale" in inputs else self.op("Mul", x, x)
        deviation = self.op("Sqrt", self.op("Add", self.mean(square, axes), self.scalar(call["epsilon"], x)))
        return self._scaled(self.cast(self.op("Div", x, deviation), work), inputs)

    def _layer_node(self, call: Call, x: ir.Value, inputs: Inputs) -> ir.Value:
        assert call.rank is not None
        axis = call["axis"] % call.rank - call.rank
        operands = [x, self._given(inputs, "scale", x, axis, None)]
        if "bias" in inputs and call.op == "LayerNorm":
            operands.append(self.cast(inputs["bias"], self.dtype(x)))
        y = self._node(f"{call.op}alization", operands, axis=axis, epsilon=call["epsilon"])
        return self._scaled(y, {"bias": inputs["bias"]}) if "bias" in inputs and call.op == "RMSNorm" else y

    def _over_channels(self, call: Call, x: ir.Value, inputs: Inputs, work: ir.DataType) -> ir.Value | None:
        assert call.origin is not None
        assert call.rank is not None
        epsilon, groups, like = call["epsilon"], call.get("num_groups"), x
        if (groups is None and call.rank < 3) or (groups or 0) > MAX_CONSTANT_ELEMENTS:
            return None
        x = self.cast(x, work)
        if groups is None or (
            call.origin.kind == GROUP_NODE and self._opset >= 21 and {"scale", "bias"} <= inputs.keys()
        ):
            operands = [x, *(self._given(inputs, name, like, 1, 2, work) for name in ("scale", "bias"))]
            op = "InstanceNormalization" if groups is None else GROUP_NODE
            return self._node(op, operands, epsilon=epsilon, num_groups=groups)
        grouped = self.op("Reshape", x, self.constant([0, groups, -1]))
        unchanged = [self.constant([fill] * groups, work) for fill in (1, 0)]
        y = self._node("InstanceNormalization", [grouped, *unchanged], epsilon=epsilon)
        return self._scaled(self.op("Reshape", y, self.shape(x)), inputs, range(1, call.rank - 1))

    def _given(
        self, inputs: Inputs, name: str, x: ir.Value, start: int, end: int | None, dtype: ir.DataType | None = None
    ) -> ir.Value:
        """A scale or a bias, which the standard nodes require. An absent one gets the sizes x.shape[start:end]."""
        dtype = dtype or self.dtype(x)
        if name in inputs:
            return self.cast(inputs[name], dtype)
        fill = int(name == "scale")
        declared = x.shape if start > 0 else inputs["X"].shape
        sizes = [size if isinstance(size, int) else 0 for size in tuple(declared or ())[start:end]]
        if self.sees_the_model and sizes and min(sizes) > 0:
            return self.filled(fill, sizes, dtype)
        return self.op("Expand", self.constant(fill, dtype), self.shape(x, start, end))

    def _scaled(self, y: ir.Value, inputs: Inputs, axes: range = range(0)) -> ir.Value:
        for op, name in (("Mul", "scale"), ("Add", "bias")):
            if name in inputs:
                y = self.op(op, y, self.unsqueeze(self.cast(inputs[name], self.dtype(y)), axes))
        return y

    def native_activation(self, x: ir.Value, activation: str, alpha: float) -> ir.Value | None:
        if self.dtype(x) not in _NATIVE_TYPES:
            return None
        if activation == "silu":
            return self.op("Mul", x, self.op("Sigmoid", x))
        if activation == "mish":
            return self.op("Mul", x, self.op("Tanh", self.op("Softplus", x)))
        if activation in ("gelu", "gelu_tanh"):
            return self._gelu(x, is_exact=activation == "gelu")
        return super().native_activation(x, activation, alpha)

    def _gelu(self, x: ir.Value, *, is_exact: bool) -> ir.Value | None:
        if self._opset >= 20:
            return self._node("Gelu", [x], approximate=None if is_exact else "tanh")
        if not is_exact:
            cube = self.op("Mul", self.op("Pow", x, self.scalar(3, x)), self.scalar(0.044715, x))
            gate = self.op("Tanh", self.op("Mul", self.op("Add", x, cube), self.scalar(math.sqrt(2 / math.pi), x)))
        elif self._opset >= 9:
            gate = self.op("Erf", self.op("Div", x, self.scalar(math.sqrt(2), x)))
        else:
            return None
        return self.op("Mul", self.op("Mul", x, self.scalar(0.5, x)), self.op("Add", gate, self.scalar(1, x)))
