from tirx import arith, ir
from tirx.analysis import rewrite_with_facts
from tirx.arith import Facts
from tirx.ir import Effect, IntImm
from tirx.transform.base import function_pass, runs_once
from tirx.transform.known_sizes import with_known_sizes


@runs_once
@function_pass
def simplify(function: ir.Function) -> ir.Function:
    """Fold constants, shorten index arithmetic, and drop tests whose outcome is known."""
    return with_known_sizes(rewrite_with_facts(function, expr=arith.simplify, stmt=_statement))


def _statement(stmt: ir.Stmt, facts: Facts) -> ir.Stmt:
    match stmt:
        case ir.If(condition=IntImm(value=taken)):
            return stmt.then_case if taken else stmt.else_case
        case ir.While(condition=IntImm(value=0)) | ir.AssertStmt(condition=IntImm(value=1)):
            return ir.SeqStmt()
        case ir.For(step=IntImm(value=step)) if (
            not (stmt.begin.effects | stmt.end.effects) & Effect.PINNED
        ):
            behind = facts.value(stmt.begin) - facts.value(stmt.end)
            if facts.non_negative(behind if step > 0 else -behind):
                return ir.SeqStmt()
    return stmt
