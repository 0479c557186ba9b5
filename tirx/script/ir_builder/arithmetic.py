"""Arithmetic, conversions and mathematical functions."""

import math
from collections.abc import Callable
from functools import reduce
from numbers import Integral
from typing import Any

from tirx import ir
from tirx.diagnostics import error
from tirx.ir import INT32, Expr, operators, ops
from tirx.ir.expr import number_type
from tirx.ir.operators import integer
from tirx.ir.precision import untyped_parts


def _named(name: str, function: Callable[..., Expr]) -> Callable[..., Expr]:
    function.__name__ = function.__qualname__ = name  # Python names it in an arity error
    return function


def _float_call(op: ir.Op, *values: Any) -> Expr:
    args = operators.as_floats(*values)
    ty = args[0].dtype
    if op.name == "nextafter" and ty.bits == 16:  # it would step in float32, and round back
        raise error("not-supported", f"`T.nextafter` is not supported for {ty}")
    return ir.Call(op, args, ir.BOOL.with_lanes(ty.lanes) if op.name in ops.FLOAT_TESTS else ty)


def unary(name: str) -> Callable[[Any], Expr]:
    op = ops.UNARY_MATH.get(name) or ops.FLOAT_TESTS[name]
    return _named(name, lambda x: _float_call(op, x))


def rounding(name: str) -> Callable[[Any], Expr]:
    """An integer is its own floor, and keeps its type."""
    of_float = unary(name)
    return _named(name, lambda x: x if (x := ir.as_expr(x)).dtype.is_int else of_float(x))


def binary(name: str) -> Callable[[Any, Any], Expr]:
    return _named(name, lambda x, y: _float_call(ops.BINARY_MATH[name], x, y))


def operator(name: str, kind: type[ir.Binary]) -> Callable[[Any, Any], Expr]:
    return _named(name, lambda a, b: operators.binary(kind, a, b))


def fma(x: Any, y: Any, z: Any) -> Expr:
    """`x * y + z`, rounded once."""
    return _float_call(ops.FMA, x, y, z)


def ldexp(x: Any, exponent: Any) -> Expr:
    (value,) = operators.as_floats(x)
    power = ir.convert(exponent, INT32.with_lanes(value.dtype.lanes))
    return ir.Call(ops.LDEXP, (value, power), value.dtype)


def _integer(name: str, value: Any) -> Expr:
    expr = ir.as_expr(value)
    if not number_type(expr, None).is_int:
        raise error("type-mismatch", f"`T.{name}` takes an integer, not {expr.dtype}")
    return expr


def popcount(x: Any) -> Expr:
    """The number of bits that are set."""
    value = _integer("popcount", x)
    return ir.Call(ops.POPCOUNT, (value,), value.dtype)


def clz(x: Any) -> Expr:
    """The number of zero bits above the highest set one."""
    value = _integer("clz", x)
    return ir.Call(ops.CLZ, (value,), INT32.with_lanes(value.dtype.lanes))


def truncdiv(a: Any, b: Any) -> Expr:
    """C's `/`, which rounds towards zero."""
    return operators.binary(ir.Div, *(_integer("truncdiv", x) for x in operators.unify(a, b)))


