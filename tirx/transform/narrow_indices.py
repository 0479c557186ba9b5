from typing import Any

from tirx import ir
from tirx.analysis import Access, rewrite_with_facts
from tirx.arith import Facts
from tirx.ir import INT32, INT64, Expr
from tirx.ir.node import inherit_location
from tirx.ir.traversal import with_children
from tirx.transform.base import function_pass

_NARROWABLE = ir.Add | ir.Sub | ir.Mul | ir.Min | ir.Max | ir.Division


@function_pass
def narrow_indices(function: ir.Function) -> ir.Function:
    """Use int32 for 64-bit loops and indices that provably fit it."""

    def access(node: Any, facts: Facts) -> Any:
        if not isinstance(node, Access) or all(index.ty is not INT64 for index in node.indices):
            return node
        parts = ir.children(node)
        for at, index in enumerate(node.indices, 1):
            parts[at] = index if (narrow := _narrowed(index, facts)) is None else narrow
        return with_children(node, parts)

    def expr(root: Expr, facts: Facts) -> Expr:
        return ir.rewrite(root, lambda node: access(node, facts), Access)

    if any(loop.var.ty is INT64 for loop in ir.find(function, ir.For)):
        function = rewrite_with_facts(function, stmt=_narrow_loop, only=ir.For)
    if any(index.ty is INT64 for node in ir.find(function, Access) for index in node.indices):
        function = rewrite_with_facts(function, expr=expr, stmt=access, only=Access)
    return function


def _narrow_loop(loop: ir.Stmt, facts: Facts) -> ir.Stmt:
    if not isinstance(loop, ir.For) or loop.var.ty is not INT64:
        return loop
    begin, end, step = (_narrowed(bound, facts) for bound in (loop.begin, loop.end, loop.step))
    if begin is None or end is None or step is None or not _fits(loop.end + loop.step, facts):
        return loop
    var = loop.var.replace(ty=INT32)
    body = ir.substitute(loop.body, {loop.var: inherit_location(ir.Cast(INT64, var), loop.loc)})
    return loop.replace(var=var, begin=begin, end=end, step=step, body=body)


def _fits(expr: Expr, facts: Facts) -> bool:
    return all(map(INT32.holds, facts.bounds(expr)))


def _narrowed(index: Expr, facts: Facts) -> Expr | None:
    """`index` computed in int32, if it starts from narrow values and no step leaves that range."""

    def combine(expr: Expr, parts: list[Expr | None]) -> Expr | None:
        if expr.ty is not INT64 or not _fits(expr, facts):
            return None
        match expr, parts:
            case ir.IntImm(value=value), _:
                return ir.IntImm(INT32, value, loc=expr.loc)
            case ir.Cast(value=source), _ if source.dtype.is_int and source.dtype.bits <= 32:
                return ir.convert(source, INT32)
            case ir.Binary(), [Expr() as a, Expr() as b] if isinstance(expr, _NARROWABLE):
                return expr.replace(a=a, b=b)
        return None

    return ir.fold(index, combine) if index.ty is INT64 else None
