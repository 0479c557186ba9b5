"""Stencils over three-dimensional fields, in the syntax of GTScript, with typed temporaries."""

from collections.abc import Callable
from typing import Any

from tirx.stencil import language
from tirx.stencil.calling import Stencil, stencil
from tirx.stencil.language import (
    BACKWARD,
    FORWARD,
    IJ,
    IJK,
    IK,
    JK,
    PARALLEL,
    I,
    J,
    K,
    function,
    only_in_a_stencil,
    region,
)
from tirx.stencil.mathematics import BUILTINS

Field: Any = language.Field  # to a type checker, a field allows any offset and any arithmetic
GlobalTable: Any = language.GlobalTable
computation = only_in_a_stencil("computation", "Statements that run in one order along K.")
interval = only_in_a_stencil("interval", "The levels from `start` up to `end`, or `...` for all.")
horizontal = only_in_a_stencil("horizontal", "Statements that run once in each `region`.")
compile_assert = only_in_a_stencil("compile_assert", "Refuse to build, unless a constant holds.")

__all__ = [
    "BACKWARD",
    "FORWARD",
    "IJ",
    "IJK",
    "IK",
    "JK",
    "PARALLEL",
    "Field",
    "GlobalTable",
    "I",
    "J",
    "K",
    "Stencil",
    "compile_assert",
    "computation",
    "function",
    "horizontal",
    "interval",
    "region",
    "stencil",
]


def __getattr__(name: str) -> Callable[..., Any]:
    """A stencil knows these by name. They can be imported, to keep linters quiet."""
    if name not in (*BUILTINS, "__INLINED"):
        raise AttributeError(f"module 'tirx.stencil' has no attribute '{name}'")
    return only_in_a_stencil(name, f"`{name}`, at each point.")
