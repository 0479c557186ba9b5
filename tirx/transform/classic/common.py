"""What the classic passes, and the lowering of schedules, share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce, wraps
from typing import Any

from tirx import ir
from tirx.ir import Effect, Expr, SeqStmt, Stmt
from tirx.ir.classic import CLASSIC, STORAGE_SYNC, ThreadLoop
from tirx.ir.traversal import with_children
from tirx.transform.base import Pass, function_pass

Path = tuple[Stmt, ...]  # statements, each inside the one before it


def classic_pass(transform: Callable[[ir.Function], ir.Function]) -> Pass:
    @wraps(transform)
    def chosen(function: ir.Function) -> ir.Function:
        return transform(function) if CLASSIC in function.attrs else function

    return function_pass(chosen)


def with_blocks(stmt: Any, change: Callable[[SeqStmt], Stmt]) -> Any:
    """`stmt`, with `change` applied to each of its own bodies."""

    def part(child: ir.Node) -> ir.Node:
        if not isinstance(child, SeqStmt) or (new := change(child)) is child:
            return child
        return child.replace(seq=(new,))

    return with_children(stmt, [part(child) for child in ir.children(stmt)])


def with_tensors(root: Stmt, tensors: Mapping[ir.Tensor, ir.Tensor]) -> Any:
    """`root`, with other tensors in place of some. Views and pointers follow them to new memory."""
    new: dict[Any, Any] = dict(tensors)

    def combine(node: Any, parts: list[Any]) -> Any:
        match node:
            case ir.AllocTensor(tensor=old) if old in new:
                return node.replace(tensor=new[old])
            case ir.DeclTensor(tensor=old) if parts[0].ty.scope != old.scope:
                new[old] = old.replace(ty=old.ty.replace(scope=parts[0].ty.scope))
                return node.replace(tensor=new[old], data=parts[0])
            case ir.Bind(var=ir.Var(ty=ir.PointerType()) as old) if parts[0].ty != old.ty:
                new[old] = old.replace(ty=parts[0].ty)
                return node.replace(var=new[old], value=parts[0])
        return new[node] if node in new else with_children(node, parts)

    return ir.fold(root, combine)


def guarded(conditions: Iterable[Expr], *body: Stmt) -> Stmt:
    if not (tests := list(conditions)):
        return SeqStmt(body)
    return ir.If(reduce(ir.And, tests), SeqStmt(body), SeqStmt())


def nested(loops: Sequence[ir.For], *body: Stmt) -> Stmt:
    """`body` in these loops, in place of their own."""
    inner: Stmt = SeqStmt(body)
    for loop in reversed(loops):
        inner = loop.replace(body=SeqStmt((inner,)))
    return inner


def one_block(body: Stmt) -> Stmt:
    """Makes `body` a single kernel."""
    zero, one = ir.as_expr(0), ir.as_expr(1)
    var = ir.Var("block", ir.INT32)
    return ThreadLoop(var, zero, one, one, SeqStmt((body,)), thread="blockIdx.x")


def conjuncts(test: Expr) -> list[Expr]:
    return [*conjuncts(test.a), *conjuncts(test.b)] if isinstance(test, ir.And) else [test]


def mentions(node: ir.Node, variables: Any) -> bool:
    return any(isinstance(part, ir.Var) and part in variables for part in ir.walk(node))


def is_barrier(stmt: ir.Node) -> bool:
    return isinstance(stmt, ir.Evaluate) and getattr(stmt.value, "op", None) is STORAGE_SYNC


def definitions(root: ir.Node, reads: bool = False) -> dict[ir.Var, Expr]:
    """What each name under `root` stands for, written out, unless that reads memory or is long."""
    found: dict[ir.Var, Expr] = {}
    barred = Effect.VISIBLE | Effect.READ * (not reads)
    for stmt in ir.statements(root):
        if isinstance(stmt, ir.Bind) and not stmt.value.effects & barred:
            value = written_out(stmt.value, found)
            if value.written_size <= 400:  # it can double each time
                found[stmt.var] = value
    return found


def written_out(expr: Expr, values: Mapping[ir.Var, Expr]) -> Expr:
    return ir.rewrite(expr, lambda node: values.get(node, node))


@dataclass(frozen=True)
class Use:
    node: Any
    path: Path  # the statements around it, outermost first, and the one that it is in


def uses_of(block: SeqStmt, tensor: ir.Tensor, path: Path = ()) -> Iterator[Use]:
    """In the order in which they happen. The allocation is one."""
    for stmt in block.seq:
        for part in ir.children(stmt):
            if isinstance(part, SeqStmt):
                yield from uses_of(part, tensor, (*path, stmt))
                continue
            for node in ir.walk(part):
                is_passed = isinstance(node, ir.Call) and any(arg is tensor for arg in node.args)
                if is_passed or getattr(node, "tensor", None) is tensor:
                    yield Use(node, (*path, stmt))
        if getattr(stmt, "tensor", None) is tensor:
            yield Use(stmt, (*path, stmt))
