"""C's `printf`, once for each thread."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tirx.arith.arrays import numpy_type
from tirx.ir.formats import CONVERSION, conversions, passed_as


def argument_types(template: str) -> list[tuple[np.dtype[Any], bool]]:
    """How each argument is passed, and whether it points to text."""
    return [(numpy_type(passed_as(each)), each["kind"] == "s") for each in conversions(template)]


def _formatted(template: str, values: list[Any]) -> str:
    def convert(conversion: re.Match[str]) -> str:
        kind = conversion["kind"]
        if kind == "%" or not values:
            return "%" if kind == "%" else conversion[0]
        value = values.pop(0)
        if kind == "s" or isinstance(value, str):
            return f"%{conversion['flags']}s" % (value,)
        value = np.asarray(value).astype(numpy_type(passed_as(conversion))).item()
        if kind in "aAp":
            return hex(value) if kind == "p" else float(value).hex()
        value = value & 0xFF if kind == "c" else value
        return f"%{conversion['flags']}{kind if kind in 'cdiouxXeEfFgG' else 'd'}" % (value,)

    return CONVERSION.sub(convert, template)


def write(template: str, columns: Sequence[Sequence[Any]], threads: int) -> None:
    """`columns` has each argument's value in each thread."""
    for thread in range(threads):
        print(_formatted(template, [column[thread] for column in columns]), end="")
