"""Shortens a skeleton's long loops, and tells what that can hide."""

from fractions import Fraction
from math import lcm
from typing import Any

from tirx import ir
from tirx.checks import probes
from tirx.ir import INT64, Effect, Expr, SeqStmt, Stmt
from tirx.ir.layout import add, mul
from tirx.ir.operators import binary, select

_ENDS, _FEW, _MANY = 3, 8, 64  # a loop longer than these runs only its two ends
_LONGEST_PERIOD = 16

Slope = (
    Fraction | int | None
)  # how much a value grows in an iteration; None if that is not constant


class Drift:
    """How values change from one iteration to the next: `k % 2` repeats, and `k` drifts."""

    def __init__(self, loop: ir.For | ir.While) -> None:
        self.period = 1  # of all that repeats
        self._slopes: dict[ir.Node, Slope] = {}
        self._stored = {each.tensor for each in ir.find(loop, ir.TensorStore | ir.AddressOf)}
        if isinstance(loop, ir.For):
            step = loop.step
            self._slopes[loop.var] = step.value if isinstance(step, ir.IntImm) else None
        for stmt in ir.statements(loop.body):
            match stmt:
                case ir.Bind():
                    self._slopes[stmt.var] = self._slope(stmt.value)
                case ir.For():
                    drifts = self.drifts(stmt.begin, stmt.end, stmt.step)
                    self._slopes[stmt.var] = None if drifts else 0
                case ir.DeclTensor():
                    drifts = self.drifts(stmt.data, stmt.tensor.ty)
                    self._slopes[stmt.tensor] = None if drifts else 0
                case ir.TensorStore() | ir.Evaluate() | ir.If():
                    self.drifts(*(part for part in stmt.under if not isinstance(part, SeqStmt)))

    def drifts(self, *nodes: ir.Node) -> bool:
        return not {self._slope(node) for node in nodes} <= {0}

    def _slope(self, node: ir.Node) -> Slope:
        return ir.fold(node, self._combine, self._slopes)

    def _combine(self, node: ir.Node, parts: list[Any]) -> Slope:
        if None in parts or (isinstance(node, ir.TensorLoad) and node.tensor in self._stored):
            return None
        if not any(parts):
            return 0
        match node, parts:
            case ir.Add(), [a, b]:
                return a + b  # type: ignore[no-any-return]
            case ir.Sub(), [a, b]:
                return a - b  # type: ignore[no-any-return]
            case ir.Cast(), [a]:
                return a  # type: ignore[no-any-return]
            case ir.Mul(a=ir.IntImm(value=by)) | ir.Mul(b=ir.IntImm(value=by)), [a, b]:
                return (a + b) * by  # type: ignore[no-any-return]
            case ir.FloorDiv(b=ir.IntImm(value=by)) | ir.Div(b=ir.IntImm(value=by)), [a, _] if by:
                return Fraction(a, by)
            case ir.RShift(b=ir.IntImm(value=by)), [a, _] if 0 <= by < 64:
                return Fraction(a, 1 << by)
            case ir.FloorMod(b=ir.IntImm(value=by)) | ir.Mod(b=ir.IntImm(value=by)), [a, _] if by:
                return self._repeating(Fraction(a, by))
            case ir.BitwiseAnd(b=ir.IntImm(value=mask)), [a, _] if mask >= 0:
                return self._repeating(Fraction(a, 1 << mask.bit_length()))
        return None

    def _repeating(self, laps: Fraction) -> Slope:
        if (period := lcm(self.period, laps.denominator)) > _LONGEST_PERIOD:
            return None
        self.period = period
        return 0


def is_short(loop: ir.For | ir.While) -> bool:
    """Whether it is known to be too short for `shortened`, whatever its period."""
    if not isinstance(loop, ir.For):
        return False
    begin, end, step = loop.begin, loop.end, loop.step
    if isinstance(begin, ir.IntImm) and isinstance(end, ir.IntImm) and isinstance(step, ir.IntImm):
        return len(range(begin.value, end.value, step.value)) <= _longest_whole(loop)
    return False


def _longest_whole(loop: ir.For) -> int:
    return _FEW if ir.contains(loop.body, ir.For) else _MANY


