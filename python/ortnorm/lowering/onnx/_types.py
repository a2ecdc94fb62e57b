"""Element types and ranks, whether or not the model declares them."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from ortnorm._graph import tensor_dims
from ortnorm.dims import PROVED_RANK, Analysis, Fact


class Type(NamedTuple):
    """None stands for unknown."""

    dtype: ir.DataType | None
    rank: int | None


class _EveryVisit(Analysis):
    """Keeps what holds of a value in all calls of its function, not just the last."""

    def __init__(self, model: ir.Model) -> None:
        self.types: dict[ir.Value, Type] = {}
        super().__init__(model)

    def __setitem__(self, value: ir.Value, fact: Fact) -> None:
        super().__setitem__(value, fact)
        new = Type(fact.dtype, None if fact.shape is None else len(fact.shape))
        old = self.types.get(value, new)
        self.types[value] = Type(
            new.dtype if new.dtype == old.dtype else None, new.rank if new.rank == old.rank else None
        )


class Types:
    """A runtime refuses a wrong declared type but not a wrong declared rank, so a proved rank comes first."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._inferred: dict[ir.Value, Type] | None = None

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        return value.dtype or self._infer(value).dtype

    def rank(self, value: ir.Value) -> int | None:
        proved: int | None = value.meta.get(PROVED_RANK)
        if proved is None and value.const_value is not None and not value.is_graph_input():
            proved = len(tensor_dims(value.const_value))
        if proved is None:
            proved = self._infer(value).rank
        return len(value.shape) if proved is None and value.shape is not None else proved

    def _infer(self, value: ir.Value) -> Type:
        if self._inferred is None:
            self._inferred = _EveryVisit(self._model).types
        return self._inferred.get(value, Type(None, None))
