"""Text with run-time values in it: a template as for `str.format`, with `{}` for each value.

Only the format specs that a GPU's `printf` can honour are allowed.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string import Formatter

from tirx.diagnostics import error
from tirx.ir.dtype import DType

_SPEC = re.compile(
    r"(?: ?(?P<align>[<>]))?(?P<sign>[-+ ]?)(?P<alternate>#?)(?P<zero>0?)(?P<width>\d*)"
    r"(?P<precision>(?:\.\d+)?)(?P<kind>[doxXeEfFgG]?)"
)


@dataclass(frozen=True)
class Spec:
    """The parts of a format spec, as they are written."""

    align: str
    sign: str
    alternate: str
    zero: str
    width: str
    precision: str
    kind: str

    @property
    def is_for_floats(self) -> bool:
        return self.kind in tuple("eEfFgG")


def parsed(spec: str) -> Spec:
    if not (found := _SPEC.fullmatch(spec)):
        hint = "one has `<` or `>`, a sign, `#`, `0`, a width, a precision, and one of `doxXeEfFgG`"
        raise error("bad-call", f"a kernel cannot print with the format `{spec}`", help=hint)
    return Spec(**found.groupdict(""))


def check_spec(text: str, dtype: DType) -> None:
    spec, hint = parsed(text), ""
    if dtype.is_float and text and not spec.is_for_floats:
        hint = "end it with `f`, `e` or `g`"
    elif spec.precision and not spec.is_for_floats:
        hint = "an integer has no precision"
    elif spec.align and spec.zero:
        hint = "pad either with zeros or with spaces"
    elif spec.width and not (spec.zero or spec.align == "<" or spec.is_for_floats):
        # C puts spaces before a sign only for its signed decimals, and has other prefixes.
        is_decimal = spec.kind in ("", "d")
        has_lead = spec.sign.strip("-") or dtype.lowest or (spec.alternate and not is_decimal)
        if has_lead and (dtype == "uint64" or not is_decimal):
            hint = f"pad it with zeros, as in `0{spec.width}{spec.kind}`"
    if hint:
        raise error("bad-call", f"a kernel cannot print a {dtype} as `{text}`", help=hint)


def escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def pieces(template: str) -> Iterator[tuple[str, str | None]]:
    """Each stretch of plain text, and the spec of the value after it if there is one."""
    return ((text, spec) for text, _, spec, _ in Formatter().parse(template))


def digits_shown(dtype: DType) -> int:
    """At most, of a float that has no spec. `printf` cannot look for the fewest by itself."""
    return 15 if dtype.bits == 64 else 14


def _shortest(value: float, dtype: DType) -> float:
    """The number with the fewest decimal places that a narrow float reads back from."""
    if dtype.bits == 64 or not math.isfinite(value):
        return value
    scale = 1.0 if abs(value) < 1e14 else 1e-38
    while dtype.round(near := math.copysign(round(value * scale) / scale, value)) != value:
        scale *= 10
    return near


def _formatted(value: float, spec: str, dtype: DType) -> str:
    if not dtype.is_float:
        return format(bool(value) if dtype.is_bool else int(value), spec)
    if spec:
        return format(
            float(value), spec if math.isfinite(value) else re.sub(r"^([-+ #]*)0", r"\1", spec)
        )
    digits, value = digits_shown(dtype), _shortest(float(value), dtype)
    is_whole = abs(value) < 10**digits and value.is_integer()
    return f"{value:.{digits}g}{'.0' if is_whole else ''}"


def filled(template: str, values: Sequence[float], types: Sequence[DType]) -> str:
    """What every device prints."""
    given, parts = zip(values, types, strict=True), []
    for text, spec in pieces(template):
        parts.append(text)
        if spec is not None:
            value, dtype = next(given)
            parts.append(_formatted(value, spec, dtype))
    return "".join(parts)
