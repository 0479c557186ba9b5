"""Reads a row of shared memory in one step, where a skeleton's loop would read it bit by bit.

Reads do not conflict with each other, so the order of those in one loop does not matter.
"""

from tirx import ir
from tirx.ir import Expr, IntImm, SeqStmt, Stmt

_LONGEST = 32


def with_whole_rows(loop: ir.For) -> Stmt:
    """`loop` has only indices that are known to be in bounds."""
    match loop.begin, loop.end, loop.step:
        case IntImm(value=0), IntImm(value=count), IntImm(value=1) if 2 < count <= _LONGEST:
            pass
        case _:
            return loop
    loads = [stmt.value for stmt in loop.body.seq if isinstance(stmt, ir.Evaluate)]
    if len(loads) < len(loop.body.seq) or not all(isinstance(e, ir.TensorLoad) for e in loads):
        return loop
    rows = [_row(load, loop, count) for load in loads]
    whole = [ir.Evaluate(row, loc=row.loc) for row in rows if row is not None]
    rest = tuple(stmt for stmt, row in zip(loop.body.seq, rows, strict=True) if row is None)
    if not whole:
        return loop
    return SeqStmt((*whole, loop.replace(body=SeqStmt(rest))) if rest else tuple(whole))


def _row(load: Expr, loop: ir.For, count: int) -> Expr | None:
    """All that `A[y, x + j]` reads, for the loop's variable `j`."""
    assert isinstance(load, ir.TensorLoad)
    tensor = load.tensor
    is_plain = tensor.layout is None and load.dtype.lanes == 1 and not load.dtype.is_packed
    if not (is_plain and tensor.scope.startswith("shared") and load.indices):
        return None
    *outer, last = load.indices
    if last is loop.var:
        start = loop.begin
    elif isinstance(last, ir.Add) and last.b is loop.var:
        start = last.a
    else:
        return None
    for index in (*outer, start):
        if index.effects & ir.Effect.PINNED or any(v is loop.var for v in ir.find(index, ir.Var)):
            return None
    return load.replace(indices=(*outer, ir.Ramp(start, loop.step, count)))
