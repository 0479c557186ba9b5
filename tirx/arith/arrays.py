"""What each operator means, on NumPy values: the executable definition of the IR.

Callers silence NumPy's warnings with `np.errstate`, and check divisors themselves.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tirx import ir
from tirx.arith import rounding
from tirx.ir import DType, ops

Values = Any  # a NumPy array, or a NumPy scalar that stands for all of its elements


@cache
def numpy_type(dtype: DType) -> np.dtype[Any]:
    """The type of one lane."""
    if dtype.name == "bfloat16" or dtype.is_narrow_float:
        import ml_dtypes

        extension: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype.name))
        return extension
    return np.dtype(f"V{dtype.bytes}" if dtype.bits > 64 else dtype.name)


def is_float(values: Values) -> bool:
    return values.dtype.kind not in "biu"


def divide(a: Values, b: Values) -> Values:
    return a / b if is_float(a) else (a - np.fmod(a, b)) // b


def minimum(a: Values, b: Values) -> Values:
    return -maximum(-a, -b) if is_float(a) else np.minimum(a, b)


def maximum(a: Values, b: Values) -> Values:
    if not is_float(a):
        return np.maximum(a, b)
    return np.where((a == 0) & (b == 0), a + b, np.fmax(a, b))  # the sum is -0.0 only if both are


def cast(values: Values, dtype: DType) -> Values:
    target = numpy_type(dtype)
    if values.itemsize == 1 and is_float(values):
        values = _widened(values)
    if dtype.is_bool:
        return values != 0
    if dtype.is_narrow_float:
        return _narrowed(values.astype(np.float64), dtype)
    if dtype.name == "bfloat16":
        return rounding.narrow(values.astype(np.float64), target)
    if not (dtype.is_int and is_float(values)):
        return values.astype(target)
    exact = values.astype(np.float64)
    is_nan, too_high = np.isnan(exact), exact >= float(dtype.highest + 1)
    inside = np.where(is_nan | too_high, 0, np.maximum(exact, float(dtype.lowest))).astype(target)
    result = np.where(too_high, target.type(dtype.highest), inside)
    return np.where(is_nan, target.type(dtype.saturate(math.nan, 8 * values.itemsize)), result)


def _widened(narrow: Values) -> Values:
    """A GPU ignores the spare bits of a 4- or 6-bit float's byte, and NumPy does not."""
    used = {"float4": 0x0F, "float6": 0x3F}.get(narrow.dtype.name[:6], 0xFF)
    return np.asarray(unsigned(narrow) & used).view(narrow.dtype).astype(np.float32)


def _narrowed(wide: Values, dtype: DType) -> Values:
    """`DType.round`, for arrays."""
    most = dtype.largest_float
    if dtype.is_scale:
        fraction, exponent = np.frexp(np.clip(abs(wide), dtype.smallest_normal, most))
        codes = np.where(np.isnan(wide), 0xFF, exponent - (fraction == 0.5) + 127)
        return codes.astype(np.uint8).view(numpy_type(dtype))
    if not dtype.has_nan:
        wide = np.where(np.isnan(wide), most, wide)
    return rounding.narrow(np.clip(wide, -most, most), numpy_type(dtype))


def unsigned(values: Values) -> Values:
    """The same bits as an unsigned integer."""
    return np.asarray(values).view(f"u{values.dtype.itemsize}")


def leading_zeros(values: Values) -> Values:
    bits, width = unsigned(values), 8 * values.dtype.itemsize
    for step in range(width.bit_length() - 1):
        bits = bits | (bits >> (1 << step))
    return width - np.bitwise_count(bits).astype(np.int32)


def in_double(function: Callable[..., Values]) -> Callable[..., Values]:
    """Computing wide and rounding once is within half a unit of the true value, near enough."""

    def apply(*args: Values) -> Values:
        wide = [arg.astype(np.float64) if is_float(arg) else arg for arg in args]
        return rounding.narrow(function(*wide), args[0].dtype)

    return apply


