"""Recognises the way from one product through a Softmax to the next: the nodes whose tensors are never written."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from ortnorm._graph import attribute
from ortnorm.dims import product
from ortnorm.fusion.attention._layout import scaled_operand
from ortnorm.fusion.common import (
    CASTS,
    MAX_STEPS,
    RESHAPES,
    RefusalError,
    View,
    covers,
    fill,
    is_used,
    operand,
    permutation,
    scalar,
    use_count,
)

PRODUCTS = ("MatMul", "Einsum")
_OPSET_WITH_ONE_AXIS = 13


class Product(NamedTuple):
    """As an Einsum, with a letter for each axis."""

    node: ir.Node
    operands: tuple[str, str]
    result: str


class Mask(NamedTuple):
    value: ir.Value
    scores: ir.Value
    """What it is applied to."""
    fill: ir.Value | None = None
    """For a condition."""
    fill_where: bool = False


@dataclass
class Scores:
    first: Product
    second: Product
    values: list[ir.Value]
    """From the first product's result to the second's operand."""
    masks: list[Mask] = field(default_factory=list)
    scale: float = 1.0
    nan_to_zero: bool = False
    is_transposed: bool = False
    """Whether the last two axes change places after the Softmax."""


def _product(view: View, node: ir.Node) -> Product:
    ranks = [len(view.strict.shape(value) or ()) for value in node.inputs if value is not None]
    if len(ranks) != 2 or ranks[0] != ranks[1] or not 2 <= ranks[0] <= 8:
        raise RefusalError("the operands of a product are not known to have one rank, from 2 to 8")
    if node.op_type == "MatMul":
        batch = "abcdef"[: ranks[0] - 2]
        return Product(node, (f"{batch}mk", f"{batch}kn"), f"{batch}mn")
    left, _, result = attribute(node, "equation", "").replace(" ", "").partition("->")
    a, _, b = left.partition(",")
    is_plain = all(term.isalpha() and len({*term}) == len(term) == ranks[0] for term in (a, b, result))
    if not is_plain or len({*a, *b, *result}) != ranks[0] + 1 or len({*a} & {*b} & {*result}) != ranks[0] - 2:
        raise RefusalError("an Einsum is not a plain batch of matrix products")
    return Product(node, (a, b), result)


def _is_neutral(view: View, node: ir.Node) -> bool:
    """Whether it leaves each row of scores as it is, but perhaps for its type."""
    op = view.op(node)
    if op == "Dropout":
        return len(node.inputs) < 3 and not any(map(is_used, node.outputs[1:]))
    before, after = view.strict.shape(operand(node)) if op in RESHAPES else None, view.strict.shape(node.outputs[0])
    return op in CASTS or (before is not None and after is not None and before[-2:] == after[-2:])


def _restores(view: View, node: ir.Node, scores: Scores) -> bool:
    """Whether a Reshape gives the first product's rows again. Then no mask on the way has widened them."""
    first, own = view.strict.shape(scores.values[0]), view.strict.shape(node.outputs[0])
    if view.op(node) not in RESHAPES or first is None or own is None:
        return False
    return own[-2:] == first[-2:] and product(own) == product(first)


def _ways_back(view: View, value: ir.Value, budget: list[int]) -> list[tuple[ir.Node, int]] | None:
    """The nodes from a product to `value`, each with the input by which the scores enter it."""
    node = value.producer()
    op = view.op(node)
    budget[0] -= 1
    if node is None or budget[0] < 0:
        return None
    if op in PRODUCTS:
        return None if any(each is None or view.is_constant(each) for each in node.inputs) else [(node, 0)]
    entries = {"Add": (0, 1), "Mul": (0, 1), "Div": (0,), "Where": (1, 2)}.get(op, ())
    for index in (0,) if op in (*CASTS, *RESHAPES) else entries:
        if (way := _ways_back(view, operand(node, index), budget)) is not None:
            return [*way, (node, index)]
    return None


def _adds_nothing(view: View, mask: ir.Value, scores: ir.Value) -> bool:
    """A constant of zeros that does not widen the scores. Exporters write one as a Where of constants."""
    shape, wanted = view.strict.shape(mask), view.strict.shape(scores) or ()
    if (
        shape is None
        or len(shape) > len(wanted)
        or any(a not in (1, b) for a, b in zip(shape[::-1], wanted[::-1], strict=False))
    ):
        return False
    if (where := view.made_by(mask, "Where")) is not None and (condition := fill(view, operand(where))) is not None:
        mask = operand(where, 1 if condition else 2)
    return fill(view, mask) == 0


