"""Element types."""

from __future__ import annotations

import math
import re
import struct
from functools import cache
from typing import TYPE_CHECKING, Any

from tirx.diagnostics import error, nearest

if TYPE_CHECKING:
    from tirx.ir.expr import Expr

INTEGER_NAMES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
# Significant bits and the largest exponent.
_FLOATS = {"float16": (11, 15), "bfloat16": (8, 127), "float32": (24, 127), "float64": (53, 1023)}
_OPAQUE = ("int128", "uint128")  # they are stored and given to PTX, but have no arithmetic
SCALAR_NAMES = ("bool", *INTEGER_NAMES, *_FLOATS, *_OPAQUE)
TYPE_NAME = re.compile(rf"({'|'.join(SCALAR_NAMES)})(?:x([1-9][0-9]?))?")


class DType(str):
    """A scalar or vector type. It equals its name, and calling it converts: `T.float32(x)`.

    There is one object for each type, so compiler code compares with `is`.
    """

    name: str  # of one lane
    bits: int
    lanes: int
    is_int: bool  # signed or not, but not bool
    is_unsigned: bool
    is_float: bool
    is_bool: bool
    lowest: int  # the range of an integer or bool
    highest: int

    def __call__(self, value: Any) -> Expr:
        from tirx.ir.operators import convert

        return convert(value, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (str(self),)

    @property
    def element(self) -> DType:
        return _dtype(self.name, 1)

    @property
    def bytes(self) -> int:
        return self.bits * self.lanes // 8

    @property
    def largest_float(self) -> float:
        digits, exponent = _FLOATS[self.name]
        return math.ldexp(2 - 2.0 ** (1 - digits), exponent)

    def with_lanes(self, lanes: int) -> DType:
        return _dtype(self.name, lanes)

    def holds(self, value: int) -> bool:
        return self.lowest <= value <= self.highest

    def wrap(self, value: int) -> int:
        """`value` as two's complement arithmetic leaves it."""
        return (value - self.lowest) % (self.highest - self.lowest + 1) + self.lowest

    def round(self, value: float) -> float:
        """The nearest number of this floating type, ties to even."""
        if self.bits == 64 or value == 0 or not math.isfinite(value):
            return float(value)
        digits, exponent = _FLOATS[self.name]
        if abs(value) < 2.0 ** (exponent + 1):
            last_place = max(math.frexp(value)[1], 2 - exponent) - digits
            size = math.ldexp(round(math.ldexp(abs(value), -last_place)), last_place)
            if size <= self.largest_float:
                return math.copysign(size, value)
        return math.copysign(math.inf, value)

    def shortest(self, value: float) -> str:
        """The fewest digits that read back as the finite `value`."""
        for digits in range(1, 17):
            if self.round(near := float(f"{value:.{digits}g}")) == value:
                return repr(near)
        return repr(value)


@cache
def _dtype(name: str, lanes: int) -> DType:
    made = DType(name if lanes == 1 else f"{name}x{lanes}")
    made.name, made.lanes = name, lanes
    made.bits = {"bool": 8, "void": 0}.get(name) or int(re.sub(r"\D", "", name) or 0)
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
    if re.match(r"float[468]_", text):
        raise error("not-supported", f"the type `{text}` is not supported")
    raise error("type-mismatch", f"`{text}` is not a type", help=nearest(text, SCALAR_NAMES))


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
