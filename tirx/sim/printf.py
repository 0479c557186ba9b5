"""C's `printf`, once for each thread."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_CONVERSION = re.compile(r"%(?P<flags>[-+ #0]*\d*(?:\.\d*)?)(?P<size>[hlzjt]*)(?P<kind>[a-zA-Z%])")


def argument_types(template: str) -> list[tuple[np.dtype[Any], bool]]:
    """How each argument is passed, and whether it points to text."""
    return [
        (_passed_as(c), c["kind"] == "s")
        for c in _CONVERSION.finditer(template)
        if c["kind"] != "%"
    ]


def _passed_as(conversion: re.Match[str]) -> np.dtype[Any]:
    if conversion["kind"] in "aAeEfFgG":
        return np.dtype(np.float64)
    is_long = conversion["size"].strip("h") or conversion["kind"] in "sp"
    return np.dtype(f"{'i' if conversion['kind'] in 'di' else 'u'}{8 if is_long else 4}")


def _formatted(template: str, values: list[Any]) -> str:
    def convert(conversion: re.Match[str]) -> str:
        kind = conversion["kind"]
        if kind == "%" or not values:
            return "%" if kind == "%" else conversion[0]
        value = values.pop(0)
        if kind == "s" or isinstance(value, str):
            return f"%{conversion['flags']}s" % (value,)
        value = np.asarray(value).astype(_passed_as(conversion)).item()
        if kind in "aAp":
            return hex(value) if kind == "p" else float(value).hex()
        value = value & 0xFF if kind == "c" else value
        return f"%{conversion['flags']}{kind if kind in 'cdiouxXeEfFgG' else 'd'}" % (value,)

    return _CONVERSION.sub(convert, template)


def write(template: str, columns: Sequence[Sequence[Any]], threads: int) -> None:
    """`columns` has each argument's value in each thread."""
    for thread in range(threads):
        print(_formatted(template, [column[thread] for column in columns]), end="")
