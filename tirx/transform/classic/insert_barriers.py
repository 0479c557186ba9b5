from collections.abc import Mapping
from typing import NamedTuple

from tirx import ir
from tirx.analysis import Access, storage_roots
from tirx.arith import evaluate
from tirx.ir import Effect, Expr, SeqStmt, Stmt, Tensor
from tirx.ir.classic import STORAGE_SYNC, is_launched, is_thread
from tirx.ir.node import inherit_location
from tirx.ir.traversal import with_children
from tirx.transform.classic.common import (
    classic_pass,
    definitions,
    is_barrier,
    mentions,
    with_blocks,
    written_out,
)


@classic_pass
def insert_barriers(function: ir.Function) -> ir.Function:
    """Put a barrier wherever a thread could meet another's access to shared memory."""
    if not any(map(is_launched, ir.statements(function))):
        return function
    roots, values = storage_roots(function), definitions(function)

    def host(stmt: Stmt) -> Stmt:
        if is_launched(stmt):
            return _Kernel(stmt, roots, values).statement(stmt, set())[0]
        return with_blocks(stmt, block)  # type: ignore[no-any-return]

    def block(body: SeqStmt) -> SeqStmt:
        return with_children(body, [host(stmt) for stmt in body.seq])

    return with_children(function, [block(function.body)])


class _Touch(NamedTuple):
    """If each thread index is the whole index of some axis, `own` says of which."""

    root: Tensor
    place: object  # the same for an access in every turn of a loop
    writes: bool
    own: str | None

    def meets(self, other: "_Touch") -> bool:
        if self.root is not other.root or not (self.writes or other.writes):
            return False
        return self.place is not other.place and (self.own is None or self.own != other.own)


Touches = set[_Touch]


class _Kernel:
    def __init__(
        self, root: Stmt, roots: Mapping[ir.Var, Tensor], values: Mapping[ir.Var, Expr]
    ) -> None:
        self.roots, self.values = roots, values
        inside = list(ir.statements(root))
        loops = (s for s in inside if isinstance(s, ir.For) and is_thread(s))
        self.threads = [loop.var for loop in loops if evaluate(loop.end, {}) != 1]
        self.divergent: set[ir.Var] = set(self.threads)  # what can differ from thread to thread
        for stmt in inside:
            if isinstance(stmt, ir.Bind) and self.differs(stmt.value):
                self.divergent.add(stmt.var)
            elif isinstance(stmt, ir.AllocTensor) and stmt.tensor.scope == "local":
                self.divergent.add(stmt.tensor)

    def differs(self, expr: Expr) -> bool:
        return bool(expr.effects & Effect.VISIBLE) or mentions(expr, self.divergent)

    def touches(self, *parts: ir.Node) -> Touches:
        found = set()
        for node in (each for part in parts for each in ir.walk(part) if self.threads):
            if isinstance(node, Access | ir.TensorData) and node.tensor.scope.startswith("shared"):
                root = self.roots[node.tensor]
                indices = [written_out(i, self.values) for i in getattr(node, "indices", ())]
                axis_of = {index: axis for axis, index in enumerate(indices)}
                axes = [axis_of.get(var) for var in self.threads]
                is_own = node.tensor is root and None not in axes
                writes = not isinstance(node, ir.TensorLoad)
                found.add(_Touch(root, node, writes, str(axes) if is_own else None))
        return found

    def block(self, block: SeqStmt, pending: Touches) -> tuple[SeqStmt, Touches]:
        """`pending` is what has happened since the last barrier."""
        done = []
        for stmt in block.seq:
            new, pending = self.statement(stmt, pending)
            done.append(new)
        return with_children(block, done), pending

    def statement(self, stmt: Stmt, pending: Touches) -> tuple[Stmt, Touches]:
        if is_barrier(stmt):
            return stmt, set()
        if isinstance(stmt, ir.DeclTensor | ir.AllocTensor):
            return stmt, pending
        parts = ir.children(stmt)
        operands = [part for part in parts if isinstance(part, Expr)]
        # Some threads would never come to a barrier inside this.
        is_atom = not isinstance(stmt, ir.For | ir.If | ir.While) or any(
            map(self.differs, operands)
        )
        early = self.touches(stmt) if is_atom else self.touches(*operands) | self.opening(stmt)[0]
        before: list[Stmt] = []
        if any(old.meets(new) for old in pending for new in early):
            barrier = ir.Evaluate(ir.Call(STORAGE_SYNC, (ir.StringImm("shared"),), ir.VOID))
            before, pending = [inherit_location(barrier, stmt.loc)], set()
        if is_atom:
            pending = pending | early
        else:
            stmt, pending = self.inside(stmt, pending | self.touches(*operands))
        return SeqStmt((*before, stmt)) if before else stmt, pending

    def opening(self, stmt: Stmt) -> tuple[Touches, bool]:
        """What `stmt` touches before it needs or has a barrier, and whether that is all of it."""
        if is_barrier(stmt):
            return set(), False
        if not isinstance(stmt, SeqStmt | ir.For | ir.If | ir.While):
            return self.touches(stmt), True
        found: Touches = set()
        for part in ir.children(stmt):
            more, is_all = self.opening(part) if isinstance(part, Stmt) else (set(), True)
            if any(old.meets(new) for old in found for new in more):
                return found, False
            found |= more
            if not is_all:
                return found, False
        return found, True

    def inside(self, stmt: Stmt, pending: Touches) -> tuple[Stmt, Touches]:
        parts, after = ir.children(stmt), set(pending)  # a loop may not run at all
        for at, part in enumerate(parts):
            if isinstance(part, SeqStmt):
                parts[at], left = self.block(part, pending)
                is_loop = isinstance(stmt, ir.For | ir.While) and not is_launched(stmt)
                if is_loop and left - pending:  # the next turn meets what this one leaves
                    again = pending | left | self.touches(*parts[:at])
                    parts[at], left = self.block(parts[at], again)
                after |= left
        return with_children(stmt, parts), after
