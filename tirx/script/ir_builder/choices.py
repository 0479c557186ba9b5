"""`and`, `or` and `a if c else b`, whose later operands come as lambdas."""

from typing import Any

from tirx import ir
from tirx.diagnostics import error
from tirx.ir import Effect, Expr, SeqStmt, operators
from tirx.ir.expr import observed_by
from tirx.ir.node import set_field
from tirx.ir.stmt import is_unknown
from tirx.script.ir_builder import frames, storage
from tirx.script.ir_builder.builder import apart, is_building, splice


def _is_lazy(operand: Any) -> bool:
    return getattr(operand, "__name__", "") == "<lambda>"


def force(operand: Any) -> Any:
    return operand() if _is_lazy(operand) else operand


def _is_harmless(stmt: ir.Stmt) -> bool:
    is_pure = isinstance(stmt, ir.Bind) and not stmt.value.effects & Effect.PINNED
    return is_pure or isinstance(stmt, ir.DeclTensor) or is_unknown(stmt)


def conditionally(operand: Any) -> tuple[SeqStmt, Any]:
    """An operand that the kernel evaluates only sometimes, with the statements that it needs."""
    if not (_is_lazy(operand) and is_building()):
        return SeqStmt(), force(operand)
    statements, value = apart(operand, is_conditional=True)
    if not all(map(_is_harmless, statements.seq)):
        return statements, value
    splice(statements)
    return SeqStmt(), value


def _branch(test: Expr, *sides: tuple[SeqStmt, Expr]) -> Expr:
    """The value of one of two sides, by way of an `if`."""
    result = storage.alloc_local((), sides[0][1].ty)
    set_field(result, "name", "chosen")
    with frames.IfFrame(test):
        for is_then, (statements, value) in zip((True, False), sides, strict=True):
            with frames.CaseFrame(is_then):
                splice(statements)
                storage.assign(result[()], value)
    return result[()]


def _boolean(value: Any) -> Expr:
    if isinstance(value, Expr) and not value.dtype.is_bool:
        hint = f"compare it, as in `{value} != 0`"
        raise error("type-mismatch", f"`and` and `or` take booleans, not {value.dtype}", help=hint)
    return operators.as_condition(value)


def short_circuit(kind: type[ir.And | ir.Or], result: Any, rest: tuple[Any, ...]) -> Any:
    for operand in rest:
        if isinstance(result, Expr):
            test = _boolean(result)
            statements, value = conditionally(operand)
            if not statements.seq:
                result = operators.binary(kind, test, _boolean(value))
                continue
            sides = (statements, _boolean(value)), (SeqStmt(), ir.as_expr(kind is ir.Or))
            result = _branch(test, *(sides if kind is ir.And else sides[::-1]))
        elif bool(result) == (kind is ir.And):
            result = force(operand)
    return result


def choose(condition: Any, true_value: Any, false_value: Any) -> Any:
    if not isinstance(condition, Expr):
        return force(true_value if condition else false_value)
    (first, a), (second, b) = conditionally(true_value), conditionally(false_value)
    if not (first.seq or second.seq):
        return operators.select(condition, a, b)
    with observed_by(None):  # this one only converts the sides, and is never evaluated
        choice = operators.select(condition, a, b)
    return _branch(condition, (first, choice.true_value), (second, choice.false_value))
