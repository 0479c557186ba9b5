"""Correctly rounded floating arithmetic, in PTX's four modes: "rn", "rz", "rm" and "rp".

Narrow types are computed in float64, rounded to odd so that rounding again is harmless. float64
itself goes through exact fractions, one element at a time, except for an `fma` to nearest.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

Values = Any


def _directed(near: Values, excess: Values, mode: str) -> Values:
    """Correct `near`, the nearest result, given the sign of `near - exact`."""
    if mode == "rn":
        return near
    downward = {"rm": True, "rp": False, "rz": (near > 0) | ((near == 0) & ~np.signbit(near))}[mode]
    limit = np.where(downward, -np.inf, np.inf).astype(near.dtype)
    return np.where(np.where(downward, excess > 0, excess < 0), np.nextafter(near, limit), near)


def _to_odd(near: Values, shortfall: Values) -> Values:
    """Where `near` is inexact and even, take its neighbour on the exact value's side."""
    near = np.asarray(near)
    even = near.view(f"u{near.itemsize}") & 1 == 0
    toward = np.copysign(np.inf, shortfall).astype(near.dtype)
    return np.where(even & np.isfinite(near) & (shortfall != 0), np.nextafter(near, toward), near)


def narrow(wide: Values, dtype: np.dtype[Any], mode: str = "rn") -> Values:
    """Round float64 values to `dtype`."""
    if dtype.name.startswith(("bfloat16", "float8", "float6_", "float4_")):
        # NumPy would round to float32 first, and so round twice.
        single = wide.astype(np.float32)
        near = _to_odd(single, wide - single).astype(dtype)
    else:
        near = wide.astype(dtype)
    return near if mode == "rn" else _directed(near, near.astype(np.float64) - wide, mode)


def _exactly(
    near: Values, exact: Callable[..., Fraction], args: tuple[Values, ...], mode: str
) -> Values:
    """Round `exact(*args)` to float64. `near` gives the infinities, NaNs and signed zeros."""

    def one(fallback: float, *operands: float) -> tuple[float, int]:
        try:
            value = exact(*map(Fraction, operands))
        except (OverflowError, ValueError, ZeroDivisionError):
            return fallback, 0
        try:
            nearest = float(value) if value else fallback
        except OverflowError:
            return (math.inf, 1) if value > 0 else (-math.inf, -1)
        return nearest, (nearest > value) - (nearest < value)

    nearest, excess = np.vectorize(one, otypes=[np.float64, np.int8])(near, *args)
    return _directed(nearest, excess, mode)


def _sum_and_error(a: Values, b: Values) -> tuple[Values, Values]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _nearest_fma(a: Values, b: Values, c: Values) -> Values:
    """Boldo and Melquiond's method for float64. It needs the steps to stay in the normal range."""

    def halves(x: Values) -> tuple[Values, Values]:
        high = (scaled := x * (2.0**27 + 1)) - (scaled - x)
        return high, x - high

    (ah, al), (bh, bl), product = halves(a), halves(b), a * b
    product_error = ((ah * bh - product) + ah * bl + al * bh) + al * bl
    total, error = _sum_and_error(c, product)
    rest = _to_odd(*_sum_and_error(error, product_error))
    return np.where(rest == 0, total, total + rest)


def from_integer(values: Values, dtype: np.dtype[Any], mode: str = "rn") -> Values:
    if values.itemsize < 8:
        return narrow(values.astype(np.float64), dtype, mode)
    halves = (values >> 32 << 32).astype(np.float64), (values & 0xFFFFFFFF).astype(np.float64)
    near, lost = _sum_and_error(*halves)
    if dtype == np.float64:
        return _directed(near, -lost, mode)
    return narrow(_to_odd(near, lost), dtype, mode)


