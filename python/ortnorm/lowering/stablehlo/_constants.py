"""Constants, and shape arithmetic evaluated ahead of time: StableHLO wants its results as attributes and types."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from ortnorm._graph import is_standard, tensor_array
from ortnorm.dims import Analysis
from ortnorm.lowering.stablehlo._function import Tensor, constant
from ortnorm.lowering.stablehlo._mlir import ELEMENT_TYPES

# A malformed node makes the code that reads it trip over a list or a number.
MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)

_GROWING = ("ConstantOfShape", "Expand", "Range")
_FOLDED = (
    *("Add", "Cast", "Concat", "Div", "Equal", "Gather", "Mod", "Mul", "Neg", "ReduceProd", "Reshape", "Slice"),
    *("Split", "Squeeze", "Sub", "Unsqueeze", "Where", *_GROWING),
)
_MOST_ELEMENTS = 128  # Two entries for each axis of the highest rank, as Pad takes.


def stored_constant(tensor: ir.TensorProtocol) -> Tensor:
    return constant(tensor_array(tensor), tensor.dtype)


def fold(node: ir.Node, inputs: Sequence[Tensor | None], opset: int, analysis: Analysis) -> list[Tensor] | None:
    """The results of a node of shape arithmetic on small constants. None for any other node."""
    if not is_standard(node, *_FOLDED):
        return None
    arrays = {v.name or "": t.constant for v, t in zip(node.inputs, inputs, strict=True) if v and t}
    if any(array is None or array.size > _MOST_ELEMENTS for array in arrays.values()):
        return None
    if node.op_type in _GROWING and not _is_small(analysis.shape(node.outputs[0])):
        return None

    from onnx.reference import ReferenceEvaluator  # slow to import, and needed by few models

    # A graph, because the evaluator reads a lone node in the newest opset whatever it is told.
    graph = onnx.GraphProto(
        node=[ir.to_proto(node)], output=[onnx.ValueInfoProto(name=value.name) for value in node.outputs]
    )
    try:
        with np.errstate(all="ignore"):
            outputs = ReferenceEvaluator(graph, opsets={"": opset}).run(None, arrays)
        results = [ir.tensor(np.asarray(array)) for array in outputs]
    except (*MALFORMED, RuntimeError):
        return None
    if len(results) != len(node.outputs) or any(result.dtype not in ELEMENT_TYPES for result in results):
        return None
    return [stored_constant(result) for result in results]


def _is_small(shape: Sequence[object] | None) -> bool:
    return shape is not None and math.prod(s if isinstance(s, int) else math.inf for s in shape) <= _MOST_ELEMENTS
