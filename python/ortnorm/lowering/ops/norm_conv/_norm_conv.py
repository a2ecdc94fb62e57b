"""Join, normalize, activate, repeat, pad, convolve, add, activate. The convolution is in the type of the data."""

from __future__ import annotations

from collections.abc import Mapping

from ortnorm._ops import OPS
from ortnorm.lowering.common import Call, T, Window, Writer, activate_natively
from ortnorm.lowering.ops.general_norm import general_norm
from ortnorm.lowering.ops.norm import norm


def norm_conv(w: Writer[T], call: Call, inputs: Mapping[str, T]) -> dict[str, T]:
    parts = [value for name, value in inputs.items() if name.startswith("X_")]
    results: dict[str, T] = {}
    if call.op in ("Conv", "ScaledConv"):
        x = _joined(w, parts)
        if "mod_scale" in inputs:
            x = w.op("Mul", x, w.cast(inputs["mod_scale"], w.dtype(x)))
        x = activate_natively(w, x, call["activation"], call["alpha"])
    else:
        results = _normalized(w, call, inputs, parts)
        x = results["Y"]

    pads = call["pads"] or ()
    if any(factor > 1 for factor in call["upsample"] or ()):
        x = w.repeat(x, call["upsample"])
    if call["pad_mode"] != "constant" and any(pads):
        x, pads = w.pad(x, pads, call["pad_mode"]), (0,) * len(pads)
    window = Window(
        call["strides"] or (),
        call["dilations"] or (),
        pads,
        bool(call["transposed"]),
        call["output_padding"] or (),
        call["group"],
    )
    y = w.convolve(x, inputs["W"], inputs.get("B"), window)
    for name in ("embedding", "residual"):
        if name in inputs:
            y = w.op("Add", y, inputs[name])
    return {**results, "Y": activate_natively(w, y, call["output_activation"], call["output_alpha"])}


def _joined(w: Writer[T], parts: list[T]) -> T:
    return parts[0] if len(parts) == 1 else w.concat(parts, 1)


def _normalized(w: Writer[T], call: Call, inputs: Mapping[str, T], parts: list[T]) -> dict[str, T]:
    """Y and Sum of the norm op that this one holds."""
    op = call.op.removesuffix("Conv")
    if op == "ChannelNorm":
        op, call = "GeneralNorm", call.having(axis=1, axis_count=1, output_activation="none")
    if len(parts) > 1 and f"Concat{op}" in OPS:
        op = f"Concat{op}"
    else:
        parts = [_joined(w, parts)]
    schema = OPS[op]
    own = inputs.keys() - {"residual"}  # That is the convolution's.
    given = {name: inputs[name] for name in schema.fixed_inputs if name in own} | {"X": parts[0]}
    given |= {f"more_{index}": part for index, part in enumerate(parts[1:])}
    listed = [*(given.get(name) for name in schema.fixed_inputs), *parts[1:]]
    inner = Call(
        op,
        tuple(None if value is None else w.dtype(value) for value in listed),
        tuple(name == "Y" or (name == "Sum" and call.wants("Sum")) for name in schema.outputs),
        tuple((name, call.get(name, default)) for name, default in schema.attributes.items()),
        call.rank,
        call.origin,
    )
    return w.own_node(inner, listed) or (general_norm if op == "GeneralNorm" else norm)(w, inner, given)
