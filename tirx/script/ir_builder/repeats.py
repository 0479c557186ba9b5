"""Keeps an expression that Python built by doubling from being written out at every use."""

from collections import Counter

from tirx import ir
from tirx.diagnostics import error
from tirx.ir import Effect
from tirx.ir.traversal import with_children

_WORTH_A_NAME, _LARGE, _MOST_NODES = 32, 5_000, 1_000_000


def with_repeats_named(body: ir.SeqStmt) -> ir.SeqStmt:
    """`body`, with a binding for each large part that one statement uses several times."""
    return ir.rewrite(body, _named, ir.Stmt) if body.written_size > _LARGE else body


def _named(stmt: ir.Stmt) -> ir.Stmt:
    operands = [part for part in stmt.under if isinstance(part, ir.Expr)]
    if all(part.written_size <= _LARGE for part in operands):
        return stmt
    uses = Counter(part for root in operands for node in ir.walk(root) for part in node.under)
    # A load can go first unless something guards it, or writes before it.
    is_plain = not isinstance(stmt, ir.While) and not any(
        part.effects & Effect.VISIBLE or ir.contains(part, ir.Select | ir.And | ir.Or)
        for part in operands
    )
    pinned = Effect.VISIBLE if is_plain else Effect.PINNED
    bindings: list[ir.Bind] = []

    def combine(node: ir.Node, parts: list[ir.Node]) -> ir.Node:
        new = with_children(node, parts)
        if not isinstance(new, ir.Expr) or new.effects & pinned:
            return new
        if uses[node] < 2 or new.written_size < _WORTH_A_NAME:
            return new
        bindings.append(ir.Bind(var := ir.Var("part", new.ty, loc=new.loc), new, loc=new.loc))
        return var

    named: dict[ir.Node, ir.Node] = {part: ir.fold(part, combine) for part in operands}
    if sum(part.written_size for part in named.values()) > _MOST_NODES:
        message = f"written out, this has over {_MOST_NODES:,} operators"
        raise error("too-large", message, stmt.loc, help="assign its parts to names in the kernel")
    return ir.SeqStmt((*bindings, with_children(stmt, [named.get(p, p) for p in stmt.under])))
