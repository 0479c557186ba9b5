from tirx import ir
from tirx.analysis import rewrite_with_facts
from tirx.analysis.loops import has_own_jump, trip_count
from tirx.arith import Facts, simplify
from tirx.diagnostics import error
from tirx.ir import Effect
from tirx.ir.node import inherit_location
from tirx.transform.base import function_pass, remark
from tirx.transform.known_sizes import with_known_sizes

MOST_STATEMENTS = 100_000


@function_pass
def unroll(function: ir.Function) -> ir.Function:
    """Write out each `T.unroll` loop, one copy of the body for each iteration."""
    room = MOST_STATEMENTS

    def write_out(loop: ir.Stmt, facts: Facts) -> ir.Stmt:
        nonlocal room
        if not isinstance(loop, ir.For) or not _is_unrolled(loop) or has_own_jump(loop):
            return loop
        if (count := trip_count(loop, facts)) is None:
            return loop
        if (room := room - (count - 1) * sum(1 for _ in ir.statements(loop.body))) < 0:
            message = f"unrolling {count:,} iterations here would add over {MOST_STATEMENTS:,}"
            hint = "use `range`, or unroll a part of it"
            raise error("too-large", f"{message} statements in all", loop.loc, help=hint)
        return _copies(loop, count, facts)

    # An inner loop's length may be known only once the loop around it has been written out.
    while any(map(_is_unrolled, ir.find(function, ir.For))):
        if (done := rewrite_with_facts(function, stmt=write_out, only=ir.For)) is function:
            break
        function = with_known_sizes(done)
    for loop in filter(_is_unrolled, ir.find(function, ir.For)):
        reason = (
            "it has `break` or `continue`" if has_own_jump(loop) else "its length is not constant"
        )
        remark(loop.loc, f"this loop is left for the C++ compiler to unroll: {reason}")
    return function


def _is_unrolled(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and stmt.kind is ir.ForKind.UNROLLED


def _copies(loop: ir.For, count: int, facts: Facts) -> ir.Stmt:
    shared, body = _without_shared(loop.body)
    copies = []
    for iteration in range(count):
        value = _at(loop, iteration, facts)
        assert not value.effects & Effect.PINNED  # or the count would be unknown
        copies.append(
            ir.substitute(body, {loop.var: inherit_location(value, loop.loc)}, fresh=True)
        )
    return ir.SeqStmt((*shared, *copies))


def _at(loop: ir.For, iteration: int, facts: Facts) -> ir.Expr:
    begin, step, ty = loop.begin, loop.step, loop.var.dtype
    if isinstance(begin, ir.IntImm) and isinstance(step, ir.IntImm):
        return ir.IntImm(ty, ty.wrap(begin.value + step.value * iteration))
    return simplify(begin + step * ir.const(iteration, ty), facts)


def _without_shared(body: ir.SeqStmt) -> tuple[list[ir.Stmt], ir.SeqStmt]:
    """Take out the shared allocations: all iterations use the same storage, as in CUDA."""
    shared: list[ir.Stmt] = []

    def rule(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.AllocTensor) and node.tensor.scope.startswith("shared"):
            shared.append(node)
            return ir.SeqStmt()
        return node

    return shared, ir.rewrite(body, rule, ir.AllocTensor)
