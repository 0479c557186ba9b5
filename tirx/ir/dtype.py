"""Element types."""

from __future__ import annotations

import math
import re
import struct
import sys
from functools import cache
from typing import TYPE_CHECKING, Any

from tirx.diagnostics import TirxError, error
from tirx.diagnostics.spellings import unknown_type

if TYPE_CHECKING:
    from tirx.ir.expr import Expr

INTEGER_NAMES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
# Significant bits, the exponent of the smallest normal number, and the largest number.
_FLOATS = {
    "float16": (11, -14, 65504.0),
    "bfloat16": (8, -126, float.fromhex("0x1.fep127")),
    "float32": (24, -126, float.fromhex("0x1.fffffep127")),
    "float64": (53, -1022, sys.float_info.max),
    "float8_e4m3fn": (4, -6, 448.0),
    "float8_e5m2": (3, -14, 57344.0),
    "float8_e8m0fnu": (1, -127, 2.0**127),
    "float6_e2m3fn": (4, 0, 7.5),
    "float6_e3m2fn": (3, -2, 28.0),
    "float4_e2m1fn": (2, 0, 6.0),
    "float8_e3m4": (5, -2, 15.5),
    "float8_e4m3": (4, -6, 240.0),
    "float8_e4m3fnuz": (4, -7, 240.0),
    "float8_e4m3b11fnuz": (4, -10, 30.0),
    "float8_e5m2fnuz": (3, -15, 57344.0),
}
NARROW_FLOAT_NAMES = tuple(name for name in _FLOATS if "_" in name)
_OPAQUE = ("int128", "uint128")  # they are stored and given to PTX, but have no arithmetic
_UNNAMED_BITS = {"bool": 8, "float6_e2m3fn": 8, "float6_e3m2fn": 8, "tensormap": 1024}
SCALAR_NAMES = ("bool", *INTEGER_NAMES, *_FLOATS, *_OPAQUE)
TYPE_NAME = re.compile(rf"({'|'.join(SCALAR_NAMES)})(?:x([1-9][0-9]?))?")


