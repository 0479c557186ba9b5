"""Questions about loops, and about jumps out of them."""

from typing import Any

from tirx import ir
from tirx.arith import Facts, simplify
from tirx.ir import Effect, IntImm


def trip_count(loop: ir.For, facts: Facts) -> int | None:
    """How often the loop runs, if that is a constant and its bounds read no memory.

    `range(i, i + 4)` counts as 4: it is empty only if the sum overflows, which we take as a fault.
    """
    if (loop.begin.effects | loop.end.effects | loop.step.effects) & Effect.PINNED:
        return None
    if all(isinstance(bound, IntImm) for bound in (loop.begin, loop.end, loop.step)):
        return max(-((int(loop.begin) - int(loop.end)) // int(loop.step)), 0)
    begin, end, step = (facts.value(bound) for bound in (loop.begin, loop.end, loop.step))
    length = (end - begin).constant
    if length is None and isinstance(gap := simplify(loop.end - loop.begin, facts), IntImm):
        length = gap.value if loop.var.dtype.lowest < 0 or gap.value < 2**31 else None
    if length is None or not step.constant:
        return None
    return max(-(-length // step.constant), 0)


def has_own_jump(loop: ir.For | ir.While, kind: Any = ir.Break | ir.Continue) -> bool:
    """Whether the body has a `break` or `continue` that belongs to this loop."""
    stack: list[ir.Node] = [loop.body] if ir.contains(loop.body, ir.Jump) else []
    while stack:
        stmt = stack.pop()
        if isinstance(stmt, kind):
            return True
        if isinstance(stmt, ir.SeqStmt | ir.If):
            stack += ir.children(stmt)
    return False


def always_returns(block: ir.SeqStmt) -> bool:
    def returns(stmt: ir.Stmt) -> bool:
        match stmt:
            case ir.If():
                return always_returns(stmt.then_case) and always_returns(stmt.else_case)
            case ir.While(condition=IntImm(value=1)):
                return not has_own_jump(stmt, ir.Break)
        return isinstance(stmt, ir.Return)

    return any(map(returns, block.seq))
