"""One use of an operator, reduced to all that its decomposition depends on."""

from __future__ import annotations

import dataclasses
from typing import Any, NoReturn, Protocol

import numpy as np
import onnx_ir as ir

from ortnorm._errors import ModelError
from ortnorm._graph import is_standard
from ortnorm._ops import ACTIVATIONS, DOMAIN, OPS

FLOATS = frozenset({ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.DOUBLE})

# Standard nodes whose slots and attributes are a prefix of one of ours.
STANDARD = {
    "BatchNormalization": "BatchNorm",
    "GroupNormalization": "GroupNorm",
    "InstanceNormalization": "InstanceNorm",
    "LayerNormalization": "LayerNorm",
    "RMSNormalization": "RMSNorm",
    "Pow": "Pow",
    "Shape": "Shape",
}

_ACTIVATIONS = {name.replace("_", ""): name for name in ACTIVATIONS}
_REQUIRED = {"BatchNorm": 5, "ConcatBatchNorm": 5, "Pow": 2}
_SMALL_CONSTANT = 4096


@dataclasses.dataclass(frozen=True)
class Call:
    """Equal calls have equal decompositions, so they can share a function."""

    op: str
    dtypes: tuple[ir.DataType | None, ...]  # per input; None where it is absent
    wanted: tuple[bool, ...]  # per output
    rank: int | None = None  # of Sum
    stepwise: bool = True  # whether a mean over several axes may take a step for each
    scale_per_group: bool = False  # GroupNormalization-18
    exponent_bits: int | None = None  # the exponent is constant, whole and in [0, 2 ** exponent_bits)

    epsilon: float = 0.0
    activation: str = "none"
    alpha: float = 0.0
    channels_last: int = 0
    num_groups: int = 0
    momentum: float = 0.0
    training_mode: int = 0
    axis: int = 0
    single_axis: int = 0
    stash_type: int = 1
    start: int = 0
    end: int | None = None

    @property
    def input_names(self) -> list[str]:
        names = OPS[self.op].inputs
        if not OPS[self.op].variadic:
            return list(names[: len(self.dtypes)])
        return [*names[:-1], *(f"{names[-1]}_{i}" for i in range(len(self.dtypes)))][: len(self.dtypes)]

    @property
    def output_names(self) -> list[str]:
        return list(OPS[self.op].outputs[: len(self.wanted)])

    def wants(self, output: str) -> bool:
        return any(wanted and name == output for name, wanted in zip(self.output_names, self.wanted, strict=True))


class Typing(Protocol):
    """What is known of values. None stands for unknown."""

    def dtype(self, value: ir.Value) -> ir.DataType | None: ...

    def rank(self, value: ir.Value) -> int | None: ...


class NodeError(ModelError):
    """A refusal of one node. `problem` is the message without the node's name."""

    problem: str


def refuse(node: ir.Node, problem: str) -> NoReturn:
    op = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    name = node.name or next((value.name for value in node.outputs if value.name), "")
    error = NodeError(f"{op!r} node {name!r}: {problem}")
    error.problem = problem
    raise error


def describe(node: ir.Node, opset: int, typing: Typing) -> Call:
    """Validates one of our nodes, or one of `STANDARD` in the given default-domain opset."""
    op = node.op_type if node.domain == DOMAIN else STANDARD[node.op_type]
    if op not in OPS:
        refuse(node, f"no such operator; this version of ortnorm has {', '.join(OPS)}")
    if is_standard(node, "BatchNormalization") and opset < 14:
        spatial = node.attributes.get_int("spatial", 1)
        if not spatial or len(node.outputs) > 1:
            refuse(node, "spatial=0, and training before opset 14, are not supported")
    _check_slots(node, op)
    call = Call(
        op,
        _dtypes(node, op, typing),
        tuple(bool(value.name) for value in node.outputs),
        scale_per_group=is_standard(node, "GroupNormalization") and opset < 21,
        **_attributes(node, op),
    )
    if op == "Shape":
        return call
    if op == "Pow":
        return dataclasses.replace(call, exponent_bits=_exponent_bits(node.inputs[1]))
    call = dataclasses.replace(call, rank=_rank(node, call, typing))
    _check_norm(node, call)
    return call