class DType(str):
    """A scalar or vector type. It equals its name, and calling it converts: `T.float32(x)`.

    There is one object for each type, so compiler code compares with `is`.
    """

    name: str  # of one lane
    bits: int  # that a lane is stored in, so 8 for a float6
    lanes: int
    is_int: bool  # signed or not, but not bool
    is_unsigned: bool
    is_float: bool
    is_bool: bool
    lowest: int  # the range of an integer or bool
    highest: int

    def __call__(self, value: Any = ..., *, is_size_var: bool = False) -> Expr:
        """With no value, a new variable, which takes the name that it is assigned to."""
        from tirx.ir import Var, operators

        return Var("", self) if value is ... else operators.cast(value, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (str(self),)

    @property
    def element(self) -> DType:
        return _dtype(self.name, 1)

    @property
    def bytes(self) -> int:
        """Of one value on its own. A tensor that `is_packed` needs less for each element."""
        return (self.bits * self.lanes + 7) // 8

    @property
    def is_packed(self) -> bool:
        """Whether a tensor has two elements in each byte, the first in the low bits."""
        return self.bits * self.lanes == 4

    @property
    def significant_bits(self) -> int:
        return _FLOATS[self.name][0]

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1, _FLOATS[self.name][1])

    @property
    def largest_float(self) -> float:
        return _FLOATS[self.name][2]

    @property
    def is_narrow_float(self) -> bool:
        """These are stored and converted; arithmetic on them is done in float32."""
        return self.is_float and self.bits <= 8

    @property
    def is_scale(self) -> bool:
        """Whether its numbers are the powers of two, with no sign and no zero."""
        return self.name == "float8_e8m0fnu"

    @property
    def has_nan(self) -> bool:
        return self.is_float and not self.name.startswith(("float4_", "float6_"))

    def with_lanes(self, lanes: int) -> DType:
        return _dtype(self.name, lanes)

    def holds(self, value: int) -> bool:
        return self.lowest <= value <= self.highest

    def wrap(self, value: int) -> int:
        """`value` as two's complement arithmetic leaves it."""
        return (value - self.lowest) % (self.highest - self.lowest + 1) + self.lowest

    def saturate(self, value: float, source_bits: int = 32) -> int:
        """A float as this integer type: cut towards zero, and kept in range.

        As on a GPU, a NaN gives 0, or only the top bit if either type has 64 bits.
        """
        if math.isnan(value):
            return self.wrap(1 << self.bits - 1) if 64 in (self.bits, source_bits) else 0
        return int(min(max(value, self.lowest), self.highest))

    def round(self, value: float) -> float:
        """The nearest number of this floating type, ties to even. Narrow floats saturate."""
        if self.is_narrow_float:
            return self._round_narrow(value)
        return self._nearest(value)

    def _round_narrow(self, value: float) -> float:
        """As CUDA's constructors do."""
        if math.isnan(value):
            return value if self.has_nan else self.largest_float
        size = min(abs(value), self.largest_float)
        if self.is_scale:  # it rounds up, so that what is divided by it cannot overflow
            fraction, exponent = math.frexp(max(size, self.smallest_normal))
            return math.ldexp(1, exponent - (fraction == 0.5))
        near = self._nearest(math.copysign(size, value))
        return near + 0.0 if self.name.endswith("uz") else near  # those have no negative zero

    def _nearest(self, value: float) -> float:
        digits, exponent, largest = _FLOATS[self.name]
        if self.bits == 64 or value == 0 or not math.isfinite(value):
            return float(value)
        if abs(value) < 2 * largest:
            last_place = max(math.frexp(value)[1], exponent + 1) - digits
            size = math.ldexp(round(math.ldexp(abs(value), -last_place)), last_place)
            if size <= largest:
                return math.copysign(size, value)
        return math.copysign(math.inf, value)

    def shortest(self, value: float) -> str:
        """The fewest digits that read back as the finite `value`."""
        # Far-off numbers round to a narrow float too, as 100 does to a scale of 128.
        for digits in () if self.is_narrow_float else range(1, 17):
            if self.round(near := float(f"{value:.{digits}g}")) == value:
                return repr(near)
        return repr(value)


@cache
def _dtype(name: str, lanes: int) -> DType:
    made = DType(name if lanes == 1 else f"{name}x{lanes}")
    made.name, made.lanes = name, lanes
    made.bits = _UNNAMED_BITS.get(name) or int(re.sub(r"_.*|\D", "", name) or 0)
    made.is_int, made.is_float = name in INTEGER_NAMES, name in _FLOATS
    made.is_unsigned, made.is_bool = name.startswith("uint"), name == "bool"
    made.lowest = -(1 << made.bits - 1) if name.startswith("int") else 0
    made.highest = made.lowest + (1 << made.bits) - 1 if made.is_int else 1
    return made


def as_dtype(spec: object) -> DType:
    """Read a type given as `T.float32`, `"float32"`, `"float32x4"` or a NumPy type."""
    if isinstance(spec, DType):
        return spec
    text = spec.__name__ if isinstance(spec, type) else str(spec)
    if parts := TYPE_NAME.fullmatch(text):
        return _dtype(parts[1], int(parts[2] or 1))
    if re.match(r"e\dm\d_float8|u?int[124](x|$)|\w+xvscale|custom\[", text):
        raise error("not-supported", f"the type `{text}` is not supported")
    raise TirxError(unknown_type(text, SCALAR_NAMES))


def float_key(value: float) -> bytes:
    """Tells 0.0 from -0.0, and makes NaN equal to itself."""
    return b"nan" if math.isnan(value) else struct.pack("d", value)


VOID = _dtype("void", 1)
BOOL = _dtype("bool", 1)
INT32 = _dtype("int32", 1)
INT64 = _dtype("int64", 1)
UINT32 = _dtype("uint32", 1)
UINT64 = _dtype("uint64", 1)
FLOAT32 = _dtype("float32", 1)
FLOAT64 = _dtype("float64", 1)
TENSOR_MAP = _dtype("tensormap", 1)  # a tensor of rank 0 holds one; it is never a value
