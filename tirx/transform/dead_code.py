from tirx import ir
from tirx.ir import Effect, SeqStmt, Stmt
from tirx.ir.node import defined_vars
from tirx.ir.traversal import with_children
from tirx.transform.base import function_pass

_NEEDED = Effect.VISIBLE | Effect.TRAP
_READS = ir.TensorLoad | ir.AddressOf | ir.TensorData


@function_pass
def dead_code(function: ir.Function) -> ir.Function:
    """Remove values that nothing uses, storage that nothing reads, and empty statements."""
    while (body := _Sweep(function).block(function.body)) is not function.body:
        function = function.with_body(body)
    return function


class _Sweep:
    """Goes backwards, so that a whole chain of unused values goes in one sweep."""

    def __init__(self, function: ir.Function) -> None:
        self.used: set[ir.Node] = set()
        self.unread: set[ir.Node] = set()
        if not ir.contains(function, ir.AllocTensor):
            return
        for node in ir.find(function, ir.AllocTensor | ir.Launch | ir.Call | _READS):
            if isinstance(node, ir.AllocTensor):
                self.unread.add(node.tensor)
            elif isinstance(node, ir.Launch | ir.Call):
                self.unread.difference_update(node.args)
            elif isinstance(node, _READS):
                self.unread.discard(node.tensor)

    def block(self, block: SeqStmt) -> SeqStmt:
        stmts = list(block.seq)
        end = next(
            (at + 1 for at, stmt in enumerate(stmts) if isinstance(stmt, ir.Jump)), len(stmts)
        )
        kept = [self.statement(stmt) for stmt in reversed(stmts[:end])]
        return with_children(block, kept[::-1] + [SeqStmt()] * (len(stmts) - end))

    def statement(self, stmt: Stmt) -> Stmt:
        operands = parts = stmt.under
        if parts and isinstance(parts[-1], SeqStmt):
            stmt = with_children(
                stmt, [self.block(p) if isinstance(p, SeqStmt) else p for p in parts]
            )
            operands = tuple(part for part in parts if not isinstance(part, SeqStmt))
        if self.is_idle(stmt):
            if not any(part.effects & _NEEDED for part in operands):
                return SeqStmt()
            if isinstance(stmt, ir.Bind):
                stmt = ir.Evaluate(stmt.value, loc=stmt.loc)
        pending = [*operands, *(v.ty for v in defined_vars(stmt) if isinstance(v, ir.Tensor))]
        while pending:
            if (part := pending.pop()) not in self.used:
                self.used.add(part)
                pending += part.under
        return stmt

    def is_idle(self, stmt: Stmt) -> bool:
        """Whether the statement does nothing but evaluate its operands."""
        match stmt:
            case ir.Bind() | ir.AllocTensor() | ir.DeclTensor():
                return defined_vars(stmt)[0] not in self.used
            case ir.TensorStore():
                return stmt.tensor in self.unread
            case ir.If():
                return not stmt.then_case.seq and not stmt.else_case.seq
            case ir.For():
                return not stmt.body.seq
        return isinstance(stmt, ir.Evaluate)
