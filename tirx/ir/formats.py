"""The conversions in a `printf` format."""

import re

from tirx.ir.dtype import FLOAT64, DType, as_dtype

CONVERSION = re.compile(r"%(?P<flags>[-+ #0]*(?:\*|\d*)(?:\.\d*)?)(?P<size>[hlzjt]*)(?P<kind>.?)")


def conversions(template: str) -> list[re.Match[str]]:
    """Those that take an argument."""
    return [each for each in CONVERSION.finditer(template) if each["kind"] != "%"]


def passed_as(conversion: re.Match[str]) -> DType:
    kind = conversion["kind"] or "d"
    if kind in "aAeEfFgG":
        return FLOAT64
    is_long = conversion["size"].strip("h") or kind in "sp"
    return as_dtype(f"{'' if kind in 'dic' else 'u'}int{64 if is_long else 32}")
