"""Symbolic sizes: a rational coefficient times a product of symbols.

Whatever is not a product (a sum, a floor, a broadcast) becomes a symbol of its own, the same one each time the same
expression is met. So `==` on two sizes is a proof that they are equal, and `!=` proves nothing.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from fractions import Fraction
from typing import NamedTuple

Rational = int | Fraction

# Past these an expression is replaced by a new symbol, which keeps every operation constant in time.
_MAX_TERMS = 16
_MAX_COEFFICIENT = 2**63


class Product(NamedTuple):
    coefficient: Rational
    symbols: tuple[int, ...]
    """Sorted, with repeats for powers."""


Size = int | Product
Shape = tuple[Size, ...]
_Terms = dict[tuple[int, ...], Rational]


def _parts(size: Size) -> tuple[Rational, tuple[int, ...]]:
    return (size, ()) if isinstance(size, int) else size


def _make(coefficient: Rational, symbols: tuple[int, ...]) -> Size:
    if coefficient.denominator == 1:
        coefficient = int(coefficient)
        if not symbols or not coefficient:
            return coefficient
    return Product(coefficient, symbols)


def product(sizes: Iterable[Size]) -> Size:
    coefficient: Rational = 1
    symbols: list[int] = []
    for size in sizes:
        if isinstance(size, int):
            coefficient *= size
        else:
            coefficient *= size.coefficient
            symbols += size.symbols
    return _make(coefficient, tuple(sorted(symbols)))


def ratio(a: Size, b: Size) -> Size | None:
    """a / b when b's symbols cancel. The coefficient may be a fraction, as in C/4."""
    if a == b:
        return 1 if a != 0 else None
    (top, symbols), (bottom, divisors) = _parts(a), _parts(b)
    rest = list(symbols)
    for symbol in divisors:
        if symbol not in rest:
            return None
        rest.remove(symbol)
    return _make(Fraction(top) / bottom, tuple(rest)) if bottom else None


def quotient(a: Size, b: Size) -> Size | None:
    """a / b when that is a whole number whatever the symbols stand for."""
    result = ratio(a, b)
    return result if result is not None and _parts(result)[0].denominator == 1 else None


