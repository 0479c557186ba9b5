"""The box of elements that a nest of loops touches, in terms of the variables around it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tirx import ir
from tirx.arith import Numbering
from tirx.ir import Effect, Expr
from tirx.ir.operators import binary

Ranges = Mapping[ir.Var, tuple[Expr, Expr]]  # the half-open range of each loop that varies


@dataclass(frozen=True, eq=False)
class Sum:
    """`factor * term + ... + constant`, with the terms keyed by value number."""

    terms: Mapping[int, tuple[int, Expr]] = field(default_factory=dict)
    constant: int = 0

    def __add__(self, other: Sum | int) -> Sum:
        if isinstance(other, int):
            return Sum(self.terms, self.constant + other)
        terms = dict(self.terms)
        for key, (factor, term) in other.terms.items():
            terms[key] = factor + terms.get(key, (0,))[0], term
        return Sum(
            {k: each for k, each in terms.items() if each[0]}, self.constant + other.constant
        )

    def __sub__(self, other: Sum | int) -> Sum:
        return self + other * -1

    def __mul__(self, by: int) -> Sum:
        terms = {key: (factor * by, term) for key, (factor, term) in self.terms.items() if by}
        return Sum(terms, self.constant * by)

    @property
    def value(self) -> int | None:
        return None if self.terms else self.constant

    @property
    def is_non_negative(self) -> bool:
        return not self.terms and self.constant >= 0

    def expr(self) -> Expr:
        total: Expr | None = None
        for factor, term in sorted(self.terms.values(), key=lambda each: each[0] < 0):
            if total is None:
                total = term if factor == 1 else term * factor
            else:
                piece = term if abs(factor) == 1 else term * abs(factor)
                total = total + piece if factor > 0 else total - piece
        if total is None or not self.constant:
            return ir.as_expr(self.constant) if total is None else total
        return total + self.constant if self.constant > 0 else total - -self.constant


Span = tuple[Sum, Sum]  # the lowest and the highest value


class Boxes:
    """Interval arithmetic with symbolic ends. It takes it that no index overflows."""

    def __init__(self) -> None:
        self._number = Numbering()

    def sum(self, expr: Expr | int) -> Sum:
        match expr:
            case int() | ir.IntImm():
                return Sum({}, int(expr))
            case ir.Add():
                return self.sum(expr.a) + self.sum(expr.b)
            case ir.Sub():
                return self.sum(expr.a) - self.sum(expr.b)
            case ir.Mul(a=a, b=ir.IntImm(value=by)) | ir.Mul(a=ir.IntImm(value=by), b=a):
                return self.sum(a) * by
            case ir.Cast(value=inner) if _widens(expr):
                return self.sum(inner)
        return Sum({self._number(expr): (1, expr)})

    def span(self, expr: Expr, ranges: Ranges) -> Span | None:
        """Bounds that mention no variable of `ranges`, or None if there are none to be had."""
        if expr.effects & (Effect.READ | Effect.VISIBLE) or expr.dtype.lanes > 1:
            return None
        low = high = Sum({}, (total := self.sum(expr)).constant)
        for factor, term in total.terms.values():
            if (found := self._term(term, ranges)) is None:
                return None
            low, high = low + found[factor < 0] * factor, high + found[factor > 0] * factor
        return low, high

    def _term(self, term: Expr, ranges: Ranges) -> Span | None:
        if not any(var in ranges for var in ir.free_vars(term)):
            return self.sum(term), self.sum(term)
        match term:
            case ir.Var():
                begin, end = (self.span(bound, ranges) for bound in ranges[term])
                return begin and end and (begin[0], end[1] - 1)
            case ir.FloorDiv(b=ir.IntImm(value=by)) | ir.FloorMod(b=ir.IntImm(value=by)) if by > 0:
                dividend = self.span(term.a, ranges)
                if isinstance(term, ir.FloorDiv):
                    return dividend and self._quotient(*dividend, by)
                if dividend and _carries(*dividend, by) == 0:
                    first = self._divided(dividend[0], by)[1]
                    return first, first + (dividend[1] - dividend[0])
                return Sum(), Sum({}, by - 1)
            case ir.FloorDiv() | ir.FloorMod():  # it is one value if its loops have one turn each
                a, b = (self.span(part, ranges) for part in (term.a, term.b))
                if a and b and (a[1] - a[0]).value == 0 == (b[1] - b[0]).value:
                    value = self.sum(binary(type(term), a[0].expr(), b[0].expr()))
                    return value, value
        return None

    def _divided(self, total: Sum, by: int) -> tuple[Sum, Sum]:
        """The quotient and the remainder."""
        whole = {k: (f // by, term) for k, (f, term) in total.terms.items() if not f % by}
        rest = Sum({k: each for k, each in total.terms.items() if k not in whole}, total.constant)
        if not rest.terms:
            return Sum(whole, total.constant // by), Sum({}, total.constant % by)
        return Sum(whole) + self.sum(rest.expr() // by), self.sum(rest.expr() % by)

    def _quotient(self, low: Sum, high: Sum, by: int) -> Span:
        first, carries = self._divided(low, by)[0], _carries(low, high, by)
        return first, self._divided(high, by)[0] if carries is None else first + carries

    def box(
        self, accesses: Iterable[tuple[Sequence[Expr], Ranges]], around: Ranges
    ) -> list[Span | None]:
        """For each axis, a span that holds every one of these accesses.

        Where they move differently with the loops `around` them, it spans those loops too.
        """
        along = ([(index, ranges) for index in indices] for indices, ranges in accesses)
        return [self._covering(each, around) for each in zip(*along, strict=True)]

    def _covering(self, indices: Sequence[tuple[Expr, Ranges]], around: Ranges) -> Span | None:
        if hull := _hull([self.span(index, ranges) for index, ranges in indices]):
            return hull
        uses = [set(ir.free_vars(index)) for index, _ in indices]
        uneven = {var: at for var, at in around.items() if len({var in each for each in uses}) > 1}
        return _hull([self.span(index, {**uneven, **ranges}) for index, ranges in indices])

    def shifted(self, index: Expr, corner: Sum) -> Expr:
        return index if corner.value == 0 else (self.sum(index) - corner).expr()


def _widens(cast: ir.Cast) -> bool:
    source = cast.value.dtype
    return source.is_int and cast.ty.lowest <= source.lowest and source.highest <= cast.ty.highest


def _carries(low: Sum, high: Sum, by: int) -> int | None:
    """At most how many multiples of `by` lie in `(low, high]`."""
    if (width := (high - low).value) is None:
        return None
    step = math.gcd(by, *(factor for factor, _ in low.terms.values()))
    return (by - step + low.constant % step + width) // by


def _hull(spans: Sequence[Span | None]) -> Span | None:
    if (hull := spans[0]) is None:
        return None
    for span in spans[1:]:
        if span is None or (span[0] - hull[0]).terms or (span[1] - hull[1]).terms:
            return None
        hull = (
            min(hull[0], span[0], key=lambda end: end.constant),
            max(hull[1], span[1], key=lambda end: end.constant),
        )
    return hull
