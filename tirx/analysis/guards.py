"""Rewrites a function while tracking what its loops, guards and launch say about integers."""

from collections.abc import Callable
from typing import Any

from tirx import ir
from tirx.arith import Facts
from tirx.ir import Expr, SeqStmt, Stmt
from tirx.ir.node import class_bits, inherit_location
from tirx.ir.stmt import ends_in_jump
from tirx.ir.traversal import deep_recursion, with_children

ExprRule = Callable[[Expr, Facts], Expr]
StmtRule = Callable[[Stmt, Facts], Stmt]

MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)


def _keep(node: Any, facts: Facts) -> Any:
    return node


def rewrite_with_facts(
    function: ir.Function,
    *,
    expr: ExprRule = _keep,
    stmt: StmtRule = _keep,
    only: Any = ir.Node,
    facts: Facts | None = None,
) -> ir.Function:
    """Apply `expr` to each whole expression of a statement, and then `stmt` to the statement.

    Both are given the facts that hold just before the statement. Inner statements come first.
    `only` is as in `ir.rewrite`, and `facts` are those to start from.
    """
    if not ir.contains(function, only):
        return function
    walker = _Walker(expr, stmt, class_bits(only), facts or Facts())
    for param in function.params:
        walker.learn_shape(param)
    if launch := function.known_launch:
        walker.learn_launch(launch)
    with deep_recursion():
        return with_children(function, [walker.block(function.body)])


def rewrite_exprs(
    function: ir.Function, rule: Callable[[Any, Facts], Any], only: Any
) -> ir.Function:
    """Apply `rule` to each expression with a node of the class `only`, innermost first."""

    def whole(expr: Expr, facts: Facts) -> Expr:
        return ir.rewrite(expr, lambda node: rule(node, facts), only)

    return rewrite_with_facts(function, expr=whole, only=only)


class _Walker:
    def __init__(self, expr: ExprRule, stmt: StmtRule, wanted: int, facts: Facts) -> None:
        self.expr_rule, self.stmt_rule, self.wanted = expr, stmt, wanted
        self.facts = facts

    def learn_shape(self, var: ir.Var) -> None:
        for extent in var.shape if isinstance(var, ir.Tensor) else ():
            if isinstance(extent, ir.Var):
                self.facts.later(self.facts.assume_between, extent, 0, extent.dtype.highest)

    def learn_launch(self, launch: ir.LaunchConfig) -> None:
        for extent, most in zip(launch.grid + launch.block, MAX_GRID + MAX_BLOCK, strict=True):
            self.facts.assume_between(extent, 1, most)
        self.facts.enter_kernel(launch)

    def block(self, block: SeqStmt) -> SeqStmt:
        done = list(block.seq)
        last = len(done) - 1
        while last >= 0 and not done[last].classes & self.wanted:
            last -= 1
        for at, stmt in enumerate(done[: last + 1]):
            new = rebuilt = stmt
            if stmt.classes & self.wanted:
                new = self.stmt_rule(rebuilt := self.statement(stmt), self.facts)
                done[at] = new if new is rebuilt else inherit_location(new, stmt.loc)
            if at < last:
                for part in new.seq if isinstance(new, SeqStmt) else (new,):
                    self.learn_after(part)
        return with_children(block, done)

    def statement(self, stmt: Stmt) -> Stmt:
        head = stmt
        if self.expr_rule is not _keep:
            head = with_children(stmt, list(map(self.operand, stmt.under)))
        if not head.under or not isinstance(head.under[-1], SeqStmt):
            return head
        parts = ir.children(head)
        for at, part in enumerate(parts):
            if isinstance(part, SeqStmt) and part.seq and part.classes & self.wanted:
                with self.facts.scope():
                    self.learn_inside(head, is_last=at == len(parts) - 1)
                    parts[at] = self.block(part)
        return with_children(head, parts)

    def operand(self, part: ir.Node) -> ir.Node:
        if not part.classes & self.wanted:
            return part
        if isinstance(part, ir.LaunchConfig):
            return with_children(part, [self.operand(extent) for extent in ir.children(part)])
        if isinstance(part, Expr) and not isinstance(part, ir.Tensor):
            new = self.expr_rule(part, self.facts)
            return part if new is part else inherit_location(new, part.loc)
        return part

    def learn_inside(self, stmt: Stmt, is_last: bool) -> None:
        facts = self.facts
        match stmt:
            case ir.If():
                facts.later(facts.assume, stmt.condition, not is_last)
            case ir.While():
                facts.later(facts.assume, stmt.condition)
            case ir.For():
                facts.later(facts.enter_loop, stmt)
            case ir.DeviceEntry():
                self.learn_launch(stmt.launch)

    def learn_after(self, stmt: Stmt) -> None:
        facts = self.facts
        if isinstance(stmt, ir.Bind):
            facts.later(facts.bind, stmt.var, stmt.value)
        elif isinstance(stmt, ir.If) and ends_in_jump(stmt.then_case):
            facts.later(facts.assume, stmt.condition, False)
        elif isinstance(stmt, ir.AssertStmt) and not stmt.is_assumed:
            facts.later(facts.assume, stmt.condition)  # but a broken promise must not drop a check
