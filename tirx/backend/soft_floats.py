"""Floats that a target has no type for. They are kept as their bits, and computed as `float`."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from tirx.arith import arrays
from tirx.backend.c_expressions import call
from tirx.backend.packed_elements import PackedElements
from tirx.ir import FLOAT32, FLOAT64, DType
from tirx.printer.document import Doc

_PACK = """\
{inline} unsigned tirx_pack(double x, int fraction_bits, int lowest, unsigned most) {{
  int exponent;
  frexp(fmin(fmax(fabs(x), ldexp(1.0, lowest)), 1e300), &exponent);
  const double steps = rint(ldexp(fabs(x), fraction_bits + 1 - exponent));
  return fmin(steps + ldexp(exponent - 1.0 - lowest, fraction_bits), (double)most);
}}"""
_UNPACK = """\
{inline} float tirx_unpack(unsigned code, int fraction_bits, int lowest) {{
  const int one = 1 << fraction_bits, biased = code >> fraction_bits;
  const int exponent = (biased ? biased - 1 : 0) + lowest - fraction_bits;
  return ldexpf(code % one + (biased ? one : 0), exponent);
}}"""


class _Codes(NamedTuple):
    sign: int
    largest: int  # of a finite number
    overflow: int  # what a larger number becomes
    nan: int  # what a NaN becomes
    has_infinity: bool  # which is the code after the largest


@cache
def _codes(dtype: DType) -> _Codes:
    most = dtype.largest_float
    with np.errstate(all="ignore"):
        made = arrays.cast(np.array([most, -most, math.inf, math.nan]), dtype)
        largest, lowest, overflow, nan = arrays.unsigned(made).tolist()
        beyond = np.array(largest + 1, f"u{made.itemsize}").view(made.dtype).astype(np.float32)
    sign = lowest - largest
    # A GPU's NaN has all its bits set but the sign.
    nan = sign - 1 if dtype.has_nan and nan != sign else nan
    return _Codes(sign, largest, overflow, nan, bool(np.isinf(beyond)))


class SoftFloats(PackedElements):
    SOFT: tuple[str, ...] = ()

    def cast(self, source: DType, target: DType, value: Doc) -> Doc:
        if source is target:
            return value
        if source in self.SOFT:
            widen = self.helper("widen", FLOAT32, {"x": source}, self._widened(source))
            return self.cast(FLOAT32, target, call(widen, [value]))
        if target in self.SOFT:
            narrow = self.helper(f"to_{target}", target, {"x": FLOAT64}, *self._narrowed(target))
            return call(narrow, [self.cast(source, FLOAT64, value)])
        return super().cast(source, target, value)

    def _widened(self, dtype: DType) -> str:
        nan, infinity = (self.not_finite(is_nan, FLOAT32).text for is_nan in (True, False))
        if dtype.is_scale:
            return f"x == 0xff ? {nan} : ldexpf(1, x - 127)"
        self.helpers["tirx_unpack"] = _UNPACK.format(inline=self.INLINE)
        codes = _codes(dtype)
        code = f"(x & {codes.sign - 1:#x})"
        size = f"tirx_unpack({code}, {_precision(dtype)})"
        if codes.has_infinity:
            size = f"({code} == {codes.largest + 1:#x} ? {infinity} : {size})"
        number = f"(x & {codes.sign:#x} ? -1 : 1) * {size}"
        if codes.nan == codes.sign:
            return f"x == {codes.nan:#x} ? {nan} : {number}"
        last = codes.largest + codes.has_infinity
        return f"{code} > {last:#x} ? {nan} : {number}" if dtype.has_nan else number

    def _narrowed(self, dtype: DType) -> tuple[str, str]:
        """An expression, and a statement that goes before it."""
        if dtype.is_scale:
            split = "int e; const double m = frexp(fmin(fmax(fabs(x), 0x1p-127), 0x1p127), &e);"
            return "x != x ? 0xff : e + 127 - (m == 0.5)", split
        self.helpers["tirx_pack"] = _PACK.format(inline=self.INLINE)
        codes = _codes(dtype)
        is_negative = "signbit(x)" + " && code" * (codes.nan == codes.sign)
        return (
            f"x != x ? {codes.nan:#x} : {is_negative} ? {codes.sign:#x} | code : code",
            f"const unsigned code = tirx_pack(x, {_precision(dtype)}, {codes.overflow:#x});",
        )

    def floating(self, value: float, dtype: DType) -> Doc:
        if dtype in self.SOFT:
            return self.cast(FLOAT32, dtype, super().floating(value, FLOAT32))
        return super().floating(value, dtype)


def _precision(dtype: DType) -> str:
    """The bits of the fraction, and the exponent of the smallest normal number."""
    return f"{dtype.significant_bits - 1}, {int(math.log2(dtype.smallest_normal))}"
