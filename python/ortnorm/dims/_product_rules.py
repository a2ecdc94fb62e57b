"""Rules of our matrix products and of our Attention."""

from __future__ import annotations

from collections.abc import Callable

from ortnorm._graph import MAX_RANK
from ortnorm._ops import DOMAIN, OPS
from ortnorm.dims._facts import Call, Fact, NotKnownError, rule
from ortnorm.dims._sizes import Shape, Size, product


def _present(call: Call, *names: str) -> list[int]:
    """The indices of those of the named inputs that the node has."""
    slots = OPS[call.op.rpartition(".")[2]].inputs
    return [slots.index(name) for name in names if name in slots and call.has(slots.index(name))]


def _widened(call: Call, shape: Shape, *names: str) -> Shape:
    """`shape`, broadcast with inputs whose rank is no higher."""
    indices = _present(call, *names)
    others = [call.unknown(len(shape)) if call.fact(i).shape is None else call.shape(i) for i in indices]
    if any(len(other) > len(shape) for other in others):
        raise NotKnownError
    return call.broadcast((shape, *others))


@rule(f"{DOMAIN}.MatMul {DOMAIN}.LayerNormMatMul {DOMAIN}.RMSNormMatMul")
def _own_matmul(call: Call) -> list[Fact]:
    def total() -> Shape:
        shape = call.broadcast(map(call.shape, _present(call, "X", "skip", "skip_bias")))
        if len(shape) < 3 and (call.attr("x_channels_first", 0) or call.attr("y_channels_first", 0)):
            raise NotKnownError
        return (shape[0], *shape[2:], shape[1]) if call.attr("x_channels_first", 0) else shape

    def projected(weights: str) -> Shape:
        if not (indices := _present(call, weights)):
            raise NotKnownError
        sizes = call.unknown(2) if call.fact(indices[0]).shape is None else call.shape(indices[0])
        depth, columns = sizes[::-1] if call.attr("transposed", 0) else sizes
        *rows, inner = total()
        call.require_equal(inner, depth)
        return (*rows, columns)

    def result() -> Shape:
        *rows, columns = projected("W")
        if call.attr("gate", "none") in ("first_half", "second_half"):
            columns = call.symbols.floor_divide(columns, 2)
        elif call.attr("gate", "none") not in ("none", "sibling"):
            raise NotKnownError
        shape = (rows[0], columns, *rows[1:]) if call.attr("y_channels_first", 0) else (*rows, columns)
        return _widened(call, shape, "residual")

    def fact(shape: Callable[[], Shape]) -> Fact:
        try:
            return Fact(shape(), dtype=call.fact(0).dtype)
        except NotKnownError:
            return Fact(dtype=call.fact(0).dtype)

    return [*map(fact, (result, lambda: projected("W2"), lambda: projected("W3"), total, total))]


def _operand(call: Call, index: int, name: str) -> Shape:
    """q, k or v: its input after the slice, the choice of axes and the repeats."""
    axes = call.attr(f"{name}_axes")
    known = call.fact(index).shape is not None or not axes
    sizes: dict[int, Size] = dict(enumerate(call.shape(index) if known else call.unknown(min(max(axes), MAX_RANK) + 1)))
    if cut := call.attr(f"{name}_slice"):
        axis, start, end = cut
        sizes[axis] = end - start
    shape = [sizes[axis] for axis in axes or sizes]
    if (repeats := call.attr(f"{name}_repeats", 1)) != 1:
        shape[-3] = product((shape[-3], repeats))
    return tuple(shape)


@rule(f"{DOMAIN}.Attention")
def _own_attention(call: Call) -> Fact:
    q, k, v = (_operand(call, index, name) for index, name in enumerate("qkv"))
    if not 2 <= len(q) == len(k) == len(v):
        raise NotKnownError
    call.require_equal(q[-1], k[-1])
    call.require_equal(k[-2], v[-2])
    scores = _widened(call, (*call.broadcast((q[:-2], k[:-2])), q[-2], k[-2]), "bias", "condition", "mask")
    y = (*call.broadcast((scores[:-2], v[:-2])), scores[-2], v[-1])
    order = call.attr("y_axes") or range(len(y))
    if sorted(order) != list(range(len(y))):
        raise NotKnownError
    return Fact(tuple(y[axis] for axis in order))
