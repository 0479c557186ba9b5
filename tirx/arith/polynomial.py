"""Integer polynomials over numbered unknowns, called atoms."""

from __future__ import annotations

import math
from collections.abc import Mapping

Monomial = tuple[int, ...]  # sorted atoms; empty for the constant term
Interval = tuple[int, int]  # both ends included


class Poly:
    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms  # no coefficient is 0

    @staticmethod
    def of(value: int) -> Poly:
        return Poly({(): value} if value else {})

    @property
    def constant_term(self) -> int:
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        """The value, if there are no atoms."""
        return None if any(self.terms) else self.constant_term

    @property
    def stride(self) -> int:
        """The polynomial is its constant term plus a multiple of this."""
        return math.gcd(*[factor for monomial, factor in self.terms.items() if monomial])

    @property
    def size(self) -> int:
        return sum(map(len, self.terms))

    def plus(self, other: Poly, times: int) -> Poly:
        terms = self.terms.copy()
        for monomial, factor in other.terms.items():
            if total := terms.get(monomial, 0) + factor * times:
                terms[monomial] = total
            else:
                terms.pop(monomial, None)
        return Poly(terms)

    def _shifted(self, by: int) -> Poly:
        terms = self.terms.copy()
        if total := terms.get((), 0) + by:
            terms[()] = total
        else:
            terms.pop((), None)
        return Poly(terms)

    def __add__(self, other: Poly | int) -> Poly:
        return self.plus(other, 1) if isinstance(other, Poly) else self._shifted(other)

    def __sub__(self, other: Poly | int) -> Poly:
        return self.plus(other, -1) if isinstance(other, Poly) else self._shifted(-other)

    def __mul__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            if other == 1:
                return self
            return Poly({m: factor * other for m, factor in self.terms.items()} if other else {})
        if not any(other.terms):
            return self * other.constant_term
        total = Poly({})
        for right, times in other.terms.items():
            total = total.plus(
                Poly({tuple(sorted(m + right)): f for m, f in self.terms.items()}), times
            )
        return total

    def __neg__(self) -> Poly:
        return Poly({monomial: -factor for monomial, factor in self.terms.items()})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def interval(self, ranges: Mapping[int, Interval]) -> Interval:
        """Bounds on the value, given bounds on each atom."""
        low = high = 0
        for monomial, factor in self.terms.items():
            if not monomial:
                lo = hi = factor
            elif len(monomial) == 1:  # by far the most common
                a, b = ranges[monomial[0]]
                lo, hi = (factor * a, factor * b) if factor > 0 else (factor * b, factor * a)
            else:
                lo = hi = factor
                for atom in monomial:
                    a, b = ranges[atom]
                    corners = lo * a, lo * b, hi * a, hi * b
                    lo, hi = min(corners), max(corners)
            low += lo
            high += hi
        return low, high
