"""Rules of our norms, and of Activation and Softmax."""

from __future__ import annotations

from ortnorm._ops import DOMAIN, NORM_OPS, OPS
from ortnorm.dims._facts import Call, Fact, NotKnownError, normalize_axis, rule
from ortnorm.dims._math_rules import statistics
from ortnorm.dims._sizes import Shape

_EPILOGUE = OPS["Activation"].inputs[1:]


def widened(call: Call, slots: tuple[str, ...], shape: Shape) -> Shape:
    """The shape of a norm of ours, whose parameters may widen an axis of size 1 in its data."""
    by_axis = call.op.endswith(("LayerNorm", "RMSNorm", "ChannelNormConv"))
    by_axis |= call.op.endswith(("GeneralNorm", "QuantizedNorm")) and call.attr("sets", "layer") == "layer"
    axes = range(len(shape)) if by_axis else (0, len(shape) - 1 if call.attr("channels_last", 0) else 1)
    for slot in ("scale", "bias", "mod_scale", "mod_bias") if by_axis else ("mod_scale", "mod_bias"):
        if slot in slots and call.has(index := slots.index(slot)):
            own = call.unknown(len(shape)) if call.fact(index).shape is None else call.shape(index)
            joint = call.broadcast((shape, own))[-len(shape) :]
            shape = tuple(joint[axis] if axis in axes else size for axis, size in enumerate(shape))
    return shape


@rule(" ".join(f"{DOMAIN}.{op}" for op in NORM_OPS))
def _own_norm(call: Call) -> list[Fact]:
    name = call.op.rpartition(".")[2]
    op, dtype = OPS[name], call.fact(0).dtype
    shape: Shape | None
    try:
        shape = call.shape()
        if op.variadic:
            axis = len(shape) - 1 if call.attr("channels_last", 0) else 1
            more = [call.shape(index)[axis] for index in range(len(op.inputs) - 1, len(call.inputs))]
            shape = (*shape[:axis], call.symbols.add(shape[axis], *more), *shape[axis + 1 :])
        addends = [op.inputs.index(slot) for slot in ("skip", "skip_bias") if slot in op.inputs]
        shape = call.broadcast((shape, *(call.shape(index) for index in addends if call.has(index))))
    except NotKnownError:
        shape = None
    y_type = call.fact(1).dtype if name == "RMSNorm" and call.has(1) else dtype
    if name == "QuantizedNorm":
        y_type = call.fact(op.inputs.index("y_zero_point")).dtype
    y = Fact(shape and _after_epilogue(call, op.inputs, widened(call, op.fixed_inputs, shape)), dtype=y_type)
    middle = []
    if name == "LayerNorm":
        middle = statistics(call, shape)
    elif name.endswith("BatchNorm"):
        middle = [Fact(call.fact(3).shape, dtype=call.fact(3).dtype)] * 2
    return [y, *middle, Fact(shape, dtype=dtype)]


def _after_epilogue(call: Call, slots: tuple[str, ...], shape: Shape) -> Shape | None:
    if call.attr("gate", "none") != "none":
        axis = normalize_axis(call.attr("gate_axis", 1), len(shape))
        shape = (*shape[:axis], call.symbols.floor_divide(shape[axis], 2), *shape[axis + 1 :])
    operands = [index for index, slot in enumerate(slots) if slot in _EPILOGUE and call.has(index)]
    if any(call.fact(index).shape is None for index in operands):
        return None
    return call.broadcast((shape, *map(call.shape, operands)))


@rule(f"{DOMAIN}.Activation")
def _activation(call: Call) -> Fact:
    return Fact(_after_epilogue(call, OPS["Activation"].inputs, call.shape()))


@rule(f"{DOMAIN}.Softmax")
def _softmax(call: Call) -> Fact:
    return Fact(call.fact(0).shape, dtype=call.fact(0).dtype)
