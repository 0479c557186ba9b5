"""Tensor expressions: say what to compute, then schedule how. `tirx.lower` gives the loops."""

import sys
from typing import Any

from tirx.ir import ops
from tirx.script import tirx as language
from tirx.script.registry import missing
from tirx.te.building import create_prim_func
from tirx.te.reductions import comm_reducer, max, min, sum
from tirx.te.scan import scan
from tirx.te.schedule import Schedule, create_schedule
from tirx.te.stage import Stage
from tirx.te.tensors import (
    Tensor,
    all,
    any,
    compute,
    const,
    placeholder,
    reduce_axis,
    size_var,
    thread_axis,
    var,
)

__all__ = [
    "Schedule",
    "Stage",
    "Tensor",
    "all",
    "any",
    "comm_reducer",
    "compute",
    "const",
    "create_prim_func",
    "create_schedule",
    "max",
    "min",
    "placeholder",
    "reduce_axis",
    "scan",
    "size_var",
    "sum",
    "thread_axis",
    "var",
]

_SHARED = (
    "if_then_else abs floordiv floormod truncdiv truncmod popcount min_value max_value nearbyint"
)
_ARITHMETIC = {name: name for name in (*_SHARED.split(), *ops.UNARY_MATH, *ops.FLOAT_TESTS, "fmod")}
_ARITHMETIC |= {"indexdiv": "floordiv", "indexmod": "floormod", "power": "pow", "div": "Div"}
_ARITHMETIC |= {"add": "Add", "subtract": "Sub", "multiply": "Mul"}


def __getattr__(name: str) -> Any:
    if name in _ARITHMETIC:
        return getattr(language, _ARITHMETIC[name])
    if name in ("operation", "tensor"):  # classic TVM's modules for what is all here
        return sys.modules[__name__]
    raise missing("te", name, __dir__())


def __dir__() -> list[str]:
    return [*__all__, *_ARITHMETIC]
