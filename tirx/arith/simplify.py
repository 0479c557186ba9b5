"""The simplifier. It keeps an expression as it was written unless it finds a smaller one.

Floating arithmetic is only ever folded: `x + 0.0` and `x * 0.0` are not `x` and `0.0`.
"""

from __future__ import annotations

from tirx import ir
from tirx.arith.constants import evaluate, fold_constant
from tirx.arith.facts import OPPOSITE, Facts, is_integer
from tirx.arith.numbering import Numbering
from tirx.arith.sums import Sum
from tirx.ir import BOOL, DType, Effect, Expr, IntImm

_LONGEST_SUM = 24  # operators; regrouping at every level of a longer sum would be quadratic
_CONSTANT = ir.IntImm | ir.FloatImm
_FINAL = frozenset({ir.IntImm, ir.FloatImm, ir.StringImm, ir.Tensor})
_SUMS = frozenset({ir.Add, ir.Sub, ir.Mul, ir.Neg})
_WITH_IDENTITIES = ir.Cast | ir.Not | ir.And | ir.Or | ir.Bitwise | ir.Div | ir.FloorDiv


def simplify(expr: Expr, facts: Facts | None = None) -> Expr:
    """An expression with the same value and effects wherever `facts` hold."""
    if isinstance(expr, _CONSTANT):
        return expr
    return ir.rewrite(expr, _Simplifier(facts or Facts()).rule)


