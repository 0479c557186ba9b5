"""Floats that C has no type for. They are kept as their bits, and computed as `float`."""

from tirx import ir
from tirx.backend.c_expressions import C_TYPES, call, infix
from tirx.backend.c_statements import CStatements
from tirx.ir import FLOAT32, FLOAT64, DType
from tirx.printer.document import Doc

# Exponent bits, fraction bits, the code that a larger number becomes, and the first code of a NaN.
_FORMATS = {
    "bfloat16": (8, 7, 0x7F80, 0x7F81),
    "float8_e4m3fn": (4, 3, 0x7E, 0x7F),
    "float8_e5m2": (5, 2, 0x7B, 0x7D),
}
_PACK = """\
static inline unsigned tirx_pack(double x, int exponent_bits, int fraction_bits, unsigned most) {
  const unsigned sign = 1u << (exponent_bits + fraction_bits);
  const int lowest = 2 - (1 << (exponent_bits - 1));
  if (x != x) return sign - 1;
  const int exponent = ilogb(fmin(fmax(fabs(x), ldexp(1, lowest)), 1e300));
  const double steps = rint(ldexp(fabs(x), fraction_bits - exponent));
  const unsigned code = fmin(steps + ldexp(exponent - lowest, fraction_bits), most);
  return signbit(x) ? sign | code : code;
}"""
_UNPACK = """\
static inline float tirx_unpack(unsigned x, int exponent_bits, int fraction_bits, unsigned nan) {
  const unsigned sign = 1u << (exponent_bits + fraction_bits), one = 1u << fraction_bits;
  const unsigned code = x % sign, biased = code / one;
  const int exponent = (biased ? biased : 1) + 1 - (1 << (exponent_bits - 1)) - fraction_bits;
  float size = ldexpf(code % one + (biased ? one : 0), exponent);
  if (code >= nan - nan % one && nan % one == 1) size = INFINITY;
  return code >= nan ? NAN : x & sign ? -size : size;
}"""


class SoftFloats(CStatements):
    TYPES = C_TYPES | {"float16": "_Float16", "bfloat16": "unsigned short"}
    TYPES |= dict.fromkeys(("float8_e4m3fn", "float8_e5m2"), "unsigned char")

    def cast(self, source: DType, target: DType, value: Doc) -> Doc:
        if source is target:
            return value
        if source in _FORMATS:
            exponent, fraction, _, nan = _FORMATS[source]
            self.helpers["tirx_unpack"] = _UNPACK
            body = f"tirx_unpack(x, {exponent}, {fraction}, {nan:#x})"
            return self.cast(
                FLOAT32, target, call(self.helper("widen", FLOAT32, {"x": source}, body), [value])
            )
        if target in _FORMATS:
            exponent, fraction, most, _ = _FORMATS[target]
            self.helpers["tirx_pack"] = _PACK
            body = f"tirx_pack(x, {exponent}, {fraction}, {most:#x})"
            return call(self.helper(f"to_{target}", target, {"x": FLOAT64}, body), [value])
        return super().cast(source, target, value)

    def floating(self, value: float, dtype: DType) -> Doc:
        if dtype in _FORMATS:
            return self.cast(FLOAT32, dtype, super().floating(value, FLOAT32))
        return super().floating(value, dtype)

    def _combine(self, expr: ir.Expr, parts: list[Doc]) -> Doc:
        if not (isinstance(expr, ir.Binary | ir.Neg) and expr.a.dtype in _FORMATS):
            return super()._combine(expr, parts)
        if isinstance(expr, ir.Neg):
            return self.as_type(expr.ty, infix(parts[0], "^", Doc(["0x8000"])))
        wide = type(expr)(*(ir.Cast(FLOAT32, side) for side in (expr.a, expr.b)))
        result = super()._combine(wide, [self.cast(expr.a.dtype, FLOAT32, part) for part in parts])
        return self.cast(wide.ty, expr.ty, result)
