"""The origin of a value, as data for the page and as text."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tirx.debugger.origins import Origin
from tirx.diagnostics import Location, error
from tirx.diagnostics.source import display_path, source_line

_MOST_VALUES = 8


def values_text(origin: Origin) -> str:
    values = origin.values
    shown = ", ".join(values[:_MOST_VALUES]) + ", ..." * (len(values) > _MOST_VALUES)
    return f"[{shown}]" if len(values) > 1 else shown


def story_text(origin: Origin) -> str:
    return origin.story + (f" on line {origin.loc.line}" if origin.loc else "")


def descendant(origin: Origin, path: Sequence[int]) -> Origin:
    for at in path:
        if not 0 <= at < len(origin.inputs):
            raise error("bad-call", "this value has no such input")
        origin = origin.inputs[at]
    return origin


def open_some(origin: Origin, most: int, replays: int) -> None:
    """Find the inputs of the nearest values. Each cluster that is new costs a replay."""
    pending = deque([origin])
    while pending and most > 0:
        each = pending.popleft()
        if each.has_inputs and (each.is_at_hand or (replays := replays - 1) >= 0):
            most -= len(each.inputs)
            pending += each.inputs


def is_earlier(origin: Origin, later: Origin) -> bool:
    """A sum's own last value, which is listed under it and not within it."""
    return origin.name == later.name and origin is later.inputs[-1]


def origin_data(origin: Origin, row_of: Callable[[Location | None], int | None]) -> dict[str, Any]:
    """`inputs` is null for a value that has not been opened."""
    loc, is_known = origin.loc, origin.is_open or not origin.has_inputs
    inputs = origin.inputs if origin.is_open else []
    return {
        "name": origin.name,
        "values": values_text(origin),
        "story": story_text(origin),
        "isLost": not origin.who and not origin.is_given,
        "row": row_of(loc),
        "code": f"{display_path(loc.path)}:{loc.line}  {source_line(loc.path, loc.line).strip()}"
        if loc
        else "",
        "inputs": [origin_data(each, row_of) for each in inputs] if is_known else None,
        "hasMore": origin.has_more,
    }


class Explanation:
    """Where a value came from. `inputs` leads on to any depth; it prints the nearest few."""

    def __init__(self, origin: Origin, most: int = 40) -> None:
        self._origin, self._most = origin, most
        self.name, self.values, self.who = origin.name, origin.values, origin.who
        self.line = origin.loc.line if origin.loc else None

    @property
    def inputs(self) -> list["Explanation"]:
        return [Explanation(each, self._most) for each in self._origin.inputs]

    def __repr__(self) -> str:
        open_some(self._origin, self._most, replays=3)
        return "\n".join(_lines(self._origin))


def _lines(origin: Origin) -> Iterator[str]:
    pending = [(origin, "")]
    while pending:
        each, indent = pending.pop()
        more = " ..." * (each.has_inputs and not each.is_open)
        more += "; only its first inputs follow" * each.has_more
        yield f"{indent}{each.name} = {values_text(each)}: {story_text(each)}{more}"
        for inner in each.inputs[::-1] if each.is_open else ():
            pending.append((inner, indent if is_earlier(inner, each) else f"{indent}  "))
