"""Where GT4Py's arithmetic is not that of `tirx.stencil`."""

import ast
from collections.abc import Callable
from functools import reduce

from tirx import ir
from tirx.ir import Expr, SeqStmt
from tirx.ir.operators import select, unify
from tirx.script import tirx as T
from tirx.stencil.formulas import Steps, assigned, formula
from tirx.stencil.mathematics import Functions, functions, has_float

_COMMON = functions(ir.FLOAT32)  # the least type that NumPy has each function for


@formula
def _minimum(steps: Steps, a: Expr, b: Expr) -> Expr:
    return select(ir.Or(a < b, T.isnan(a)), a, b)


@formula
def _maximum(steps: Steps, a: Expr, b: Expr) -> Expr:
    return select(ir.Or(a > b, T.isnan(a)), a, b)


@formula
def _integer_power(steps: Steps, base: Expr, exponent: Expr) -> Expr:
    message = "an integer cannot be raised to the negative power {}"
    steps.append(ir.AssertStmt(exponent >= 0, message, values=(exponent,)))
    one, two = (ir.const(n, base.dtype) for n in (1, 2))
    result, square = steps.mutable("power", one), steps.mutable("square", base)
    rest = steps.mutable("exponent", exponent)
    body = (
        assigned(result, select(ir.EQ(rest % two, one), result * square, result)),
        assigned(square, square * square),
        assigned(rest, rest // two),
    )
    steps.append(ir.While(rest > 0, SeqStmt(body)))
    return result


def _power(a: Expr, b: Expr) -> Expr:
    if has_float(a, b):
        return _COMMON[ast.Pow](a, b)
    return _integer_power(*unify(a, b, at_least=ir.as_dtype("int8")))


def _passing_on_nan(name: str, of_floats: Callable[..., Expr]) -> Callable[..., Expr]:
    def of_two(a: Expr, b: Expr) -> Expr:
        return of_floats(*unify(a, b)) if has_float(a, b) else _COMMON[name](a, b)

    return lambda *values: reduce(of_two, values)


def _keeping_integers(name: str) -> Callable[[Expr], Expr]:
    return lambda x: _COMMON[name](x) if has_float(x) else x


def functions_for(integer: ir.DType, real: ir.DType) -> Functions:
    """`integer` and `real` are what `int` and `float` mean."""
    return {
        **_COMMON,
        **{name: _keeping_integers(name) for name in ("floor", "ceil", "trunc")},
        ast.Pow: _power,
        "min": _passing_on_nan("min", _minimum),
        "max": _passing_on_nan("max", _maximum),
        "int": integer,
        "float": real,
    }
