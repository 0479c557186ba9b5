"""C's `printf`, once for each thread."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tirx.arith.arrays import numpy_type
from tirx.ir.formats import CONVERSION, conversions, passed_as
from tirx.sim.core.values import Values


def argument_types(template: str) -> list[tuple[np.dtype[Any], bool]]:
    """How each argument is passed, and whether it points to text."""
    types: list[tuple[np.dtype[Any], bool]] = []
    for each in conversions(template):
        if "*" in each["flags"]:  # its width
            types.append((np.dtype(np.int32), False))
        types.append((numpy_type(passed_as(each)), each["kind"] == "s"))
    return types


def _formatted(template: str, values: list[Any]) -> str:
    def convert(conversion: re.Match[str]) -> str:
        kind = conversion["kind"]
        if kind == "%" or not values:
            return "%" if kind == "%" else conversion[0]
        flags = conversion["flags"]
        flags = flags.replace("*", str(values.pop(0))) if "*" in flags else flags
        value = values.pop(0)
        if kind == "s" or isinstance(value, str):
            return f"%{flags}s" % (value,)
        value = np.asarray(value).astype(numpy_type(passed_as(conversion))).item()
        if kind in "aAp":
            return hex(value) if kind == "p" else float(value).hex()
        if not np.isfinite(float(value)):  # C pads a word with spaces
            flags = re.sub(r"^([-+ #]*)0", r"\1", flags)
        value = value & 0xFF if kind == "c" else value
        return f"%{flags}{kind if kind in 'cdiouxXeEfFgG' else 'd'}" % (value,)

    return CONVERSION.sub(convert, template)


def write(template: str, columns: Sequence[Values | list[str]], threads: int) -> None:
    """`columns` has each argument's value in each thread."""
    for thread in range(threads):
        print(_formatted(template, [column[thread] for column in columns]), end="")