def _scalar_fma(a: float, b: float, c: float) -> float:
    """Python rounds a quotient of integers correctly."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c  # even if the product overflows
    (x, per_x), (y, per_y), (z, per_z) = (each.as_integer_ratio() for each in (a, b, c))
    if not (total := x * y * per_z + z * per_x * per_y):
        return a * b + c  # for its sign
    try:
        return total / (per_x * per_y * per_z)
    except OverflowError:
        return math.inf if total > 0 else -math.inf


def _double_fma(a: Values, b: Values, c: Values) -> Values:
    if not (a.ndim or b.ndim or c.ndim):
        return np.float64(_scalar_fma(float(a), float(b), float(c)))
    result = _nearest_fma(a, b, c)
    # A step that overflows leaves no number. One that underflows may have lost digits.
    is_doubtful = ~np.isfinite(result) | ((abs(a * b) < 2.0**-900) & (a != 0) & (b != 0))
    if is_doubtful.any():
        a, b, c = (each[is_doubtful] for each in np.broadcast_arrays(a, b, c))
        is_finite = np.isfinite(a) & np.isfinite(b)
        redone, is_hard = np.where(is_finite, c, a * b + c), is_finite & np.isfinite(c)
        redone[is_hard] = [*map(_scalar_fma, *(each[is_hard].tolist() for each in (a, b, c)))]
        result[is_doubtful] = redone
    return result


def _rounds_alike(wide: Values, near: Values) -> bool:
    """Rounding twice can differ only if the first result is halfway between two float32s."""
    if not wide.ndim:
        return bool(math.frexp(wide)[0] * 2**25 % 1 or near == wide)
    dropped = wide.view(np.uint64).astype(np.uint32) << 3
    if (dropped == 1 << 31).any():
        return False
    # A subnormal has fewer digits, so it is halfway at another place.
    sizes = (near.view(np.uint32) << 1) - 1
    return bool(sizes.min(initial=1 << 24) >> 24)


def fma(a: Values, b: Values, c: Values, mode: str = "rn") -> Values:
    if mode == "rm":  # by symmetry, which also makes an exact zero negative as it should be
        return -fma(-a, b, -c, "rp")
    if a.dtype == np.float64:
        if mode == "rn":
            return _double_fma(a, b, c)
        # A product that overflows must not turn an infinite `c` into NaN.
        near = np.where(np.isfinite(a) & np.isfinite(b) & np.isinf(c), c, a * b + c)
        return _exactly(near, lambda x, y, z: x * y + z, (a, b, c), mode)
    if mode == "rn" and a.dtype in (np.float16, np.float32):
        near = a.dtype.type(wide := np.float64(a) * b + c)
        if a.dtype == np.float16 or _rounds_alike(wide, near):  # float16 has too small a range
            return near
    return narrow(_to_odd(*_sum_and_error(np.float64(a) * b, np.float64(c))), a.dtype, mode)


def add(a: Values, b: Values, mode: str = "rn") -> Values:
    return a + b if mode == "rn" else fma(a, a.dtype.type(1), b, mode)


def multiply(a: Values, b: Values, mode: str = "rn") -> Values:
    if a.dtype == np.float64 and mode != "rn":
        return _exactly(a * b, lambda x, y: x * y, (a, b), mode)
    return narrow(a.astype(np.float64) * b.astype(np.float64), a.dtype, mode)


def divide(a: Values, b: Values, mode: str = "rn") -> Values:
    if a.dtype == np.float64 and mode != "rn":
        return _exactly(a / b, lambda x, y: x / y, (a, b), mode)
    return narrow(a.astype(np.float64) / b.astype(np.float64), a.dtype, mode)


def sqrt(a: Values, mode: str = "rn") -> Values:
    near = np.sqrt(a.astype(np.float64))
    if a.dtype != np.float64 or mode == "rn":
        return narrow(near, a.dtype, mode)

    def excess(root: float, square: float) -> int:
        gap = Fraction(root) ** 2 - Fraction(square) if math.isfinite(root) else 0
        return (gap > 0) - (gap < 0)

    return _directed(near, np.vectorize(excess, otypes=[np.int8])(near, a), mode)