class _Simplifier:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.number = Numbering()

    def rule(self, expr: Expr) -> Expr:
        if type(expr) in _FINAL or not isinstance(expr, Expr):
            return expr
        if expr.under and isinstance(expr.under[0], _CONSTANT):
            expr = fold_constant(expr)
        if isinstance(expr, _WITH_IDENTITIES):
            expr = _identity(expr)
        ty = expr.ty
        if not isinstance(ty, DType) or isinstance(expr, IntImm):
            return expr
        if ty.lanes > 1:
            return expr if expr.effects & Effect.VISIBLE else self.keep_linear(expr)
        if not (ty.is_int or ty.is_bool) or isinstance(expr, ir.TensorLoad):
            return expr
        if expr.effects & (Effect.VISIBLE | Effect.TRAP) and not _regroups(expr):
            return expr
        low, high = self.facts.bounds(expr, 0) if _may_be_fixed(expr) else (0, 1)
        if low == high and not expr.effects & Effect.TRAP:
            return IntImm(ty, low)
        if not expr.under:
            return expr
        if type(expr) in _SUMS:
            return expr if _is_plainly_least(expr) else self.regroup(expr)
        match expr:
            case ir.FloorDiv(b=IntImm(value=by)) | ir.FloorMod(b=IntImm(value=by)) if by > 0:
                return self.divide(expr, by)
            case ir.Compare() if is_integer(expr.a):
                known = self.facts.decide(expr)
                return expr if known is None else IntImm(BOOL, int(known))
            case ir.Min() | ir.Max():
                gap = self.facts.value(expr.a) - self.facts.value(expr.b)
                gap = gap if isinstance(expr, ir.Max) else -gap
                if self.facts.non_negative(gap):
                    return expr.a
                return expr.b if self.facts.non_negative(-gap) else expr
            case ir.Cast(value=ir.Cast(value=inner) as middle) if self.survives(inner, middle.ty):
                return ir.convert(inner, expr.ty)
        return expr

    def keep_linear(self, vector: Expr) -> Expr:
        """Arithmetic on ramps gives a ramp, which is how a contiguous access is recognised."""
        parts: tuple[Expr, Expr]
        match vector:
            case ir.Add(a=a, b=b) | ir.Sub(a=a, b=b) if (x := _linear(a)) and (y := _linear(b)):
                parts = type(vector)(x[0], y[0]), type(vector)(x[1], y[1])
            case (
                ir.Mul(a=ir.Ramp() as ramp, b=ir.Broadcast(value=by))
                | ir.Mul(a=ir.Broadcast(value=by), b=ir.Ramp() as ramp)
            ):
                parts = ramp.base * by, ramp.stride * by
            case ir.Cast(ty=ty, value=ir.Ramp() as ramp) if ty.is_int and self.never_wraps(ramp):
                parts = ir.convert(ramp.base, ty.element), ir.convert(ramp.stride, ty.element)
            case ir.Binary(a=ir.Broadcast(value=a), b=ir.Broadcast(value=b)) if (
                a.dtype.is_int and not isinstance(vector, ir.Compare)
            ):
                parts = type(vector)(a, b), IntImm(a.dtype, 0)
            case ir.Binary(a=ir.Ramp() as ramp, b=ir.Broadcast(value=by)) if (
                step := self.step_after(vector, ramp, by)
            ) is not None:
                parts = type(vector)(ramp.base, by), IntImm(by.dtype, step)
            case _:
                return vector
        base, stride = (ir.rewrite(part, self.rule) for part in parts)
        if isinstance(stride, IntImm) and stride.value == 0:
            return ir.Broadcast(base, vector.dtype.lanes)
        return ir.Ramp(base, stride, vector.dtype.lanes)

    def step_after(self, operator: ir.Binary, ramp: ir.Ramp, by: Expr) -> int | None:
        """The stride left by an operator that keeps or drops the low bits that count the lanes."""
        lanes = ramp.lanes
        is_run = isinstance(ramp.stride, IntImm) and ramp.stride.value == 1
        if not is_run or lanes.bit_count() > 1 or self.facts.divisor(ramp.base) % lanes:
            return None
        if isinstance(operator, ir.RShift) and isinstance(by, IntImm):
            return 0 if lanes.bit_length() <= by.value + 1 <= by.ty.bits else None
        if self.facts.divisor(by) % lanes:
            return None
        if (
            isinstance(operator, ir.FloorDiv | ir.FloorMod)
            and isinstance(by, IntImm)
            and by.value > 0
        ):
            return int(isinstance(operator, ir.FloorMod))
        steps: dict[type, int] = {ir.BitwiseAnd: 0, ir.BitwiseOr: 1, ir.BitwiseXor: 1}
        return steps.get(type(operator))

    def never_wraps(self, ramp: ir.Ramp) -> bool:
        last = self.facts.value(ramp.base) + self.facts.value(ramp.stride) * (ramp.lanes - 1)
        return all(map(ramp.ty.holds, self.facts.bounds(last)))

    def survives(self, value: Expr, ty: DType) -> bool:
        return is_integer(value) and ty.is_int and all(map(ty.holds, self.facts.bounds(value)))

    def as_sum(self, expr: Expr) -> Sum | None:
        total, pending = Sum(expr.dtype), [(expr, 1)]
        while pending:
            part, factor = pending.pop()
            if isinstance(part, IntImm):
                total.constant += factor * part.value
                continue
            if isinstance(part, ir.Add):
                pending += (part.b, factor), (part.a, factor)
            elif isinstance(part, ir.Sub):
                pending += (part.b, -factor), (part.a, factor)
            elif isinstance(part, ir.Neg):
                pending.append((part.a, -factor))
            elif isinstance(part, ir.Mul) and isinstance(part.b, IntImm):
                pending.append((part.a, factor * part.b.value))
            elif isinstance(part, ir.Mul) and isinstance(part.a, IntImm):
                pending.append((part.b, factor * part.a.value))
            else:
                key = self.number(part)
                total.terms[key] = factor + total.terms.get(key, (0,))[0], part
                continue
            total.operators += 1
            if total.operators > _LONGEST_SUM:
                return None
        return total

    def regroup(self, expr: Expr) -> Expr:
        """Collect like terms. This is exact even when the sum wraps."""
        if (total := self.as_sum(expr)) is None:
            return expr
        if expr.effects & Effect.TRAP and any(
            term.effects & Effect.TRAP and not total.signed(f) for f, term in total.terms.values()
        ):
            return expr  # cancelling the term would hide its fault
        if ir.contains(expr, ir.FloorMod):
            self.rejoin(total)
        return total.build() if total.cost() < total.operators else expr

    def rejoin(self, total: Sum) -> None:
        """`x // c * c + x % c` is `x`: an index that was split, and is flattened again."""
        for key, (_, term) in list(total.terms.items()):
            match term:
                case ir.FloorMod(a=whole, b=IntImm(value=by)) if by > 0 and key in total.terms:
                    quotient = self.number(ir.FloorDiv(whole, term.b))
                    times = total.terms.get(quotient, (0,))[0]
                    if times and times == total.terms[key][0] * by:
                        factor = total.terms.pop(key)[0]
                        del total.terms[quotient]
                        before = total.terms.get(joined := self.number(whole), (0,))[0]
                        total.terms[joined] = before + factor, whole
                        total.operators += 2

    def divide(self, expr: ir.Binary, by: int) -> Expr:
        """Write the dividend as `by * whole + rest`, which pays if `rest // by` is a constant."""
        if (total := self.as_sum(expr.a)) is None:
            return expr
        whole, rest = total.split(by)
        if total.value(self.facts) != self.facts.value(expr.a):
            return expr  # the dividend may wrap
        low, high = self.facts.bounds(rest.value(self.facts))
        if low // by == high // by:
            whole.constant, rest.constant = low // by, rest.constant - low // by * by
            return (whole if isinstance(expr, ir.FloorDiv) else rest).build()
        if whole.terms and isinstance(expr, ir.FloorMod) and all(map(total.ty.holds, (low, high))):
            return ir.FloorMod(rest.build(), expr.b)
        return expr


