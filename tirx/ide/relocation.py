"""Moves every location in a diagnostic: to a cell, or to where its text is after an edit."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from tirx.diagnostics import Location

Value = TypeVar("Value")


def relocated(value: Value, move: Callable[[Location], Location]) -> Value:
    """`move` is given each whole chain, in the labels, fixes and facts too."""
    made: Any = value
    if isinstance(value, Location):
        made = move(value)
    elif isinstance(value, tuple):
        made = tuple(relocated(each, move) for each in value)
    elif is_dataclass(value) and not isinstance(value, type):
        parts = {each.name: relocated(getattr(value, each.name), move) for each in fields(value)}
        made = replace(value, **parts)
    return made  # type: ignore[no-any-return]


def on_new_lines(value: Value, path: str, new_line: Callable[[int], int]) -> Value:
    """With the lines of one file renumbered."""

    def move(loc: Location) -> Location:
        if loc.inlined_from:
            loc = replace(loc, inlined_from=move(loc.inlined_from))
        if loc.path != path:
            return loc
        line = new_line(loc.line)
        return replace(loc, line=line, end_line=line + loc.end_line - loc.line)

    return relocated(value, move)


def lines_in(value: object, path: str) -> set[int]:
    """Those of one file on which its locations start."""
    lines: set[int] = set()

    def note(loc: Location) -> Location:
        lines.update(each.line for each in loc.chain() if each.path == path)
        return loc

    relocated(value, note)
    return lines
