"""PReLU, Snake or a gate, then a scale, a bias, a residual and an activation."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from ortnorm.lowering.common import Call, T, Typing, Writer, activate, input_types, read_call, refuse
from ortnorm.lowering.ops.norm import working_type


def describe(node: ir.Node, op: str, opset: int, typing: Typing) -> Call:
    call = read_call(node, op, input_types(node, typing))
    check_steps(node, call)
    return call


def check_steps(node: ir.Node, call: Call) -> None:
    if call.has("frequency") != call.has("amplitude"):
        refuse(node, "Snake needs both frequency and amplitude")
    if call.has("slope") + call.has("frequency") + (call.get("gate", "none") != "none") > 1:
        refuse(node, "it is given several of a gate, a slope and a frequency; at most one is allowed")


def activation(w: Writer[T], call: Call, inputs: Mapping[str, T]) -> dict[str, T]:
    x = inputs["X"]
    return {"Y": w.cast(epilogue(w, call, widened(w, call, x), inputs), w.dtype(x))}


def widened(w: Writer[T], call: Call, x: T) -> T:
    """In the type of the arithmetic: float16 where the model had that, and otherwise the kernel's."""
    stays = call.origin is not None and not call.origin.is_widened and w.dtype(x) == ir.DataType.FLOAT16
    return x if stays else w.cast(x, working_type(call))


def epilogue(w: Writer[T], call: Call, x: T, inputs: Mapping[str, T]) -> T:
    def operand(name: str) -> T:
        return w.cast(inputs[name], w.dtype(x))

    if "slope" in inputs:
        x = prelu(w, call, x, operand("slope"))
    elif "frequency" in inputs:
        sine = w.op("Sin", w.op("Mul", x, operand("frequency")))
        x = w.op("Add", x, w.op("Mul", w.op("Mul", sine, sine), operand("amplitude")))
    elif call["gate"] != "none":
        x = _gated(w, call, x)
    if "output_scale" in inputs:
        scale = operand("output_scale")
        x = w.op("Mul", x, w.op("Add", scale, w.scalar(call["scale_offset"], x)) if call["scale_offset"] else scale)
    for name in ("output_bias", "residual"):
        if name in inputs:
            x = w.op("Add", x, operand(name))
    return activated(w, call, x, call["output_activation"], call["output_alpha"])


def prelu(w: Writer[T], call: Call, x: T, slope: T) -> T:
    """The standard PRelu cannot widen x, as only a node of unknown origin may."""
    if call.origin is not None and w.dtype(x) != ir.DataType.DOUBLE:
        return w.op("PRelu", x, slope)
    return w.op("Sub", w.op("Relu", x), w.op("Mul", w.op("Relu", w.op("Neg", x)), slope))


def activated(w: Writer[T], call: Call, x: T, name: str, alpha: float) -> T:
    if name in ("none", "identity"):
        return x
    native = w.native_activation(x, name, alpha) if call.origin else None
    return native or w.cast(activate(w, w.cast(x, working_type(call)), name, alpha), w.dtype(x))


def _gated(w: Writer[T], call: Call, x: T) -> T:
    value, gate = w.halves(x, call["gate_axis"])[:: -1 if call["gate_first"] else 1]
    if call["gate"] != "sigmoid":
        return w.op("Mul", value, activated(w, call, gate, call["gate"], 0))
    if call.origin is not None:
        return w.op("Mul", value, w.op("Sigmoid", gate))
    # onnxruntime's Sigmoid is off by 1e-7 where it is near 0, which a large value would magnify.
    return w.op("Div", value, w.op("Add", w.op("Exp", w.op("Neg", gate)), w.scalar(1, x)))
