"""Builds expressions from mixed Python and IR operands: literals, promotion and conversion."""

from __future__ import annotations

import math
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any

from tirx.diagnostics import error
from tirx.diagnostics.collection import note_difference
from tirx.ir import ops, precision
from tirx.ir.dtype import BOOL, FLOAT32, INT32, INT64, UINT32, UINT64, DType, as_dtype
from tirx.ir.expr import (
    Binary,
    Bitwise,
    Broadcast,
    Call,
    Cast,
    Div,
    Expr,
    FloatImm,
    IntImm,
    Neg,
    Region,
    Select,
    number_type,
)

# In a tensor expression, a float literal takes the type of the other operand, however narrow.
weak_floats: ContextVar[bool] = ContextVar("weak_floats", default=False)


def const(value: float, dtype: object) -> Expr:
    """The constant `value` of type `dtype`; an error if it does not fit."""
    dtype = as_dtype(dtype)
    if type(value) is int and dtype.is_int and dtype.lanes == 1:
        return IntImm(dtype, value)
    if dtype.lanes > 1:
        return Broadcast(const(value, dtype.element), dtype.lanes)
    if dtype.bits > 64:
        raise error("type-mismatch", f"{dtype} has no constants", help="pack one with `T.ptx.mov`")
    finite = isinstance(value, int) or math.isfinite(value)
    if dtype.is_bool:
        return IntImm(dtype, int(bool(value)))
    if dtype.is_int:
        return IntImm(dtype, dtype.saturate(value) if isinstance(value, float) else int(value))
    if finite and math.isinf(dtype.round(value)):
        limit = f"whose largest value is {dtype.largest_float:g}"
        raise error("literal-overflow", f"{value:g} does not fit {dtype}, {limit}")
    return FloatImm(dtype, float(value))


def python_number(value: object) -> bool | int | float:
    """`value`, which may be a NumPy scalar, as a plain number."""
    if type(value) is int or type(value) is float:
        return value
    if isinstance(value, bool) or type(value).__name__ == "bool":
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    what = "None" if value is None else f"a `{type(value).__name__}`"
    hint = "a slice is not a value; load a vector with `A[T.Ramp(i, 1, 4)]`"
    raise error(
        "type-mismatch",
        f"a number is needed here, not {what}",
        help=hint * isinstance(value, Region),
    )


def as_expr(value: object) -> Expr:
    """A literal on its own is bool, int32 (int64 if it must be) or float32."""
    if isinstance(value, Expr):
        return value
    if type(value) is int and INT32.holds(value):
        return IntImm(INT32, value)
    number = python_number(value)
    return precision.note_source(const(number, _literal_type(number)), number)


def _literal_type(number: float) -> DType:
    if isinstance(number, int) and not isinstance(number, bool):
        return INT32 if INT32.holds(number) else INT64 if number <= INT64.highest else UINT64
    return BOOL if isinstance(number, bool) else FLOAT32


def as_indices(key: Any) -> tuple[Expr, ...]:
    parts = key if isinstance(key, (tuple, list)) else (key,)
    if slice in map(type, parts):
        raise error("type-mismatch", "an index is needed here, not a slice")
    return tuple(map(as_expr, parts))


def convert(value: object, dtype: object) -> Expr:
    """`value` as a `dtype`. Constants are converted on the spot, and scalars fill vectors."""
    ty = as_dtype(dtype)
    if isinstance(value, str) and value.lstrip("+-") in ("inf", "nan"):
        return const(float(value), ty)
    if not isinstance(value, Expr):
        return const(python_number(value), ty)
    if value.ty is ty:
        return value
    source = number_type(value, None)
    if ty.name == "float64" and (parts := precision.untyped_parts(value)):
        return convert(precision.in_float64(parts, convert), ty)
    if source.lanes == 1 and ty.lanes > 1:
        return Broadcast(convert(value, ty.element), ty.lanes)
    if isinstance(value, IntImm) and ty.is_int:
        return IntImm(ty, ty.wrap(value.value))
    if isinstance(value, IntImm | FloatImm) and ty.is_float and value.dtype.bits <= 32:
        return FloatImm(ty, value.value)
    return Cast(ty, value)


def cast(value: object, dtype: object) -> Expr:
    """`convert`, where a script asks for it. A float then keeps the precision that it is given."""
    made = convert(value, dtype)
    return Cast(made.dtype, made) if precision.untyped_parts(made) else made


