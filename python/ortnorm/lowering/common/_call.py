"""One use of an operator, reduced to all that its decomposition depends on."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection
from typing import Any, NoReturn, Protocol

import numpy as np
import onnx_ir as ir

from ortnorm import _core
from ortnorm._errors import ModelError
from ortnorm._graph import Origin
from ortnorm._ops import OPS

FLOATS = frozenset({ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.DOUBLE})


@dataclasses.dataclass(frozen=True)
class Call:
    """Equal calls have equal decompositions, so they can share a function."""

    op: str
    dtypes: tuple[ir.DataType | None, ...]
    """For each input; None where it is absent."""
    wanted: tuple[bool, ...]
    """For each output."""
    settings: tuple[tuple[str, Any], ...]
    """The attributes, and whatever else its family has read from the node."""
    rank: int | None = None
    """Of the data."""
    origin: Origin | None = None
    """If set, the decomposition need only be as accurate as that was."""

    def __getitem__(self, name: str) -> Any:
        return dict(self.settings)[name]

    def get(self, name: str, default: Any = None) -> Any:
        return dict(self.settings).get(name, default)

    def having(self, **settings: Any) -> Call:
        return dataclasses.replace(self, settings=tuple({**dict(self.settings), **settings}.items()))

    @property
    def input_names(self) -> list[str]:
        """The tensors of a variadic slot are numbered: `more_0`, `more_1`."""
        op = OPS[self.op]
        numbered = (f"{op.inputs[-1]}_{i}" for i in range(len(self.dtypes) - len(op.fixed_inputs)))
        return [*op.fixed_inputs[: len(self.dtypes)], *numbered]

    @property
    def output_names(self) -> list[str]:
        return list(OPS[self.op].outputs[: len(self.wanted)])

    def has(self, name: str) -> bool:
        """Whether that input is present."""
        return any(dtype and name == slot for slot, dtype in zip(self.input_names, self.dtypes, strict=True))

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


def read_call(node: ir.Node, op: str, dtypes: tuple[ir.DataType | None, ...]) -> Call:
    """Checks the slots and attributes of a node that is, or stands for, our `op`."""
    slots = OPS[op]
    if len(node.inputs) > len(slots.inputs) and not slots.variadic:
        refuse(node, f"has {len(node.inputs)} inputs; at most {len(slots.inputs)} are allowed")
    if not 1 <= len(node.outputs) <= len(slots.outputs):
        refuse(node, f"has {len(node.outputs)} outputs; 1 to {len(slots.outputs)} are allowed")
    for index, name in enumerate(slots.inputs):
        if name in slots.required and (index >= len(node.inputs) or node.inputs[index] is None):
            refuse(node, f"input {name} is required")
    if any(value is None for value in node.inputs[len(slots.fixed_inputs) :]):
        refuse(node, f"each tensor of input {slots.inputs[-1]} is required")
    wanted = tuple(bool(value.name) for value in node.outputs)
    return Call(op, dtypes, wanted, tuple(_attributes(node, op).items()))


def input_types(
    node: ir.Node, typing: Typing, allowed: Collection[ir.DataType] = FLOATS
) -> tuple[ir.DataType | None, ...]:
    dtypes = []
    for value in node.inputs:
        dtype = None if value is None else typing.dtype(value)
        if value is not None and not dtype:
            refuse(node, f"the element type of input {value.name!r} is unknown; give it a value_info")
        if value is not None and dtype and dtype not in allowed:
            refuse(node, f"input {value.name!r} has type {dtype.name.lower()}, which the operator does not take")
        dtypes.append(dtype)
    return tuple(dtypes)


def _attributes(node: ir.Node, op: str) -> dict[str, Any]:
    """Each attribute's canonical value. The library validates them, by the code that its kernels use."""
    given = {}
    for name in OPS[op].attributes.keys() & node.attributes.keys():
        attribute = node.attributes[name]
        if attribute.is_ref():
            refuse(node, f"attribute {name} refers to its function's attribute; a value is needed")
        given[name] = _as_stored(attribute.value)
    try:
        values = _core.attributes(op, given)
    except (TypeError, ValueError) as error:
        refuse(node, str(error).removeprefix(f"{op}: "))
    # `precision` is only a permission, which no decomposition uses.
    return {name: _as_stored(value) for name, value in values.items() if name != "precision"}


def _as_stored(value: Any) -> Any:
    """As a file holds it, and hashable."""
    if isinstance(value, float) and value:  # The cache would take -0.0 for 0.0.
        return _as_float32(value)
    return tuple(value) if isinstance(value, list) else value


@functools.lru_cache(256)
def _as_float32(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))
