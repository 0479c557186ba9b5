from collections import defaultdict
from dataclasses import dataclass, field

from tirx import ir
from tirx.arith import Numbering
from tirx.ir import Effect, Expr, SeqStmt, Stmt
from tirx.ir.equality import is_update
from tirx.ir.traversal import with_children
from tirx.transform.base import function_pass

# The way to a statement: its index in a block, which child of it to enter, the next index, ...
Position = tuple[int, ...]


@function_pass
def common_subexpressions(function: ir.Function) -> ir.Function:
    """Compute repeated arithmetic once, under a name."""
    return with_children(function, [_Sharing(function.body).rewritten()])


@dataclass
class _Value:
    expr: Expr
    uses: list[Position] = field(default_factory=list)
    indexes: ir.Tensor | None = None  # a tensor of which it is the whole index
    in_index: bool = False
    loads: ir.Tensor | None = None  # the tensor that its operands are the indices of


class _Sharing:
    """For one side: the host's code, or one kernel's."""

    def __init__(self, body: SeqStmt) -> None:
        self.body = body
        self.number = Numbering()
        self.values: dict[int, _Value] = {}
        self.named_at: dict[Position, ir.Bind] = {}
        self.names: dict[int, ir.Var] = {}
        self.new_before: dict[Position, list[int]] = defaultdict(list)

    def rewritten(self) -> SeqStmt:
        self.collect(self.body, ())
        self.choose()
        is_idle = not (self.names or ir.contains(self.body, ir.RegionStmt))
        return self.body if is_idle else self.block(self.body, ())

    def collect(self, block: SeqStmt, path: Position) -> None:
        for index, stmt in enumerate(block.seq):
            here = (*path, index)
            if isinstance(stmt, ir.Bind):
                self.named_at[here] = stmt
            if isinstance(stmt, ir.TensorStore):
                self.use(stmt.value, [here], None)
                # `A[i] += x` writes its index once.
                for part in () if is_update(stmt) else stmt.indices:
                    self.use(part, [here], _Value(stmt.tensor, loads=stmt.tensor))
                continue
            for at, part in enumerate(ir.children(stmt)):
                if isinstance(part, Expr):
                    self.use(part, [here], None)
                elif isinstance(part, SeqStmt) and not isinstance(stmt, ir.RegionStmt):
                    self.collect(part, (*here, at))

    def use(self, expr: Expr, where: list[Position], user: _Value | None) -> None:
        if not expr.CHILDREN:
            return
        if (value := self.values.get(number := self.number(expr))) is None:
            loads = expr.tensor if isinstance(expr, (ir.TensorLoad, ir.AddressOf)) else None
            value = self.values[number] = _Value(expr, loads=loads)
        # The first and last use decide where it goes; three say that it is used often.
        uses = sorted(value.uses + where)
        value.uses = uses if len(uses) <= 3 else [uses[0], uses[1], uses[-1]]
        if user and value.indexes is None:
            value.indexes = user.indexes if _is_displaced(user) else user.loads
        value.in_index |= value.indexes is not None or bool(user and user.in_index)

    def choose(self) -> None:
        """Larger expressions first: one that gets a name uses its parts only once."""
        for number in range(max(self.values, default=-1), -1, -1):
            if (value := self.values.get(number)) is None:
                continue
            uses = value.uses
            if len(uses) > 1 and _is_movable(value.expr):
                place = _before_all(uses[0], uses[-1])
                bind = self.named_at.get(place)
                if bind and self.number(bind.value) == number:
                    self.names[number], uses = bind.var, [place]
                elif len(uses) > 2 or any(part.CHILDREN for part in ir.children(value.expr)):
                    if not (_is_trivial(value.expr) or _is_displaced(value)):
                        self.names[number], uses = _variable(value), [place]
                        self.new_before[place].insert(0, number)
            for part in value.expr.under:
                if part.CHILDREN:
                    self.use(part, uses, value)

    def block(self, block: SeqStmt, path: Position) -> SeqStmt:
        out: list[Stmt] = []
        for index, stmt in enumerate(block.seq):
            here = (*path, index)
            binds = [self.definition(number, stmt) for number in self.new_before.get(here, ())]
            new = self.statement(stmt, here)
            out.append(SeqStmt((*binds, new), loc=stmt.loc) if binds else new)
        return with_children(block, out)

    def definition(self, number: int, user: Stmt) -> ir.Bind:
        var, expr = self.names[number], self.values[number].expr
        return ir.Bind(var, self.expr(expr, var), loc=expr.loc or user.loc)

    def statement(self, stmt: Stmt, here: Position) -> Stmt:
        parts = ir.children(stmt)
        for at, part in enumerate(parts):
            if isinstance(part, Expr):
                parts[at] = self.expr(part, stmt.var if isinstance(stmt, ir.Bind) else None)
            elif isinstance(part, SeqStmt):
                apart = isinstance(stmt, ir.RegionStmt)
                parts[at] = _Sharing(part).rewritten() if apart else self.block(part, (*here, at))
        return with_children(stmt, parts)

    def expr(self, root: Expr, defining: ir.Var | None) -> Expr:
        def combine(expr: Expr, parts: list[Expr]) -> Expr:
            if not expr.CHILDREN:
                return expr
            name = self.names.get(self.number(expr))
            return with_children(expr, parts) if name is None or name is defining else name

        return ir.fold(root, combine) if self.names and root.CHILDREN else root


def _is_movable(expr: Expr) -> bool:
    ty = expr.ty
    return isinstance(ty, ir.DType) and ty.lanes == 1 and not expr.effects & Effect.PINNED


def _is_trivial(expr: Expr) -> bool:
    """A name would be no shorter or clearer than `i + 1`, `T.int64(i)` or a thread index."""
    match expr:
        case ir.Add(a=ir.Var(), b=ir.IntImm()) | ir.Sub(a=ir.Var(), b=ir.IntImm()):
            return True
        case ir.Cast(value=ir.Var()) | ir.Unary(a=ir.Var()):
            return True
    return not any(isinstance(part, ir.Var) or part.CHILDREN for part in ir.children(expr))


def _is_displaced(value: _Value) -> bool:
    """Whether it is an index that ends in `+ 1` or the like. The rest is what deserves a name."""
    expr = value.expr
    return value.indexes is not None and isinstance(expr, ir.Add) and isinstance(expr.b, ir.IntImm)


def _before_all(first: Position, last: Position) -> Position:
    """The statement that holds the first use, in the innermost block that holds them all."""
    pairs = enumerate(zip(first, last, strict=False))
    shared = next((at for at, (a, b) in pairs if a != b), min(len(first), len(last)))
    return first[: shared + 1 - shared % 2]


def _variable(value: _Value) -> ir.Var:
    subject = next((var.name for var in ir.free_vars(value.expr) if var.name), "common")
    role = "test" if value.expr.dtype.is_bool else "offset" if value.in_index else "term"
    name = f"{subject}_{role}" if value.indexes is None else f"{value.indexes.name}_index"
    return ir.Var(name, value.expr.ty, loc=value.expr.loc)
