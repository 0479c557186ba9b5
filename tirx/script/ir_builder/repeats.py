"""Keeps an expression that Python built by doubling from being written out at every use."""

from collections import Counter
from typing import TypeVar

from tirx import ir
from tirx.diagnostics import error
from tirx.ir import Effect
from tirx.ir.traversal import with_children

S = TypeVar("S", bound=ir.Stmt)

_WORTH_A_NAME, _MOST_NODES = 32, 1_000_000


def with_repeats_named(stmt: S) -> tuple[list[ir.Bind], S]:
    """`stmt`, and the bindings to put before it, of the large parts that it uses several times."""
    operands = [part for part in stmt.under if isinstance(part, ir.Expr)]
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
        raise error("too-large", message, help="assign its parts to names in the kernel")
    return bindings, with_children(stmt, [named.get(part, part) for part in stmt.under])
