"""A sum of integer terms with constant factors, and the shortest way to write it."""

from __future__ import annotations

from dataclasses import dataclass, field

from tirx import ir
from tirx.arith.facts import Facts
from tirx.arith.polynomial import Poly
from tirx.ir import DType, Expr, IntImm


@dataclass
class Sum:
    """`constant + factor * term + ...`, with the terms keyed by value number."""

    ty: DType
    terms: dict[int, tuple[int, Expr]] = field(default_factory=dict)
    constant: int = 0
    operators: int = 0  # how many it was written with

    def add(self, other: Sum, times: int) -> None:
        self.constant += other.constant * times
        for key, (factor, term) in other.terms.items():
            self.terms[key] = self.terms.get(key, (0,))[0] + factor * times, term

    def split(self, by: int) -> tuple[Sum, Sum]:
        """`whole` and `rest`, of which this is `by * whole + rest`. The constant is in `rest`."""
        whole, rest = Sum(self.ty), Sum(self.ty, constant=self.constant)
        for key, (factor, term) in self.terms.items():
            if factor % by:
                rest.terms[key] = factor, term
            else:
                whole.terms[key] = factor // by, term
        return whole, rest

    def value(self, facts: Facts) -> Poly:
        """Over the unbounded integers."""
        value = Poly.of(self.constant)
        for factor, term in self.terms.values():
            value = value.plus(facts.value(term), factor)
        return value

    def signed(self, factor: int) -> int:
        half = 1 << self.ty.bits - 1
        return (factor + half) % (2 * half) - half

    def _parts(self) -> list[tuple[int, Expr | None]]:
        """Factors and terms, with one that is added in the lead. The constant has no term."""
        given = *self.terms.values(), (self.constant, None)
        parts = [(factor, term) for each, term in given if (factor := self.signed(each))]
        if parts and parts[0][0] < 0:
            lead = next((at for at, (factor, _) in enumerate(parts) if factor > 0), 0)
            parts.insert(0, parts.pop(lead))
        return parts

    def cost(self) -> int:
        """The number of operators that `build` would take."""
        operators = 0
        for at, (factor, term) in enumerate(self._parts()):
            operators += (at > 0) + (term is not None and (abs(factor) if at else factor) != 1)
        return operators

    def build(self) -> Expr:
        total = None
        for factor, term in self._parts():
            subtracts = factor < 0 and total is not None
            times = -factor if subtracts else factor
            if term is None:
                term = IntImm(self.ty, self.ty.wrap(times))
            elif times != 1:
                term = ir.Mul(term, IntImm(self.ty, self.ty.wrap(times)))
            total = term if total is None else (ir.Sub if subtracts else ir.Add)(total, term)
        return IntImm(self.ty, 0) if total is None else total
