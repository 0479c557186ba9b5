"""What each operator and each built-in function of a stencil makes of its operands."""

import ast
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from tirx import ir
from tirx.ir import FLOAT64, INT64, Expr, ops
from tirx.ir.operators import as_condition, unify
from tirx.script import tirx as T
from tirx.stencil import special_functions

# By the class of an operator's syntax, or by a function's name.
Functions = dict[type | str, Callable[..., Expr]]
_SPECIAL = ("cbrt", "erfc", "gamma", "round_away_from_zero")


def has_float(*values: Expr) -> bool:
    return any(value.dtype.is_float for value in values)


def _remainder(a: Expr, b: Expr) -> Expr:
    return special_functions.remainder(*unify(a, b)) if has_float(a, b) else a % b


def functions(real: ir.DType) -> Functions:
    """`real` is what integers become where floats are needed, as in `1 / 3`."""

    def floats(*values: Expr) -> list[Expr]:
        return unify(*values, at_least=ir.BOOL if has_float(*values) else real)

    def of_floats(function: Callable[..., Expr]) -> Callable[[Expr], Expr]:
        return lambda x: function(*floats(x))

    def power(a: Expr, b: Expr) -> Any:
        if isinstance(b, ir.IntImm) and 1 <= b.value <= (3 if a.dtype.is_float else 16):
            return reduce(operator.mul, [a] * b.value)
        return T.pow(*floats(a, b))

    return {
        ast.Add: operator.add,
        ast.Sub: operator.sub,
        ast.Mult: operator.mul,
        ast.Div: lambda a, b: ir.Div(*floats(a, b)),
        ast.FloorDiv: lambda a, b: T.floor(a / b) if has_float(a, b) else a // b,
        ast.Mod: _remainder,
        ast.Pow: power,
        ast.Lt: operator.lt,
        ast.LtE: operator.le,
        ast.Gt: operator.gt,
        ast.GtE: operator.ge,
        ast.Eq: operator.eq,
        ast.NotEq: operator.ne,
        ast.And: lambda a, b: ir.And(as_condition(a), as_condition(b)),
        ast.Or: lambda a, b: ir.Or(as_condition(a), as_condition(b)),
        ast.Not: lambda a: ir.Not(as_condition(a)),
        ast.USub: operator.neg,
        ast.UAdd: operator.pos,
        **{name: of_floats(getattr(T, name)) for name in (*ops.UNARY_MATH, *ops.FLOAT_TESTS)},
        **{name: of_floats(getattr(special_functions, name)) for name in _SPECIAL},
        **{name: ir.as_dtype(name) for name in ("int32", "int64", "float32", "float64")},
        "int": INT64,
        "float": FLOAT64,
        "abs": lambda x: T.abs(x),
        "min": lambda a, b, *more: reduce(T.min, (a, b, *more)),
        "max": lambda a, b, *more: reduce(T.max, (a, b, *more)),
        "mod": _remainder,
    }


FUNCTIONS = functions(FLOAT64)
BUILTINS = [name for name in FUNCTIONS if isinstance(name, str)]
