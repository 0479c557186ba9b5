from dataclasses import dataclass, field, replace

from tirx import ir
from tirx.ir import Expr, SeqStmt, Stmt
from tirx.ir.node import defined_vars, inherit_location
from tirx.ir.stmt import ends_in_jump
from tirx.ir.thread_scope import ThreadScope
from tirx.ir.traversal import with_children
from tirx.transform.base import module_pass
from tirx.transform.expansion import checked, has_expandable
from tirx.transform.inline_calls import inline_calls


@dataclass(frozen=True)
class Surroundings:
    """What decides which threads reach a statement, and what its names stand for."""

    launch: ir.LaunchConfig | None
    conditions: tuple[Expr, ...] = ()
    bindings: dict[ir.Var, Expr] = field(default_factory=dict)
    views: dict[ir.Var, Expr] = field(default_factory=dict)  # the pointer that each is declared at
    in_kernel: set[ir.Var] = field(default_factory=set)  # the names that the host does not have
    before_launch: list[Stmt] | None = None  # host code that the kernel's operations add

    def note(self, stmt: Stmt) -> None:
        if isinstance(stmt, ir.Bind):
            self.bindings[stmt.var] = stmt.value
        elif isinstance(stmt, ir.DeclTensor):
            self.views[stmt.tensor] = stmt.data
        if self.launch:
            self.in_kernel.update(defined_vars(stmt))


@dataclass(frozen=True, eq=False, repr=False)
class TileOp(ir.Op):
    """An operation on whole tensors, which the threads of `scope` do together."""

    scope: ThreadScope = field(kw_only=True)

    def dispatch(self, call: ir.Call, around: Surroundings) -> SeqStmt:
        """One thread's share of it."""
        raise NotImplementedError


@module_pass
def dispatch_tiles(module: ir.IRModule) -> ir.IRModule:
    """Turn each tile operation into the instructions that one thread runs, and its tensor map."""
    dispatched = with_children(module, [_function(each) for each in module.functions])
    return module if dispatched is module else inline_calls(dispatched)


def _function(function: ir.Function) -> ir.Function:
    if function.is_private or not has_expandable(function):
        return function
    body = _block(function.body, Surroundings(function.known_launch))
    return function if body is function.body else checked(function.with_body(body))


def _given(around: Surroundings, condition: Expr) -> Surroundings:
    return replace(around, conditions=(*around.conditions, condition))


def _block(block: SeqStmt, around: Surroundings) -> SeqStmt:
    done: list[Stmt] = []
    for stmt in block.seq:
        around.note(stmt)
        match stmt:
            case ir.Evaluate(value=ir.Call(op=TileOp() as op) as call):
                stmt = inherit_location(op.dispatch(call, around), stmt.loc)
            case ir.If(condition=test):
                then_case = _block(stmt.then_case, _given(around, test))
                else_case = _block(stmt.else_case, _given(around, ir.Not(test)))
                if ends_in_jump(then_case):
                    around = _given(around, ir.Not(test))
                stmt = with_children(stmt, [test, then_case, else_case])
            case ir.DeviceEntry():
                added: list[Stmt] = []
                inside = replace(around, launch=stmt.launch, conditions=(), before_launch=added)
                stmt = with_children(stmt, [stmt.launch, _block(stmt.body, inside)])
                stmt = SeqStmt((*added, stmt), loc=stmt.loc) if added else stmt
            case ir.For() | ir.While():
                stmt = with_children(stmt, [*ir.children(stmt)[:-1], _block(stmt.body, around)])
        done.append(stmt)
    return with_children(block, done)
