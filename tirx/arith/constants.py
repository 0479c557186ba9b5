"""Constant folding, in Python's own numbers."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tirx import ir
from tirx.ir import Expr, FloatImm, IntImm


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_EXACT: dict[type, Callable[..., Any]] = {
    ir.Add: operator.add,
    ir.Sub: operator.sub,
    ir.Mul: operator.mul,
    ir.EQ: operator.eq,
    ir.NE: operator.ne,
    ir.LT: operator.lt,
    ir.LE: operator.le,
    ir.GT: operator.gt,
    ir.GE: operator.ge,
}
_ON_FLOATS: dict[type, Callable[..., Any]] = _EXACT | {
    ir.Neg: operator.neg,
    ir.Div: operator.truediv,
}
# The simulator uses these too: on NumPy's integers they give what `arrays.OPERATORS` give.
INTEGER_OPERATORS = _EXACT | {ir.FloorDiv: operator.floordiv, ir.FloorMod: operator.mod}
_ON_INTEGERS: dict[type, Callable[..., Any]] = INTEGER_OPERATORS | {
    ir.Neg: operator.neg,
    ir.Div: _quotient,
    ir.Mod: lambda a, b: a - _quotient(a, b) * b,
    ir.Min: min,
    ir.Max: max,
    ir.BitwiseAnd: operator.and_,
    ir.BitwiseOr: operator.or_,
    ir.BitwiseXor: operator.xor,
    ir.BitwiseNot: operator.invert,
    ir.LShift: operator.lshift,
    ir.RShift: operator.rshift,
    ir.And: operator.and_,
    ir.Or: operator.or_,
    ir.Not: operator.not_,
}


def fold_constant(expr: Expr) -> Expr:
    """Work `expr` out, if its constant operands decide it and its result is defined."""
    match expr:
        case ir.Select(condition=IntImm(value=chosen)):
            return expr.true_value if chosen else expr.false_value
        case ir.Cast(ty=ty, value=FloatImm() as source) if ty.is_int:
            return IntImm(ty, ty.saturate(source.value, source.ty.bits))
        case ir.Cast(ty=ty, value=IntImm() | FloatImm() as source):
            # A Python float must hold an integer, or it would be rounded twice.
            is_inexact = ty.is_float and isinstance(source, IntImm) and abs(source.value) > 2**53
            return expr if is_inexact else _cast(source.value, ty)
        case ir.Binary(a=IntImm() | FloatImm() as a, b=IntImm() | FloatImm() as b):
            operands: tuple[float, ...] = (a.value, b.value)
            if isinstance(expr, ir.Division) and b.value == 0:
                return expr
            if isinstance(expr, ir.LShift | ir.RShift) and not 0 <= b.value < a.ty.bits:
                return expr
        case ir.Unary(a=IntImm() | FloatImm() as a):
            operands = (a.value,)
        case _:
            return expr
    function = (_ON_FLOATS if a.ty.is_float else _ON_INTEGERS).get(type(expr))
    return _cast(function(*operands), expr.dtype) if function else expr


def _cast(value: float, ty: ir.DType) -> Expr:
    if ty.is_float:
        return FloatImm(ty, float(value))
    return IntImm(ty, int(bool(value)) if ty.is_bool else ty.wrap(int(value)))


def evaluate(expr: Expr, values: Mapping[ir.Var, int]) -> int | None:
    """The value of an integer expression, or None if `values` does not determine it."""
    if isinstance(expr, ir.Var):
        return values.get(expr)

    def rule(node: Expr) -> Expr:
        if isinstance(node, ir.Var) and node in values:
            return IntImm(node.dtype, values[node])
        return fold_constant(node)

    result = ir.rewrite(expr, rule)
    return result.value if isinstance(result, IntImm) else None


def known_values(bindings: Iterable[ir.Bind]) -> dict[ir.Var, int]:
    """Of those bindings, in order, that are constant integers."""
    known: dict[ir.Var, int] = {}
    for bind in bindings:
        if (value := evaluate(bind.value, known)) is not None:
            known[bind.var] = value
    return known


def may_fold(ty: ir.TensorType) -> bool:
    return ty.layout is not None or not all(isinstance(extent, IntImm) for extent in ty.shape)


def folded_type(ty: ir.TensorType, known: Mapping[ir.Var, int]) -> ir.TensorType:
    def rule(node: ir.Node) -> ir.Node:
        if isinstance(node, Expr) and not isinstance(node, IntImm):
            if (value := evaluate(node, known)) is not None:
                return IntImm(node.dtype, value, loc=node.loc)
        return node

    return ir.rewrite(ty, rule)
