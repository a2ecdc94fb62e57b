"""The LayerNorms from which onnxruntime's own attention fusion starts.

On a GPU that fusion, and the one of the embeddings that builds on it, are worth more than any norm. It looks at the
readers of a standard LayerNormalization, so neither that node nor the residual Add among them may become ours.
"""

from __future__ import annotations

from collections import Counter

import onnx_ir as ir

from ortnorm.fusion.common import MAX_STEPS, View, use_count
from ortnorm.fusion.norm.absorb._plan import Plan


def serves_attention(view: View, plan: Plan) -> bool:
    """Whether the norm feeds an attention, or would absorb the residual Add that ends one."""
    if plan.form.op != "LayerNorm" or view.dtype(plan.y) not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
        return False
    if _feeds_projections(view, plan.y) or _feeds_joint_projection(view, plan.y):
        return True
    residual = view.made_by(plan.x, "Add")
    return residual is not None and any(value and _feeds_projections(view, value) for value in residual.inputs)


def _feeds_projections(view: View, value: ir.Value) -> bool:
    """BERT's form: the query, the key, the value, and the residual."""
    return use_count(value) <= MAX_STEPS and Counter(map(view.op, view.readers(value))) == {"MatMul": 3, "Add": 1}


def _feeds_joint_projection(view: View, value: ir.Value) -> bool:
    """GPT-2's form: one product gives all three, between two Reshapes."""
    for op in ("Reshape", "Gemm", "Reshape", "Split"):
        reader = view.sole_reader(value)
        if reader is None or view.op(reader) != op:
            return False
        value = reader.outputs[0]
    return True
