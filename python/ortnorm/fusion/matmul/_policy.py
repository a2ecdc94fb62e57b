"""Products that could be ours, but that onnxruntime does as well."""

from __future__ import annotations

from ortnorm.dims import product
from ortnorm.fusion.common import RefusalError, View
from ortnorm.fusion.matmul._plan import Plan

# Our call costs half a microsecond more than onnxruntime's, and this many multiply-adds take some fifty times that.
_LEAST_WORK = 1 << 21
_NARROWEST = 32
_VECTOR = 8  # columns, with AVX2
_FREE = frozenset(("bias", "relu", "leaky_relu", "sigmoid", "hard_sigmoid"))


def check_worthwhile(view: View, plan: Plan, is_fast: bool) -> None:
    first = plan.products[0]
    reader = view.sole_reader(first.y)
    if first.is_plain and view.op(reader) == "BatchNormalization" and len(view.shape(first.y) or ()) == 2:
        raise RefusalError("onnxruntime folds the BatchNormalization after it into its weights")
    if "activation" in first.attributes and first.columns < _VECTOR:
        raise RefusalError("it has so few columns that its activation would mostly run on padding")
    leading = (view.shape(plan.x) or ())[:-1]
    rows = product(leading)
    # onnxruntime makes a Gemm, which absorbs those steps too, only of a matrix or of static sizes.
    free = _FREE if len(leading) == 1 or isinstance(rows, int) else frozenset()
    if plan.norm or plan.planes or len(plan.members) > 1 or not free.issuperset(first.absorbed):
        return
    fewest = rows if isinstance(rows, int) else int(rows.coefficient)
    # A row alone waits on the weights, as long as about eight would.
    depth, columns = first.linear.depth, first.linear.columns
    if max(fewest, 8) * depth * columns < _LEAST_WORK // (16 if is_fast else 1) or min(depth, columns) < _NARROWEST:
        raise RefusalError("it is small, and has nothing beside it to absorb")