def _rank(node: ir.Node, call: Call, typing: Typing) -> int | None:
    inputs = dict(zip(call.input_names, node.inputs, strict=True))
    ranks = [typing.rank(value) for name in ("X", "skip", "skip_bias") if (value := inputs.get(name)) is not None]
    return None if None in ranks else max(rank or 0 for rank in ranks)


def _check_slots(node: ir.Node, op: str) -> None:
    slots = OPS[op]
    if len(node.inputs) > len(slots.inputs) and not slots.variadic:
        refuse(node, f"has {len(node.inputs)} inputs; at most {len(slots.inputs)} are allowed")
    if not 1 <= len(node.outputs) <= len(slots.outputs):
        refuse(node, f"has {len(node.outputs)} outputs; 1 to {len(slots.outputs)} are allowed")
    for i in range(_REQUIRED.get(op, 1)):
        if i >= len(node.inputs) or node.inputs[i] is None:
            refuse(node, f"input {slots.inputs[i]} is required")


def _dtypes(node: ir.Node, op: str, typing: Typing) -> tuple[ir.DataType | None, ...]:
    if op == "Shape":
        return (ir.DataType.UNDEFINED,)
    dtypes = []
    for i, value in enumerate(node.inputs):
        dtype = None if value is None else typing.dtype(value)
        if value is not None:
            if not dtype:
                refuse(node, f"the element type of input {value.name!r} is unknown; give it a value_info")
            integer = dtype in (ir.DataType.INT32, ir.DataType.INT64) if i == 0 else dtype.is_integer()
            if dtype not in FLOATS and not (op == "Pow" and integer):
                refuse(node, f"input {value.name!r} has type {dtype.name.lower()}, which the operator does not take")
        dtypes.append(dtype)
    return tuple(dtypes)


def _attributes(node: ir.Node, op: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, default in OPS[op].attributes.items():
        attribute = node.attributes.get(name)
        if attribute is not None and attribute.is_ref():
            refuse(node, f"attribute {name} refers to its function's attribute; a value is needed")
        value = default if attribute is None else attribute.value
        kind = int if default is None else type(default)
        if attribute is not None and not isinstance(value, kind):
            refuse(node, f"attribute {name} is {attribute.type.name}; it must be of type {kind.__name__}")
        values[name] = float(np.float32(value)) if isinstance(value, float) else value  # as a file holds it
    if "activation" in values:
        spelling = values["activation"]
        values["activation"] = _ACTIVATIONS.get(spelling.lower().replace("_", ""))
        if values["activation"] is None:
            refuse(node, f"activation is {spelling!r}; it must be one of {', '.join(ACTIVATIONS)}")
    if "num_groups" in values and (values["num_groups"] or 0) < 1:
        refuse(node, f"num_groups is {values['num_groups']}; it must be positive")
    return values


def _check_norm(node: ir.Node, call: Call) -> None:
    if call.op == "LayerNorm" and call.stash_type not in FLOATS:
        refuse(node, f"stash_type is {call.stash_type}; it must name a float type")
    if not call.training_mode and (call.wants("running_mean") or call.wants("running_var")):
        refuse(node, "training_mode is 0, but the outputs for statistics need it to be 1")
    if call.rank is None:
        return
    least = 1 if call.op in ("LayerNorm", "RMSNorm", "BatchNorm") else 2
    if call.rank < least:
        refuse(node, f"X has rank {call.rank}; it must be at least {least}")
    if not -call.rank <= call.axis < call.rank:
        refuse(node, f"axis is {call.axis}; it must lie in [{-call.rank}, {call.rank - 1}]")


def _exponent_bits(exponent: ir.Value | None) -> int | None:
    if exponent is None or exponent.is_graph_input():
        return None
    producer = exponent.producer()
    if producer is not None and any(attribute.is_ref() for attribute in producer.attributes.values()):
        return None
    tensor = ir.convenience.get_const_tensor(exponent)
    if tensor is None or not 0 < tensor.size <= _SMALL_CONSTANT:
        return None
    values = tensor.numpy().astype(np.float64)
    if not np.all((values >= 0) & (values < 2**32) & (values == np.trunc(values))):
        return None
    return max(int(values.max()).bit_length(), 1)