def _take(view: View, scores: Scores, node: ir.Node, index: int) -> None:
    """One node before the Softmax."""
    value = operand(node, index)
    if node.op_type in (*CASTS, *RESHAPES):
        keeps_rows = _is_neutral(view, node) or _restores(view, node, scores)
        if not keeps_rows or not covers(view.dtype(node.outputs[0]), view.dtype(value)):
            raise RefusalError("its scores are rounded, or their rows reshaped, before the Softmax")
    elif (scaled := scaled_operand(view, node)) is not None and (not scores.masks or scaled[1] == 1):
        scores.scale *= scaled[1]
    elif node.op_type == "Add":
        if not _adds_nothing(view, operand(node, 1 - index), value):
            scores.masks.append(Mask(operand(node, 1 - index), value))
    elif node.op_type == "Where" and all(size == 1 for size in view.strict.shape(operand(node, 3 - index)) or ()):
        if view.strict.shape(operand(node, 3 - index)) is None or len(view.shape(operand(node, 3 - index)) or ()) > 2:
            raise RefusalError("what replaces its masked scores is not known to be one number")
        scores.masks.append(Mask(operand(node), value, operand(node, 3 - index), index == 2))
    else:
        raise RefusalError("its scores are scaled or replaced by a tensor, or scaled after a mask")


def _zeroes_nan(view: View, value: ir.Value) -> list[ir.Value] | None:
    """Where(IsNaN(value), 0, value), if nothing else reads it. Gives the results of the two."""
    readers = {view.op(node): node for node in view.readers(value)} if use_count(value) <= MAX_STEPS else {}
    if readers.keys() != {"IsNaN", "Where"} or len(view.readers(value)) != 2 or value.is_graph_output():
        return None
    flags, where = readers["IsNaN"].outputs[0], readers["Where"]
    if view.sole_reader(flags) is not where or where.inputs[0] is not flags or where.inputs[2] is not value:
        return None
    is_zero = scalar(view, operand(where, 1)) == 0 and len(view.shape(operand(where, 1)) or ()) <= 2
    return [flags, where.outputs[0]] if is_zero and where.graph is value.graph else None


def _swaps_last_axes(view: View, node: ir.Node) -> bool:
    order = permutation(view, node) if view.op(node) == "Transpose" else None
    return order is not None and order == (*range(len(order) - 2), len(order) - 1, len(order) - 2)


def read_scores(view: View, softmax: ir.Node) -> Scores | None:
    """None if no product of two computed tensors leads to it. Raises RefusalError for an attention that must stay."""
    way = _ways_back(view, operand(softmax), [2 * MAX_STEPS])
    if way is None:
        return None
    values = [node.outputs[0] for node, _ in way]
    if any(view.sole_reader(value) is None for value in values):
        raise RefusalError("something else reads its scores")
    rank = len(view.strict.shape(operand(softmax)) or ())
    if attribute(softmax, "axis", -1 if view.opset >= _OPSET_WITH_ONE_AXIS else 1) not in (-1, rank - 1):
        raise RefusalError("its Softmax is not along the last axis")

    values.append(softmax.outputs[0])
    nan_to_zero = is_transposed = False
    for _ in range(MAX_STEPS):
        if (zeroed := _zeroes_nan(view, values[-1])) is not None:
            values += zeroed
            nan_to_zero = True
        node = view.sole_reader(values[-1])
        if node is None:
            raise RefusalError("something else reads its scores")
        if view.op(node) in PRODUCTS:
            break
        swaps = not is_transposed and _swaps_last_axes(view, node)
        if not swaps and (is_transposed or not _is_neutral(view, node) or operand(node) is not values[-1]):
            raise RefusalError("its Softmax is not followed by a product")
        is_transposed |= swaps
        values.append(node.outputs[0])
    else:
        raise RefusalError("its Softmax is not followed by a product")

    scores = Scores(_product(view, way[0][0]), _product(view, node), values, [], 1.0, nan_to_zero, is_transposed)
    for step, index in way[1:]:
        _take(view, scores, step, index)
    return scores