def common_type(a: DType, b: DType) -> DType:
    """Float beats int, wider beats narrower, and unsigned beats signed at one width."""
    if a is b:
        return a
    if a.lanes != b.lanes and min(a.lanes, b.lanes) > 1:
        raise error("type-mismatch", f"{a} and {b} differ in their number of lanes")
    winner = max(a, b, key=lambda t: (t.is_float, not t.is_bool, t.bits, t.is_unsigned, t.name))
    return winner.with_lanes(max(a.lanes, b.lanes))


def unify(*values: object, keep_narrow: bool = False, at_least: DType = BOOL) -> list[Expr]:
    """Convert operands to their common type.

    An int literal counts as int32, unless `keep_narrow` is set and it fits the other operands.
    A float literal counts as float32, but is rounded only once the type is known.
    """
    ty, literals = at_least, []
    for value in values:
        if isinstance(value, Expr):
            ty = common_type(ty, _computed_as(number_type(value, None)))
        else:
            literals.append(python_number(value))
    for number in literals:
        fits = keep_narrow and ty.is_int and isinstance(number, int) and ty.holds(number)
        if not (fits or (ty.is_float and weak_floats.get())):
            ty = common_type(ty, _literal_type(number))
    return [_promote(value, ty) for value in values]


def _computed_as(ty: DType) -> DType:
    return FLOAT32.with_lanes(ty.lanes) if ty.is_narrow_float else ty


def note_rounding(value: object, ty: DType) -> None:
    if type(value) is float and ty.name == "float64" and FLOAT32.round(value) != value == value:
        note_difference(f"{value} is rounded to float32 first", f"write `T.float64({value})`")


def _promote(value: object, ty: DType) -> Expr:
    note_rounding(value, ty)
    if ty.is_unsigned and not isinstance(value, Expr) and python_number(value) < 0:
        value = as_expr(value)  # it wraps, as a signed operand would
    made = convert(value, ty)
    if not isinstance(value, Expr):
        return precision.note_source(made, python_number(value))
    return made if value.dtype.is_float else precision.note_source(made, value)


def binary(kind: type[Binary], a: object, b: object) -> Expr:
    if isinstance(a, Expr) and (a.ty is INT32 or a.ty is INT64):  # most arithmetic is on indices
        if isinstance(b, Expr) and b.ty is a.ty:
            return kind(a, b)
        if type(b) is int and INT32.holds(b):
            return kind(a, IntImm(a.ty, b))
    if (
        not (isinstance(a, Expr) and isinstance(b, Expr) and a.ty is b.ty)
        or a.dtype.is_narrow_float
    ):
        is_large = any(type(side) is int and not INT32.holds(side) for side in (a, b))
        a, b = unify(a, b, keep_narrow=issubclass(kind, Bitwise))
        if is_large and issubclass(kind, Bitwise) and a.ty is UINT32:
            note_difference("a bit operator refuses so large a literal", "write `T.uint32(...)`")
    if a.dtype.is_bool and kind.TAKES in ("numbers", "integers"):
        a, b = unify(a, b, at_least=INT32)
    return kind(a, b)


def divide(a: object, b: object) -> Expr:
    x, y = unify(a, b)
    if not x.dtype.is_float:
        raise error(
            "type-mismatch",
            "`/` is ambiguous between integers",
            help="use `//`, or convert one side with `T.float32(x)`",
        )
    return Div(x, y)


def negate(value: Expr) -> Expr:
    return Neg(convert(value, INT32) if value.ty is BOOL else unify(value)[0])


def absolute(value: object) -> Expr:
    (x,) = unify(value)
    ty = number_type(x, None)
    return x if ty.is_unsigned or ty.is_bool else Call(ops.ABS, (x,), ty)


def select(condition: object, true_value: object, false_value: object) -> Select:
    """`true_value` if `condition` holds, else `false_value`. Only one side is evaluated."""
    test = as_expr(condition)
    at_least = BOOL.with_lanes(number_type(test, None).lanes)
    return Select(test, *unify(true_value, false_value, keep_narrow=True, at_least=at_least))


def as_floats(*values: object) -> tuple[Expr, ...]:
    """Operands of a floating function: integers become float32."""
    types = [value.dtype for value in values if isinstance(value, Expr)]
    at_least = BOOL if any(ty.is_float for ty in types) else FLOAT32
    return tuple(unify(*values, at_least=at_least))


def as_condition(value: object) -> Expr:
    """A number is true when it is not zero, as in Python."""
    if not isinstance(value, Expr):
        return const(bool(value), BOOL)
    return value if number_type(value, None).is_bool else value != 0


def integer(value: Any, what: str) -> int:
    """A number that has to be known while the program is built."""
    if not hasattr(value, "__index__"):
        raise error("type-mismatch", f"{what} is an integer, not `{value!r}`")
    return int(value)