def ceildiv(a: Any, b: Any) -> Expr:
    """`a / b` rounded up, for a positive `b`."""
    a, b = (x if isinstance(x, Integral) else ir.as_expr(x) for x in (a, b))
    if isinstance(a, Expr) or isinstance(b, Expr):
        return operators.binary(ir.FloorDiv, a + b - 1 if isinstance(b, Expr) else a + (b - 1), b)
    return _integer("ceildiv", -(-a // b))


def bitwise_not(x: Any) -> Expr:
    return ~ir.as_expr(x)


def logical_not(x: Any) -> Expr:
    return ir.Not(ir.as_expr(x))


def logical_and(first: Any, *rest: Any) -> Expr:
    return reduce(ir.And, map(ir.as_expr, rest), ir.as_expr(first))


def logical_or(first: Any, *rest: Any) -> Expr:
    return reduce(ir.Or, map(ir.as_expr, rest), ir.as_expr(first))


def likely(condition: Any) -> Expr:
    """`condition`, unchanged."""
    return operators.as_condition(condition)


def gpu_thread_filter(var: Any, pred: Any) -> Expr:
    """`pred`, unchanged. It tells the reference's passes which threads a branch keeps."""
    return operators.as_condition(pred)


def undef(*, ty: Any = None) -> Expr:
    """A value that does not matter. It is zero."""
    return ir.const(0, ty or INT32)


def cast(value: Any, dtype: Any = None, *, ty: Any = None) -> Expr:
    return operators.cast(value, dtype or ty)


def immediate(ty: Any, value: Any) -> Expr:
    return ir.convert(value, ty)


def Cast(ty: Any, value: Any) -> Expr:
    """The conversion as a node of its own, even of a constant."""
    if isinstance(value, float) or (isinstance(value, Expr) and untyped_parts(value)):
        return operators.cast(value, ty)  # or else it would be rounded to float32 on the way
    return ir.Cast(ir.as_dtype(ty), ir.as_expr(value))


def reinterpret(value: Any, *, ty: Any) -> Expr:
    """The same bits as another type of the same size."""
    source = ir.as_expr(value)
    if getattr(ty, "__name__", ty) == "handle":  # `T.handle`, or its name
        ty = ir.PointerType(ir.as_dtype("uint8"), getattr(source.ty, "scope", "global"))
    if isinstance(ty, ir.PointerType) or isinstance(source.ty, ir.PointerType):
        wanted = ty if isinstance(ty, ir.PointerType) else ir.as_dtype(ty)
        for each in (source.ty, wanted):
            if not isinstance(each, ir.PointerType) and each not in (ir.UINT64, ir.INT64):
                raise error("type-mismatch", f"the bits of a pointer are a uint64, not a {each}")
        return ir.Call(ops.POINTER_CAST, (source,), wanted)
    given, dtype = number_type(source, None), ir.as_dtype(ty)
    if given.bits * given.lanes == dtype.bits * dtype.lanes and given.lanes != dtype.lanes:
        from tirx.script.ir_builder.vectors import repack  # which is built on this module

        return repack(source, dtype)  # type: ignore[no-any-return]
    # Lane by lane, a 4-bit float is the low half of a byte.
    is_alike = (given.element.bytes, given.lanes) == (dtype.element.bytes, dtype.lanes)
    if not is_alike or given.is_bool or dtype.is_bool:
        raise error("type-mismatch", f"the bits of a {given} are not a {dtype}")
    return ir.Call(ops.REINTERPRET, (source,), dtype)


def min_value(ty: Any) -> Expr:
    """The lowest finite value of a type."""
    if (dtype := ir.as_dtype(ty)).is_scale:
        return ir.const(dtype.smallest_normal, dtype)
    return ir.const(-dtype.largest_float if dtype.is_float else dtype.lowest, dtype)


def max_value(ty: Any) -> Expr:
    dtype = ir.as_dtype(ty)
    return ir.const(dtype.largest_float if dtype.is_float else dtype.highest, dtype)


def infinity(ty: Any) -> Expr:
    return ir.const(math.inf, ir.as_dtype(ty))


def _lanes(lanes: Any) -> int:
    if not 2 <= (count := integer(lanes, "a number of lanes")) <= 64:
        raise error("bad-call", f"a vector has 2 to 64 lanes, not {count}")
    return count


def Ramp(base: Any, stride: Any, lanes: Any) -> Expr:
    """The vector `base, base + stride, ...`. As a last index it loads or stores a vector."""
    first, step = operators.unify(base, stride)
    return ir.Ramp(first, step, _lanes(lanes))


def Broadcast(value: Any, lanes: Any) -> Expr:
    return ir.Broadcast(ir.as_expr(value), _lanes(lanes))


def checked_index(index: Any, extent: Any, name: str) -> Expr:
    """`index`, or a fault if it is outside `[0, extent)`. The `check_bounds` pass writes these."""
    value = _integer("checked_index", index)
    args = value, _integer("checked_index", extent), ir.StringImm(name)
    return ir.Call(ops.CHECKED_INDEX, args, value.dtype)