def shortened(
    loop: ir.For, period: int, number: int, gap: list[Stmt], coasting: SeqStmt | None
) -> Stmt:
    """`loop` without a whole number of periods in its middle, if it is long.

    `gap` is done in their place. With `coasting`, that is done for each of them too.
    """
    ends = max(_ENDS, period + 1)
    most = max(_longest_whole(loop), 2 * ends + period)
    return _without_middle(loop, ends, most, period, number, gap, coasting)


def thinned(loop: ir.For, stages: int, number: int, coasting: SeqStmt) -> Stmt:
    """`loop` with `coasting` for its middle. Each end goes more than once round a ring."""
    ends = max(_ENDS, stages + 1)
    return _without_middle(loop, ends, 3 * ends, 1, number, [], coasting)


def _without_middle(
    loop: ir.For,
    ends: int,
    most: int,
    period: int,
    number: int,
    gap: list[Stmt],
    coasting: SeqStmt | None,
) -> Stmt:
    begin, end, step = bounds = loop.begin, loop.end, loop.step
    if isinstance(begin, ir.IntImm) and isinstance(end, ir.IntImm) and isinstance(step, ir.IntImm):
        if len(range(begin.value, end.value, step.value)) <= most:
            return loop
    if any(each.effects & Effect.VISIBLE for each in bounds):
        return loop
    left_out, turn = (ir.Var(name, INT64) for name in "lt")
    head, first, stride, count = _counting(loop)
    head.append(ir.Bind(left_out, select(count > most, _whole(count - 2 * ends, period), 0)))
    skipped = probes.call(probes.SKIPPED, ir.as_expr(number), count, left_out, loc=loop.loc)
    at_gap = ir.If(ir.And(turn == ends, left_out > 0), SeqStmt((skipped, *gap)), SeqStmt())
    if coasting is None:
        position, turns, body = (
            turn + select(turn >= ends, left_out, 0),
            count - left_out,
            loop.body,
        )
    else:
        is_skipped = ir.And(turn >= ends, turn < ends + left_out)
        position, turns, body = turn, count, SeqStmt((ir.If(is_skipped, coasting, loop.body),))
    body = SeqStmt(
        (at_gap, ir.Bind(loop.var, loop.var.dtype(add(first, mul(position, stride)))), body)
    )
    return SeqStmt((*head, ir.For(turn, ir.const(0, INT64), turns, ir.const(1, INT64), body)))


def _counting(loop: ir.For) -> tuple[list[Stmt], Expr, Expr, Expr]:
    """Statements that work out its start, its step and its number of iterations, and those."""
    head: list[Stmt] = []

    def named(name: str, value: Expr) -> Expr:
        if isinstance(value, ir.IntImm):
            return value
        head.append(bind := ir.Bind(ir.Var(name, INT64), value))
        return bind.var

    first, stride = named("b", INT64(loop.begin)), named("s", INT64(loop.step))
    end = INT64(loop.end)
    if isinstance(stride, ir.IntImm) and 0 < abs(stride.value) < 1 << 62:
        span, by = end - first if stride.value > 0 else first - end, abs(stride.value)
        count = binary(ir.Max, span if by == 1 else (span + (by - 1)) // by, 0)
    else:
        head.append(probes.call(probes.STEP, stride, loc=loop.loc))
        size = binary(ir.Max, binary(ir.Max, stride, -stride), 1)
        span = select(stride < 0, first - end, end - first)
        count = select(stride != 0, binary(ir.Max, (span + size - 1) // size, 0), 0)
    return head, first, stride, named("c", count)


def _whole(count: Expr, period: int) -> Expr:
    return count if period == 1 else count // period * period


def shortened_while(loop: ir.While, number: int, gap: list[Stmt], coasting: SeqStmt) -> Stmt:
    """We cannot tell where it ends, so after its first iterations it only coasts."""
    turns = ir.Tensor("turns", ir.TensorType((), INT64, "local"))
    turn: Expr = ir.TensorLoad(turns, ())
    skipped = probes.call(probes.SKIPPED, ir.as_expr(number), INT64(1), INT64(0), loc=loop.loc)
    body = (
        ir.TensorStore(turns, (), turn + 1),
        ir.If(turn == _MANY + 1, SeqStmt((skipped, *gap)), SeqStmt()),
        ir.If(turn > _MANY, coasting, loop.body),
    )
    start = ir.AllocTensor(turns), ir.TensorStore(turns, (), ir.const(0, INT64))
    return SeqStmt((*start, loop.replace(body=SeqStmt(body))))
