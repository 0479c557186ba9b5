import math
from collections import Counter

from tirx import ir
from tirx.ir import Expr, FloatImm, ops
from tirx.ir.function import FUSES
from tirx.transform.base import function_pass


@function_pass
def fuse_multiply_add(function: ir.Function) -> ir.Function:
    """Turn each `a * b + c` of floats into `T.fma(a, b, c)`, which rounds once."""
    if not function.attrs.get(FUSES, True) or not _has_products_and_sums(function):
        return function
    function = ir.rewrite(_with_products_at_their_sums(function), _fused, ir.Add | ir.Sub)
    # Later passes may put more products beside sums. Every stage has to round as this one does.
    return function.with_attr(FUSES, False) if _has_products_and_sums(function) else function


def _has_products_and_sums(function: ir.Function) -> bool:
    def has(kind: object) -> bool:
        return any(node.dtype.is_float for node in ir.find(function, kind))

    return has(ir.Mul | ir.Div) and has(ir.Add | ir.Sub)


def _negated(value: Expr) -> Expr:
    if isinstance(value, FloatImm):
        return value.replace(value=-value.value)
    return value.a if isinstance(value, ir.Neg) else ir.Neg(value)


def _factors(term: Expr) -> tuple[Expr, Expr] | None:
    """Those of a product. A product of constants is left to be folded."""
    match term:
        case ir.Mul(a=a, b=b) if not (isinstance(a, FloatImm) and isinstance(b, FloatImm)):
            return a, b
        case ir.Div(a=a, b=FloatImm(value=by) as b) if math.frexp(by)[0] in (0.5, -0.5):
            if b.ty.round(1 / by) * by == 1:  # a power of two, whose reciprocal is exact
                return a, b.replace(value=1 / by)
        case ir.Neg(a=ir.Mul() as product) if factors := _factors(product):
            return _negated(factors[0]), factors[1]
    return None


def _fused(node: ir.Node) -> ir.Node:
    """`order_effects` has run, so the operands may be evaluated in another order."""
    if not isinstance(node, ir.Add | ir.Sub) or not node.ty.is_float:
        return node
    subtracts = isinstance(node, ir.Sub)
    if factors := _factors(node.a):
        return ir.Call(ops.FMA, (*factors, _negated(node.b) if subtracts else node.b), node.ty)
    if factors := _factors(node.b):
        first = _negated(factors[0]) if subtracts else factors[0]
        return ir.Call(ops.FMA, (first, factors[1], node.a), node.ty)
    return node


def _with_products_at_their_sums(function: ir.Function) -> ir.Function:
    """Move each named product that is only ever added, or subtracted, into its sums."""
    binds = ir.find(function, ir.Bind)
    named = {b.var: b.value for b in binds if b.var.dtype.is_float and _factors(b.value)}
    if not named:
        return function
    uses = Counter(part for node in ir.walk(function.body) for part in node.under if part in named)
    for total in ir.find(function, ir.Add | ir.Sub):
        terms = [term for term in total.under if term in named]
        if terms and not any(map(_factors, total.under)):
            uses[terms[0]] -= 1  # a sum can take only one product
    products: dict[ir.Node, Expr] = {}

    def rule(node: ir.Node) -> ir.Node:
        if not (isinstance(node, ir.Bind) and node.var in named and uses.get(node.var) == 0):
            return products.get(node, node)
        factors, kept = [], []
        for factor in _factors(node.value) or ():
            if factor.under:  # it is read where it was
                kept.append(ir.Bind(ir.Var(f"{node.var.name}_factor", factor.ty), factor))
            factors.append(kept[-1].var if factor.under else factor)
        products[node.var] = ir.Mul(*factors, loc=node.value.loc)
        return ir.SeqStmt(tuple(kept))

    return ir.rewrite(function, rule, ir.Var | ir.Bind)
