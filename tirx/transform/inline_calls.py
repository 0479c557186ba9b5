from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tirx import ir
from tirx.analysis.loops import always_returns
from tirx.diagnostics import Location, error
from tirx.ir import Expr, SeqStmt, Stmt, Var
from tirx.ir.node import inherit_location
from tirx.ir.ops import INVOKE
from tirx.ir.traversal import with_children
from tirx.transform.base import module_pass
from tirx.transform.expansion import expand_calls, scalar


@module_pass
def inline_calls(module: ir.IRModule) -> ir.IRModule:
    """Put the body of each called function where it is called."""
    if len(module.functions) == 1:
        return module
    called = _mentioned(module)
    kept = [
        expand_calls(function, lambda op: op is INVOKE, partial(_inlined, module))
        for function in module.functions
        if not (function.is_private or function.name in called)
    ]
    if not kept:
        return module
    for function in kept:  # it grows, by those that a tile operation is still to apply
        names = _mentioned(function) - {each.name for each in kept}
        kept += [each for each in module.functions if each.name in names]
    if len(kept) == len(module.functions):
        return with_children(
            module, [next(k for k in kept if k.name == f.name) for f in module.functions]
        )
    return module.replace(functions=tuple(kept))


def _mentioned(root: ir.Node) -> set[str]:
    return {node.name for node in ir.find(root, ir.FunctionName)}


def _inlined(module: ir.IRModule, call: ir.Call) -> tuple[SeqStmt, Expr | None]:
    name, *args = call.args
    assert isinstance(name, ir.FunctionName)
    callee = module[name.name]
    values, checks = _arguments(callee, args, call.loc)

    def called_from_here(node: ir.Node) -> ir.Node:
        return node if isinstance(node, Var) else node.replace(loc=_within(node.loc, call.loc))

    body = ir.substitute(ir.rewrite(callee.body, called_from_here), values, fresh=True)
    *first, last = body.seq or (SeqStmt(),)
    if isinstance(last, ir.Return) and not any(map(_returns, first)):
        return SeqStmt((*checks, *first)), last.value
    exits = _Exits(callee)
    inner = exits.block(body.seq)
    if exits.reads_flag:  # now that it is known to be needed, it is also set
        inner = SeqStmt((ir.AllocTensor(exits.flag), exits.set_flag(False), exits.block(body.seq)))
    if callee.returns is ir.VOID:
        return SeqStmt((*checks, inner)), None
    return SeqStmt((*checks, ir.AllocTensor(exits.result), inner)), exits.result[()]


def _within(loc: Location | None, call: Location | None) -> Location | None:
    return replace(loc, inlined_from=_within(loc.inlined_from, call)) if loc else call


def _arguments(
    callee: ir.Function, args: list[Expr], loc: Location | None
) -> tuple[dict[Var, Expr], list[Stmt]]:
    """What each parameter and dynamic size stands for, and checks of the sizes that may differ."""
    values = dict(zip(callee.params, args, strict=True))
    checks: list[Stmt] = []
    sizes = [
        (param, *pair)
        for param, arg in values.items()
        if isinstance(param, ir.Tensor) and isinstance(arg, ir.Tensor)
        for pair in zip(_sizes(param), _sizes(arg), strict=True)
    ]
    for _, wanted, given in sizes:
        if isinstance(wanted, Var):
            values.setdefault(wanted, ir.convert(given, wanted.dtype))
    for var in callee.dynamic_vars:
        if var not in values:
            raise error("bad-call", f"no argument gives `{var}` a value", loc)
    for param, wanted, given in sizes:
        if not ir.structural_equal(needed := ir.substitute(wanted, values), given):
            message = f"`{param}` of `{callee.name}` is given a tensor of another shape"
            checks.append(ir.AssertStmt(needed == given, message))
    return values, checks


def _sizes(tensor: ir.Tensor) -> list[Expr]:
    return [*tensor.shape, *(ir.children(tensor.layout) if tensor.layout else ())]


def _returns(stmt: Stmt) -> bool:
    """Whether it can leave the function. A kernel's `return` ends only a thread."""
    inner = () if isinstance(stmt, ir.RegionStmt) else ir.children(stmt)
    return isinstance(stmt, ir.Return) or any(_returns(s) for s in inner if isinstance(s, Stmt))


class _Exits:
    """Turns each `return` into a store, and skips what would have come after it."""

    def __init__(self, callee: ir.Function) -> None:
        self.result = scalar(f"{callee.name}_result", callee.returns)
        self.flag, self.reads_flag = scalar(f"{callee.name}_returned", ir.BOOL), False

    def set_flag(self, value: bool) -> Stmt:
        return ir.TensorStore(self.flag, (), ir.as_expr(value))

    def block(self, stmts: Sequence[Stmt], in_loop: bool = False) -> SeqStmt:
        at = next((at for at, stmt in enumerate(stmts) if _returns(stmt)), None)
        if at is None:
            return SeqStmt(tuple(stmts))
        return SeqStmt((*stmts[:at], *self.leaving(stmts[at], stmts[at + 1 :], in_loop)))

    def leaving(self, stmt: Stmt, rest: Sequence[Stmt], in_loop: bool) -> list[Stmt]:
        if isinstance(stmt, ir.Return):
            stores = (
                []
                if stmt.value is None
                else [ir.TensorStore(self.result, (), stmt.value, loc=stmt.loc)]
            )
            exits = [*stores, *[self.set_flag(True)] * self.reads_flag, *[ir.Break()] * in_loop]
            return [inherit_location(each, stmt.loc) for each in exits]
        if isinstance(stmt, ir.If):
            cases = [stmt.then_case.seq, stmt.else_case.seq]
            if always_returns(stmt.then_case) or always_returns(stmt.else_case):
                cases[always_returns(stmt.then_case)] += tuple(rest)
                rest = ()
            stmt = with_children(stmt, [stmt.condition, *(self.block(c, in_loop) for c in cases)])
            if in_loop or not rest:
                return [stmt, self.block(rest, in_loop)]
        else:
            assert isinstance(stmt, ir.For | ir.While)
            stmt = stmt.replace(body=self.block(stmt.body.seq, True))
        self.reads_flag = True
        if in_loop:
            return [
                stmt,
                ir.If(self.flag[()], SeqStmt((ir.Break(),)), SeqStmt()),
                self.block(rest, True),
            ]
        return [stmt, *[ir.If(ir.Not(self.flag[()]), self.block(rest), SeqStmt())] * bool(rest)]
