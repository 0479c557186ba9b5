from collections.abc import Iterator
from functools import reduce

from tirx import ir
from tirx.ir import Effect, Expr, SeqStmt, Stmt, Var
from tirx.ir.node import defined_vars
from tirx.transform.base import function_pass


@function_pass
def lower_assumptions(function: ir.Function) -> ir.Function:
    """Verify assumptions about sizes and scalars once, on the host, and drop the others."""
    if not any(map(_is_assumption, ir.find(function, ir.AssertStmt))):
        return function
    outermost = set() if function.is_kernel else set(function.body.seq)

    def hoist(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.DeviceEntry) and (checks := tuple(_known_to_host(node.body))):
            outermost.update(checks)
            return SeqStmt((_unless_empty(node.launch, SeqStmt(checks)), node))
        return node

    def drop(node: ir.Node) -> ir.Node:
        if not (isinstance(node, ir.AssertStmt) and node.is_assumed):
            return node
        return node if node in outermost and not node.condition.effects & Effect.READ else SeqStmt()

    return ir.rewrite(ir.rewrite(function, hoist, ir.DeviceEntry), drop, ir.AssertStmt)


def _is_assumption(stmt: Stmt) -> bool:
    return isinstance(stmt, ir.AssertStmt) and stmt.is_assumed


def _known_to_host(kernel: SeqStmt) -> Iterator[Stmt]:
    """The assumptions that every thread reaches and that the host can evaluate, in its terms."""
    values: dict[Var, Expr] = {}
    own: set[Var] = set()

    def on_host(expr: Expr) -> Expr | None:
        is_own = expr.effects & ~Effect.TRAP or not own.isdisjoint(ir.find(expr, Var))
        return None if is_own else ir.substitute(expr, values)

    for stmt in kernel.seq:
        if ir.contains(stmt, ir.Return):
            return
        match stmt:
            case ir.Bind() if (value := on_host(stmt.value)) is not None:
                values[stmt.var] = value
            case ir.AssertStmt(is_assumed=True) if (value := on_host(stmt.condition)) is not None:
                yield stmt.replace(condition=value)
            case _:
                own.update(defined_vars(stmt))


def _unless_empty(launch: ir.LaunchConfig, checks: SeqStmt) -> Stmt:
    """A grid with no blocks reaches nothing."""
    tests: list[Expr] = [n != 0 for n in launch.grid if not (isinstance(n, ir.IntImm) and n.value)]
    return ir.If(reduce(ir.And, tests), checks, SeqStmt()) if tests else checks