OPERATORS: dict[type, Callable[..., Values]] = {
    ir.Add: np.add,
    ir.Sub: np.subtract,
    ir.Mul: np.multiply,
    ir.Div: divide,
    ir.Mod: np.fmod,
    ir.FloorDiv: np.floor_divide,
    ir.FloorMod: np.remainder,
    ir.Min: minimum,
    ir.Max: maximum,
    ir.BitwiseAnd: np.bitwise_and,
    ir.BitwiseOr: np.bitwise_or,
    ir.BitwiseXor: np.bitwise_xor,
    ir.LShift: np.left_shift,
    ir.RShift: np.right_shift,
    ir.And: np.logical_and,
    ir.Or: np.logical_or,
    ir.EQ: np.equal,
    ir.NE: np.not_equal,
    ir.LT: np.less,
    ir.LE: np.less_equal,
    ir.GT: np.greater,
    ir.GE: np.greater_equal,
    ir.Neg: np.negative,
    ir.BitwiseNot: np.invert,
    ir.Not: np.logical_not,
}

_RENAMED: dict[str, Callable[..., Values]] = {
    "exp10": lambda x: np.power(10.0, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "round": np.rint,
}


def _sigmoid(x: Values) -> Values:
    """In the steps that it is lowered to, so that lowering does not change a bit of it."""
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    return rounding.narrow((1 / (1 + in_double(np.exp)(-wide))).astype(np.float64), x.dtype)


FUNCTIONS: dict[ir.Op, Callable[..., Values]] = {
    **{
        op: in_double(_RENAMED.get(name) or getattr(np, name))
        for name, op in (ops.UNARY_MATH | ops.BINARY_MATH).items()
        if name not in ("sigmoid", "nextafter")
    },
    **{op: getattr(np, name) for name, op in ops.FLOAT_TESTS.items()},
    ops.UNARY_MATH["sigmoid"]: _sigmoid,
    ops.BINARY_MATH["nextafter"]: np.nextafter,
    ops.FMA: rounding.fma,
    ops.LDEXP: in_double(np.ldexp),
    ops.ABS: np.abs,
    ops.POPCOUNT: lambda x: np.bitwise_count(unsigned(x)).astype(x.dtype),
    ops.CLZ: leading_zeros,
}


def function_for(call: ir.Call) -> Callable[..., Values] | None:
    """What a call with no effects computes from its arguments."""
    if call.op is ops.REINTERPRET and 4 in (call.dtype.bits, call.args[0].dtype.bits):
        return lambda values: np.asarray(unsigned(values) & 0x0F).view(numpy_type(call.dtype))
    if call.op is ops.REINTERPRET:
        return lambda values: np.asarray(values).view(numpy_type(call.dtype))
    function = FUNCTIONS.get(call.op)
    if function and call.op in ops.FLOAT_FUNCTIONS and call.args[0].dtype.bits == 16:
        return lambda *args: cast(
            function(*[a.astype(np.float32) if is_float(a) else a for a in args]), call.dtype
        )
    return function


def evaluate_all(
    expr: ir.Expr, leaf: Callable[[ir.Expr], Values], memo: dict[ir.Node, Values] | None = None
) -> Values:
    """`expr` at many points at once, or None if it cannot be told.

    `leaf` gives the values of a variable, a load or a call that we have no definition of, or None.
    """

    def combine(node: ir.Expr, parts: list[Values]) -> Values:
        if isinstance(node, ir.IntImm | ir.FloatImm):
            return numpy_type(node.ty).type(node.value)
        function = function_for(node) if isinstance(node, ir.Call) else OPERATORS.get(type(node))
        if not (function or isinstance(node, ir.Cast | ir.Select)):
            return leaf(node)
        if node.dtype.lanes > 1 or any(part is None for part in parts):
            return None
        if function:
            return function(*parts)
        return cast(parts[0], node.ty) if isinstance(node, ir.Cast) else np.where(*parts)

    with np.errstate(all="ignore"):
        return ir.fold(expr, combine, memo)
