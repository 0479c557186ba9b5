"""Markers for NVIDIA's IKET profiler. We never instrument a kernel, so they build nothing."""

from typing import Any

from tirx import ir
from tirx.diagnostics import error


def mark(name: str, payload: Any = None) -> ir.Stmt:
    """A named point in time."""
    if not isinstance(name, str):
        raise error("bad-call", "a marker takes its name first, as a string")
    return ir.SeqStmt()


def range_push(name: str, payload: Any = None) -> ir.Stmt:
    """Begin a named range, which the next `range_pop` ends."""
    return mark(name)


def range_pop() -> ir.Stmt:
    return ir.SeqStmt()


def range_start(name: str, payload: Any = None) -> ir.Expr:
    """Begin a named range, and give the token that `range_end` takes."""
    return sentinel_token(name)


def range_end(token: Any, payload: Any = None) -> ir.Stmt:
    return ir.SeqStmt()


def sentinel_token(name: str) -> ir.Expr:
    """A token whose `range_end` records nothing."""
    mark(name)
    return ir.const(0, ir.UINT32)


MARKERS = {
    each.__name__: each
    for each in (mark, range_push, range_pop, range_start, range_end, sentinel_token)
}


class IketProfiler:
    """The markers, as methods."""

    def __getattr__(self, name: str) -> Any:
        return MARKERS.get(name) or __getattr__(name)


def __getattr__(name: str) -> Any:
    if name in ("compile", "profile", "run", "IketProfileResult"):
        raise error("not-supported", f"`{name}` of the IKET profiler is not supported")
    raise AttributeError(f"the IKET profiler has no `{name}`")