class Symbols:
    """Makes symbols, and remembers what they stand for and which were found equal."""

    def __init__(self) -> None:
        self._count = 0
        self._interned: dict[Hashable, Product] = {}
        self._sums: dict[int, _Terms] = {}
        self._broadcasts: dict[Size, frozenset[Size]] = {}
        self._firsts: dict[Size, Size] = {}
        self._signed: set[int] = set()
        self._bound: dict[int, Size] = {}

    def fresh(self) -> Product:
        """A size equal to no other."""
        self._count += 1
        return Product(1, (self._count,))

    def opaque(self, *key: Hashable, signed: bool = False) -> Size:
        """The result of a function of sizes that is not modelled further. `key` is its name and arguments."""
        if key not in self._interned:
            self._interned[key] = self.fresh()
            if signed:
                self._signed.add(self._count)
        return self.resolve(self._interned[key])

    def is_nonnegative(self, size: Size) -> bool:
        coefficient, symbols = _parts(size)
        return coefficient >= 0 and self._signed.isdisjoint(symbols)

    def dimension(self, size: Size | None) -> Size:
        """Takes `size` as the length of an axis, which is never negative."""
        if isinstance(size, int):
            return size if 0 <= size < _MAX_COEFFICIENT else self.fresh()
        if size is None or size.coefficient < 0 or not self.is_small(size):
            return self.fresh()
        if len(size.symbols) == 1:
            self._signed.discard(size.symbols[0])
        return size

    @staticmethod
    def is_small(size: Size) -> bool:
        coefficient, symbols = _parts(size)
        return (
            len(symbols) <= _MAX_TERMS
            and -_MAX_COEFFICIENT <= coefficient.numerator < _MAX_COEFFICIENT
            and coefficient.denominator < _MAX_COEFFICIENT
        )

    def add(self, *sizes: Size) -> Size:
        terms: _Terms = {}
        for size in sizes:
            for symbols, coefficient in self._terms(size).items():
                terms[symbols] = terms.get(symbols, 0) + coefficient
        return self._sum(terms)

    def subtract(self, a: Size, b: Size) -> Size:
        return self.add(a, product((-1, b)))

    def floor_divide(self, a: Size, b: Size) -> Size:
        """floor(a / b) for a positive b. Whole multiples of b move out, so (H + 1) // 2 equals (H - 1) // 2 + 1."""
        if isinstance(a, int) and isinstance(b, int):
            return a // b
        if (exact := quotient(a, b)) is not None:
            return exact
        terms = self._terms(a)
        if not isinstance(b, int) or any(coefficient.denominator != 1 for coefficient in terms.values()):
            return self.opaque("floor", a, b, signed=not self.is_nonnegative(a))
        whole = self._sum({symbols: coefficient // b for symbols, coefficient in terms.items()})
        rest = self._sum({symbols: coefficient % b for symbols, coefficient in terms.items()})
        if isinstance(rest, int):
            return whole
        return self.add(whole, self.opaque("floor", rest, b, signed=not self.is_nonnegative(rest)))

    def at_most_one(self, size: Size) -> Size:
        """min(size, 1), which broadcasts to `size` whatever that is."""
        result = self.opaque("at most one", size)
        self._firsts[result] = size
        return result

    def broadcast(self, a: Size, b: Size) -> Size:
        """Either of two unknown sizes may be 1, so their broadcast equals neither."""
        if a == b or b == 1:
            return a
        if a == 1 or isinstance(b, int):
            return b
        if isinstance(a, int):
            return a
        for part, whole in ((a, b), (b, a)):
            if part in self._firsts and self.resolve(self._firsts[part]) == whole:
                return whole
        members = frozenset(self.resolve(m) for size in (a, b) for m in self._broadcasts.get(size, (size,)))
        if len(members) > _MAX_TERMS:
            members = frozenset((a, b))
        result = self.opaque("broadcast", members)
        self._broadcasts[result] = members
        return result

    def equate(self, a: Size, b: Size) -> None:
        """Records a = b, where that can be solved for one symbol."""
        a, b = self.resolve(a), self.resolve(b)
        if a == b or a == 0 or b == 0:
            return
        newest = max(set(_parts(a)[1]) ^ set(_parts(b)[1]), default=None)
        if newest is None:
            return
        if newest not in _parts(a)[1]:
            a, b = b, a
        rest = ratio(a, Product(1, (newest,)))
        solution = None if rest is None else quotient(b, rest)
        # A symbol is only ever replaced by older ones, so resolving ends.
        if solution is not None and self.is_nonnegative(solution) and all(s < newest for s in _parts(solution)[1]):
            self._bound[newest] = solution

    def resolve(self, size: Size) -> Size:
        """`size` with all that `equate` has learned."""
        if isinstance(size, int) or self._bound.keys().isdisjoint(size.symbols):
            return size
        pending = [symbol for symbol in size.symbols if symbol in self._bound]
        while pending:
            target = self._bound[pending[-1]]
            stale = [s for s in _parts(target)[1] if s in self._bound and not self._is_final(self._bound[s])]
            if stale:
                pending += stale
                continue
            symbol, solution = pending.pop(), self._substitute(target)
            if self.is_small(solution):
                self._bound[symbol] = solution
            else:
                self._bound[symbol] = self.fresh()
        return self._substitute(size)

    def resolve_all(self, shape: Shape) -> Shape:
        return tuple(map(self.resolve, shape)) if self._bound else shape

    def _is_final(self, size: Size) -> bool:
        return self._bound.keys().isdisjoint(_parts(size)[1])

    def _substitute(self, size: Size) -> Size:
        coefficient, symbols = _parts(size)
        return product((Product(coefficient, ()), *(self._bound.get(s, Product(1, (s,))) for s in symbols)))

    def _terms(self, size: Size) -> _Terms:
        coefficient, symbols = _parts(size)
        if len(symbols) == 1 and symbols[0] in self._sums:
            return {inner: coefficient * factor for inner, factor in self._sums[symbols[0]].items()}
        return {symbols: coefficient}

    def _sum(self, terms: _Terms) -> Size:
        kept = sorted((symbols, coefficient) for symbols, coefficient in terms.items() if coefficient)
        if len(kept) <= 1:
            return _make(kept[0][1], kept[0][0]) if kept else 0
        signed = not all(self.is_nonnegative(Product(coefficient, symbols)) for symbols, coefficient in kept)
        whole = all(coefficient.denominator == 1 for _, coefficient in kept)
        common = math.gcd(*(int(coefficient) for _, coefficient in kept)) if whole else 1
        reduced = tuple((symbols, coefficient // common if whole else coefficient) for symbols, coefficient in kept)
        key = ("sum", reduced)
        result = self.opaque(*key, signed=signed)
        if len(reduced) <= _MAX_TERMS and all(self.is_small(Product(c, s)) for s, c in reduced):
            self._sums[self._interned[key].symbols[0]] = dict(reduced)
        return product((common, result))
