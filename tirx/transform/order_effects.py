from collections.abc import Sequence
from itertools import permutations

from tirx import ir
from tirx.ir import Effect, Expr, Stmt
from tirx.ir.stmt import is_unknown, operands_of
from tirx.ir.traversal import with_children
from tirx.transform.base import function_pass
from tirx.transform.expansion import Hoister


@function_pass
def order_effects(function: ir.Function) -> ir.Function:
    """Give an operation a statement of its own where C would leave its order open."""
    if not any(map(_is_unordered, ir.statements(function))):
        return function
    return function.with_body(_Orderer().block(function.body))


class _Orderer(Hoister):
    EFFECT = Effect.VISIBLE

    def statement(self, stmt: Stmt) -> Stmt:
        if _is_unordered(stmt):
            return super().statement(stmt)
        parts = [self.block(p) if isinstance(p, ir.SeqStmt) else p for p in stmt.under]
        return with_children(stmt, parts)

    def call(self, call: ir.Call, out: list[Stmt]) -> Expr:
        if call.op.effects & Effect.VISIBLE and call.ty is not ir.VOID:
            return self.named(call, out, call.op.name.rpartition(".")[2])
        return call


def _is_unordered(stmt: Stmt) -> bool:
    if not ir.contains(stmt, ir.Call) or is_unknown(stmt):
        return False
    pending = [operands := operands_of(stmt)]
    if _interfere(operands):
        return True
    while pending:
        for expr in pending.pop():
            if expr.effects & Effect.VISIBLE:
                if not isinstance(expr, ir.Select | ir.And | ir.Or) and _interfere(expr.under):
                    return True
                pending.append(list(expr.under))
    return False


def _interfere(operands: Sequence[Expr]) -> bool:
    """Whether one of them may change what another gives."""
    impure = [each for each in operands if each.effects & (Effect.READ | Effect.VISIBLE)]
    if not any(each.effects & Effect.VISIBLE for each in impure):
        return False
    return any(a.effects & Effect.VISIBLE and _affects(a, b) for a, b in permutations(impure, 2))


def _affects(operation: Expr, other: Expr) -> bool:
    scopes = {load.tensor.scope for load in ir.find(other, ir.TensorLoad)}
    given = (arg.ty for call in ir.find(operation, ir.Call) for arg in call.args)
    reaches_locals = any(getattr(ty, "scope", None) == "local" for ty in given)
    return bool(other.effects & Effect.VISIBLE or scopes - {"local"} or reaches_locals)
