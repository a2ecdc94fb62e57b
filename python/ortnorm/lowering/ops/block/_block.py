"""Each convolution that has weights, with its activation."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from ortnorm._ops import STAGES
from ortnorm.lowering.common import Call, T, Typing, Window, Writer, activate_natively, input_types, read_call, refuse
from ortnorm.lowering.ops.norm_conv import with_rank
from ortnorm.lowering.ops.pool import pool


def describe(node: ir.Node, op: str, opset: int, typing: Typing) -> Call:
    call = read_call(node, op, input_types(node, typing, (ir.DataType.FLOAT, ir.DataType.FLOAT16)))
    if len({*call.dtypes} - {None}) > 1:
        refuse(node, "every input must have the type of X")
    given = {stage for stage in STAGES if call.has(f"{stage}_W") or call.has(f"{stage}_B")}
    needed = given | ({"depthwise", "squeeze", "excite", "project"} if given & {"squeeze", "excite"} else set())
    needed |= set() if "expand" in needed else {"depthwise"}
    needed |= {"project"} if call.has("residual") or not needed >= {"expand", "depthwise"} else set()
    for stage in STAGES:
        if stage in needed and not call.has(f"{stage}_W"):
            refuse(node, f"input {stage}_W is required")
    return with_rank(node, call, typing, ("X", *(f"{stage}_W" for stage in STAGES)))


def block(w: Writer[T], call: Call, inputs: Mapping[str, T]) -> dict[str, T]:
    strides = call["strides"] or ()
    ones = (1,) * len(strides)
    pointwise = Window(ones, ones, (0,) * 2 * len(ones), False, (), 1)
    depthwise = Window(strides, ones, call["pads"] or (), False, (), call["group"])

    def stage(name: str, x: T) -> T:
        if f"{name}_W" not in inputs:
            return x
        y = w.convolve(x, inputs[f"{name}_W"], inputs.get(f"{name}_B"), depthwise if name == "depthwise" else pointwise)
        if name == "project" and "residual" in inputs:
            y = w.op("Add", y, inputs["residual"])
        return activate_natively(w, y, call[f"{name}_activation"], call[f"{name}_alpha"])

    wide = stage("depthwise", stage("expand", inputs["X"]))
    if "squeeze_W" in inputs:
        wide = w.op("Mul", wide, stage("excite", stage("squeeze", pool(w, call, {"X": wide})["Y"])))
    return {"Y": stage("project", wide)}