def _linear(vector: Expr) -> tuple[Expr, Expr] | None:
    """The base and stride of an integer ramp or broadcast."""
    if isinstance(vector, ir.Broadcast) and vector.ty.is_int:
        return vector.value, IntImm(vector.ty.element, 0)
    return (vector.base, vector.stride) if isinstance(vector, ir.Ramp) else None


def _may_be_fixed(expr: Expr) -> bool:
    """Whether its range can show it to be a constant. A test is decided in other ways."""
    return expr.ty is not BOOL or isinstance(expr, (ir.Var, ir.Call))


def _is_plainly_least(expr: Expr) -> bool:
    """Whether it is like `i * 4`, `i + 1` or `i + j`, which no regrouping shortens."""
    if expr.written_size != 3 or not isinstance(expr, ir.Binary) or isinstance(expr.a, IntImm):
        return False
    if isinstance(expr.b, IntImm):
        return expr.b.value > isinstance(expr, ir.Mul)
    return isinstance(expr.a, ir.Var) and expr.a is not expr.b


def _regroups(expr: Expr) -> bool:
    return isinstance(expr, ir.Add | ir.Sub | ir.Mul) and not expr.effects & Effect.VISIBLE


def _identity(expr: Expr) -> Expr:
    """Rules that hold whatever the operands are."""
    match expr:
        case ir.Cast(ty=ty, value=value) if value.ty is ty:
            return value
        case ir.Not(a=ir.Not(a=inner)):
            return inner
        case ir.Not(a=ir.Compare() as test) if is_integer(test.a):
            return OPPOSITE[type(test)](test.a, test.b)
        case ir.And(a=IntImm(value=left)) | ir.Or(a=IntImm(value=left)):
            return expr.b if left == isinstance(expr, ir.And) else expr.a
        case ir.And(b=IntImm(value=1)) | ir.Or(b=IntImm(value=0)):
            return expr.a
        case ir.And(b=IntImm()) | ir.Or(b=IntImm()) if not expr.effects & (
            Effect.VISIBLE | Effect.TRAP
        ):
            return expr.b
        case ir.BitwiseAnd(a=x, b=IntImm(value=1)) | ir.BitwiseAnd(a=IntImm(value=1), b=x) if (
            x.ty is BOOL
        ):
            return x
        case ir.Bitwise(b=IntImm(value=0)) if not isinstance(expr, ir.BitwiseAnd):
            return expr.a
        case ir.Div(b=IntImm(value=1)) | ir.FloorDiv(b=IntImm(value=1)):
            return expr.a
    return expr


def _constant(expr: Expr) -> int | None:
    is_plain = isinstance(expr.ty, ir.DType) and not expr.effects & (Effect.READ | Effect.VISIBLE)
    return evaluate(simplify(expr), {}) if is_plain else None


Expr.CONSTANT = _constant
