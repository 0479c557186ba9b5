"""What is known about the integers at one point of a program.

An expression's value is a polynomial over atoms. An atom stands for what is not polynomial: a
variable, a load, a quotient, a sum that may have wrapped. Each has a range, and may appear in
inequalities that come from loops, guards and its own definition.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import add, mul, sub
from typing import Any

from tirx import ir
from tirx.arith.polynomial import Interval, Monomial, Poly
from tirx.ir import DType, Effect, Expr

_LARGEST_POLY = 16  # atoms; a larger value gets an atom of its own
_FACTS_TRIED = 6  # the latest inequalities about each monomial
_ANYTHING = -(2**64), 2**64
_NOTHING = Poly.of(0)  # stands for what is not an integer
_RING: dict[type, Callable[[Poly, Poly], Poly]] = {ir.Add: add, ir.Sub: sub, ir.Mul: mul}
OPPOSITE: dict[type, type[ir.Compare]] = {
    ir.LT: ir.GE,
    ir.LE: ir.GT,
    ir.GT: ir.LE,
    ir.GE: ir.LT,
    ir.EQ: ir.NE,
    ir.NE: ir.EQ,
}


def is_integer(expr: Expr) -> bool:
    """Whether `expr` is one integer or boolean, which is all that `Facts` describes."""
    ty = expr.ty
    return isinstance(ty, DType) and ty.lanes == 1 and (ty.is_int or ty.is_bool)


def _low_bit(value: Poly) -> int:
    """A power of two that divides `value`."""
    divisor = math.gcd(value.stride, value.constant_term) or 1 << 64
    return divisor & -divisor


class _Scope:
    """It opens only once what came before it has been learnt, which has to outlast it."""

    def __init__(self, facts: Facts) -> None:
        self._facts, self._launch = facts, facts.launch
        self._position, self._mark = len(facts._pending), -1

    def _open(self) -> None:
        self._mark = len(self._facts._undo)

    def __enter__(self) -> None:
        self._facts.later(self._open)

    def __exit__(self, *_: object) -> None:
        facts = self._facts
        if self._mark < 0:  # nothing was asked inside
            del facts._pending[self._position :]
            return
        facts._pending.clear()
        while len(facts._undo) > self._mark:
            table, key, before = facts._undo.pop()
            table[key] = before
        facts.launch = self._launch
        facts._values.clear()


class Facts:
    def __init__(self, *, overflows: bool = True) -> None:
        """Without `overflows`, int32 and int64 arithmetic is taken to be that of mathematics."""
        self.overflows = overflows
        self.launch: ir.LaunchConfig | None = None
        self._atoms: dict[object, int] = {}
        self._ranges: dict[int, Interval] = {}
        self._inequalities: dict[Monomial, tuple[Poly, ...]] = {}  # each is >= 0
        self._bound: dict[ir.Var, Poly] = {}
        self._undo: list[tuple[dict[Any, Any], Any, Any]] = []
        # Emptied whenever something is learnt: a shared load may have another value by then.
        self._values: dict[ir.Node, Poly] = {}
        self._pending: list[tuple[Callable[..., None], tuple[Any, ...]]] = []

    def scope(self) -> _Scope:
        """Forget, on leaving, what was learnt inside."""
        return _Scope(self)

    def later(self, learn: Callable[..., None], *args: Any) -> None:
        """Call `learn(*args)` before the next question. Most passes ask few, so it may never be."""
        self._pending.append((learn, args))

    def _catch_up(self) -> None:
        pending, self._pending = self._pending, []
        for learn, args in pending:
            learn(*args)

    def enter_kernel(self, launch: ir.LaunchConfig) -> None:
        self._catch_up()
        self.launch = launch

    def bind(self, var: ir.Var, value: Expr) -> None:
        if is_integer(var):
            self._bound[var] = self.value(value)
        self._values.clear()

    def assume(self, condition: Expr, holds: bool = True) -> None:
        pending = [] if condition.effects & Effect.VISIBLE else [(condition, holds)]
        while pending:
            test, holds = pending.pop()
            if isinstance(test, ir.Not):
                pending.append((test.a, not holds))
            elif isinstance(test, ir.Call) and test.op is ir.ops.LIKELY:
                pending.append((test.args[0], holds))
            elif isinstance(test, ir.And | ir.BitwiseAnd if holds else ir.Or | ir.BitwiseOr):
                pending += [(part, holds) for part in reversed(ir.children(test))]
            elif isinstance(test, ir.Compare) and is_integer(test.a):
                kind = type(test) if holds else OPPOSITE[type(test)]
                for poly in self._sides(kind, self.value(test.a) - self.value(test.b)):
                    self._learn(poly)
        self._values.clear()

    def assume_between(self, expr: Expr, low: int, high: int) -> None:
        if not (isinstance(expr, ir.IntImm) or expr.effects & Effect.VISIBLE):
            value = self.value(expr)
            self._learn(value - low)
            self._learn(-value + high)
        self._values.clear()

    def enter_loop(self, loop: ir.For) -> None:
        if (loop.begin.effects | loop.end.effects | loop.step.effects) & Effect.VISIBLE:
            return
        begin, end, step = self.value(loop.begin), self.value(loop.end), self.value(loop.step)
        # A step of 0 never enters the body.
        sign = 1 if self._lowest(step) >= 0 else -1 if self._lowest(-step) >= 0 else 0
        ty = loop.var.dtype
        stride = math.gcd(begin.stride, step.stride, step.constant_term) or 1
        var = self._multiple(object(), stride, begin.constant_term, ty.lowest, ty.highest)
        self._bound[loop.var] = var
        if sign:
            self._learn((var - begin) * sign)
            self._learn((end - var) * sign - 1)
        self._values.clear()

    def value(self, expr: Expr) -> Poly:
        """The exact value of an integer expression, after any wrapping."""
        if self._pending:
            self._catch_up()
        if (known := self._values.get(expr)) is None:
            if expr.under:
                return ir.fold(expr, self._describe, self._values)
            known = self._values[expr] = self._describe(expr, [])
        return known

    def bounds(self, value: Expr | Poly, depth: int = 2) -> Interval:
        """The range of a value, found by chaining up to `depth` inequalities."""
        if self._pending:
            self._catch_up()
        poly = value if isinstance(value, Poly) else self.value(value)
        if depth == 0 or self._inequalities.keys().isdisjoint(poly.terms):
            return poly.interval(self._ranges)
        return self._lowest(poly, depth), -self._lowest(-poly, depth)

    def non_negative(self, value: Expr | Poly) -> bool:
        if self._pending:
            self._catch_up()
        return self._lowest(value if isinstance(value, Poly) else self.value(value), 3, 0) >= 0

    def divisor(self, expr: Expr) -> int:
        """A number that divides `expr`; 0 if `expr` is 0."""
        value = self.value(expr)
        return math.gcd(value.stride, value.constant_term)

    def decide(self, test: ir.Compare) -> bool | None:
        """Whether a comparison of integers always holds, never holds, or neither is known."""
        gap = self.value(test.a) - self.value(test.b)
        if isinstance(test, ir.EQ | ir.NE):
            if self.non_negative(gap - 1) or self.non_negative(-gap - 1):
                return isinstance(test, ir.NE)
            return isinstance(test, ir.EQ) if self.bounds(gap, 0) == (0, 0) else None
        (holds,) = self._sides(type(test), gap)
        return (
            True if self.non_negative(holds) else False if self.non_negative(-holds - 1) else None
        )

    def _sides(self, kind: type[ir.Compare], gap: Poly) -> list[Poly]:
        """Polynomials that are non-negative when `gap` compares with 0 as `kind` says."""
        if kind is ir.NE:
            return [side - 1 for side in (gap, -gap) if self.non_negative(side)]
        if kind is ir.EQ:
            return [gap, -gap]
        side = gap if kind in (ir.GT, ir.GE) else -gap
        return [side - 1 if kind in (ir.LT, ir.GT) else side]

    def _lowest(self, poly: Poly, depth: int = 2, enough: float = math.inf) -> int:
        """A lower bound. Each step cancels one monomial against an inequality."""
        best = poly.interval(self._ranges)[0]
        if not depth or best >= enough:
            return best
        for monomial, ours in poly.terms.items():
            for fact in self._inequalities.get(monomial, ())[-_FACTS_TRIED:]:
                theirs = fact.terms[monomial]
                if best >= enough:
                    return best
                if (ours > 0) == (theirs > 0):
                    scale = abs(theirs)
                    rest = (poly * scale).plus(fact, -abs(ours))
                    # Going on from a longer polynomial costs much and seldom helps.
                    further = depth - 1 if rest.size <= poly.size + 1 else 0
                    best = max(best, -(-self._lowest(rest, further, enough * scale) // scale))
        return best

    def _set(self, table: dict[Any, Any], key: Any, value: Any, default: Any) -> None:
        self._undo.append((table, key, table.get(key, default)))
        table[key] = value

    def _narrow(self, atom: int, low: int, high: int) -> None:
        before = self._ranges[atom]
        after = max(low, before[0]), min(high, before[1])
        if after != before and after[0] <= after[1]:  # an empty range means dead code
            self._set(self._ranges, atom, after, None)

    def _record(self, monomial: Monomial, fact: Poly) -> None:
        known = self._inequalities.get(monomial, ())
        if fact not in known:
            self._set(self._inequalities, monomial, (*known, fact), ())

    def _learn(self, fact: Poly) -> None:
        """Take `fact >= 0` as given."""
        if (stride := fact.stride) > 1:  # among integers, 4 * x >= 1 says that x >= 1
            fact = Poly({m: f // stride for m, f in fact.terms.items() if f // stride})
        monomials = [monomial for monomial in fact.terms if monomial]
        for monomial in monomials:
            factor = fact.terms[monomial]
            if len(monomial) == 1:
                others = fact.plus(Poly({monomial: factor}), -1)
                room = others.interval(self._ranges)[1] // abs(factor)
                low, high = self._ranges[monomial[0]]
                self._narrow(monomial[0], *((-room, high) if factor > 0 else (low, room)))
            if len(monomials) > 1 or len(monomial) > 1:
                self._record(monomial, fact)

    def _define(self, atom: Poly, *facts: Poly) -> Poly:
        """Inequalities that hold because `atom` was computed, so only where it appears."""
        for monomial in filter(None, atom.terms):
            for fact in facts:
                if monomial in fact.terms:
                    self._record(monomial, fact)
        return atom

    def _atom(self, key: object, low: int, high: int) -> Poly:
        if low >= high:
            return Poly.of(low)
        atom = self._atoms.setdefault(key, len(self._atoms))
        if self._ranges.setdefault(atom, _ANYTHING) != (low, high):
            self._narrow(atom, low, high)
        return Poly({(atom,): 1})

    def _multiple(self, key: object, stride: int, phase: int, low: int, high: int) -> Poly:
        """An unknown in `[low, high]` that equals `phase` modulo `stride`."""
        phase %= stride
        return (
            self._atom(key, -((phase - low) // stride), (high - phase) // stride) * stride + phase
        )

    def _reduced(self, poly: Poly, low: int, high: int) -> Poly:
        """`poly` brought into `[low, high]` by adding a multiple of that range's length."""
        lo, hi = poly.interval(self._ranges)
        if lo < low or hi > high:
            lo, hi = self.bounds(poly, 1)
        elif poly.size <= _LARGEST_POLY:
            return poly
        length = high - low + 1
        if (laps := (lo - low) // length) != (hi - low) // length:
            stride = math.gcd(poly.stride, length)
            return self._multiple((poly, low, high), stride, poly.constant_term, low, high)
        if poly.size > _LARGEST_POLY:
            poly = self._multiple(poly, poly.stride, poly.constant_term, lo, hi)
        return poly - laps * length if laps else poly

    def _describe(self, expr: Expr, parts: list[Poly]) -> Poly:
        ty = expr.ty
        if not (isinstance(ty, DType) and ty.lanes == 1 and (ty.is_int or ty.is_bool)):
            return _NOTHING
        if isinstance(expr, ir.IntImm):
            return Poly.of(expr.value)
        if isinstance(expr, ir.Var):
            return self._bound.get(expr) or self._atom(expr, ty.lowest, ty.highest)
        if isinstance(expr, ir.Call):
            if expr.op.bounds and (span := expr.op.bounds(expr, self.launch)):
                return self._bounded_call(expr, parts, span)
            return self._atom(object(), ty.lowest, ty.highest)
        exact = None if ty.is_bool else self._arithmetic(expr, parts)
        if exact is None:
            return self._atom(object(), ty.lowest, ty.highest)
        if not (self.overflows or ty.is_unsigned or ty.bits < 32) and exact.size <= _LARGEST_POLY:
            return exact
        return self._reduced(exact, ty.lowest, ty.highest)

    def _bounded_call(self, call: ir.Call, parts: list[Poly], span: tuple[Expr | int, ...]) -> Poly:
        start, stop = [self.value(end) if isinstance(end, Expr) else Poly.of(end) for end in span]
        args = [(arg.ty, arg.value if isinstance(arg, ir.StringImm) else "") for arg in call.args]
        key = object() if call.effects & Effect.VISIBLE else (call.op, call.ty, *args, *parts)
        if (low := start.constant) is not None and (end := stop.constant) is not None:
            return self._atom(key, low, end - 1)  # its range says all
        atom = self._atom(key, self._lowest(start), -self._lowest(-stop) - 1)
        return self._define(atom, atom - start, stop - atom - 1)

    def _arithmetic(self, expr: Expr, parts: list[Poly]) -> Poly | None:
        """The result over the unbounded integers, if we can say anything about it."""
        if operator := _RING.get(type(expr)):
            return operator(*parts)
        if isinstance(expr, ir.TensorLoad):
            return None
        match expr, parts:
            case ir.Neg(), [a]:
                return -a
            case ir.Cast(value=source), [a] if is_integer(source):
                return a
            case ir.FloorDiv() | ir.FloorMod(), [a, b] if self.non_negative(b):
                return (self._quotient if isinstance(expr, ir.FloorDiv) else self._remainder)(a, b)
            case ir.Div() | ir.Mod(), [a, b] if self.non_negative(a) and self.non_negative(b):
                return (self._quotient if isinstance(expr, ir.Div) else self._remainder)(a, b)
            case ir.LShift() | ir.RShift(), [a, b]:
                return self._shifted(expr, a, b)
            case ir.BitwiseAnd(), [a, b]:
                tops = [high for low, high in map(self.bounds, parts) if low >= 0]
                return (
                    self._multiple(("&", a, b), max(map(_low_bit, parts)), 0, 0, min(tops))
                    if tops
                    else None
                )
            case ir.BitwiseOr() | ir.BitwiseXor(), [a, b] if all(map(self.non_negative, parts)):
                top = max(self.bounds(a)[1], self.bounds(b)[1])
                return self._multiple(
                    (type(expr), a, b), min(map(_low_bit, parts)), 0, 0, (1 << top.bit_length()) - 1
                )
            case ir.Min(), [a, b]:
                return self._minimum(a, b)
            case ir.Max(), [a, b]:
                return -self._minimum(-a, -b)
            case ir.Select(), [_, a, b]:
                ends = self.bounds(a) + self.bounds(b)
                return self._atom(object(), min(ends), max(ends))
        return None

    def _minimum(self, a: Poly, b: Poly) -> Poly:
        atom = self._atom(("min", a, b), *map(min, self.bounds(a), self.bounds(b)))
        return self._define(atom, a - atom, b - atom)

    def _quotient(self, a: Poly, b: Poly) -> Poly:
        """`a // b` where `b >= 0`."""
        low, high = self.bounds(a)
        if not (divisor := b.constant):
            return self._atom(("//", a, b), min(low, 0), max(high, 0))
        if a.stride % divisor == 0:
            return Poly({m: f // divisor for m, f in a.terms.items() if f // divisor})
        atom = self._atom(("//", a, b), low // divisor, high // divisor)
        rest = a - atom * divisor
        return self._define(atom, rest, -rest + divisor - 1)

    def _remainder(self, a: Poly, b: Poly) -> Poly:
        """`a % b` where `b >= 0`."""
        if divisor := b.constant:
            return self._reduced(a, 0, divisor - 1)
        atom = self._atom(("%", a, b), 0, self.bounds(b)[1] - 1)
        return self._define(atom, b - atom - 1)

    def _shifted(self, shift: Expr, a: Poly, count: Poly) -> Poly | None:
        fewest, most = self.bounds(count)
        if fewest < 0 or most >= shift.dtype.bits:
            return None
        power = self._atom(("2**", count), 1 << fewest, 1 << most)
        return a * power if isinstance(shift, ir.LShift) else self._quotient(a, power)
