"""Stencils over three-dimensional fields, in the syntax of GTScript, with typed temporaries."""

from collections.abc import Callable
from typing import Any

from tirx.stencil import language
from tirx.stencil.calling import Stencil, stencil
from tirx.stencil.expressions import BUILTINS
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
)

Field: Any = language.Field  # to a type checker, a field allows any offset and any arithmetic
computation = only_in_a_stencil("computation", "Statements that run in one order along K.")
interval = only_in_a_stencil("interval", "The levels from `start` up to `end`, or `...` for all.")

__all__ = [
    "BACKWARD",
    "FORWARD",
    "IJ",
    "IJK",
    "IK",
    "JK",
    "PARALLEL",
    "Field",
    "I",
    "J",
    "K",
    "Stencil",
    "computation",
    "function",
    "interval",
    "stencil",
]


def __getattr__(name: str) -> Callable[..., Any]:
    """A stencil knows these by name. They can be imported, to keep linters quiet."""
    if name not in (*BUILTINS, "__INLINED"):
        raise AttributeError(f"module 'tirx.stencil' has no attribute '{name}'")
    return only_in_a_stencil(name, f"`{name}`, at each point.")
