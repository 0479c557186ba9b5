"""Where in the user's source something was written.

Locations come from the interpreter: each bytecode instruction knows its source range, so the
frame that evaluates `A[i] + 1` tells us where the sum is, with no help from the parser.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from tirx.diagnostics.source import display_path, source_line, source_lines

_NOT_THE_USER = frozenset(
    {"tirx", "tvm", "tvm_ffi", "tvm_tirx", "contextlib", "dataclasses", "functools", "runpy"}
    | {"torch", "triton", "wrapt", "importlib", "_frozen_importlib"}
)
variant_hooks: dict[int, object] = {}  # their code, by id: it is the language's, not a program's


@dataclass(frozen=True, slots=True)
class Location:
    """A range of source. Lines and columns count characters from 1; the end is exclusive."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    inlined_from: Location | None = None

    def __str__(self) -> str:
        return f"{display_path(self.path)}:{self.line}:{self.column}"

    def chain(self) -> Iterator[Location]:
        """This location, then each call that led to it."""
        loc: Location | None = self
        while loc:
            yield loc
            loc = loc.inlined_from

    def within(self, path: str) -> Location | None:
        """The innermost step of the chain that lies in `path`."""
        return next((loc for loc in self.chain() if loc.path == path), None)

    def contains(self, other: Location) -> bool:
        return (
            self.path == other.path
            and (self.line, self.column) <= (other.line, other.column)
            and (other.end_line, other.end_column) <= (self.end_line, self.end_column)
        )


def whole_line(path: str, line: int) -> Location:
    text = source_line(path, line).rstrip()
    return Location(path, line, len(text) - len(text.lstrip()) + 1, line, len(text) + 1)


def from_offsets(
    path: str, line: int | None, end_line: int | None, start: int | None, end: int | None
) -> Location:
    """Convert a position as `ast` and bytecode give it, with columns in UTF-8 bytes from 0."""
    if line is None or end_line is None or start is None or end is None:
        return whole_line(path, line or 1)
    return Location(path, line, _column(path, line, start), end_line, _column(path, end_line, end))


def _column(path: str, line: int, offset: int) -> int:
    text = source_line(path, line)
    if text.isascii():
        return offset + 1
    return len(text.encode(errors="replace")[:offset].decode(errors="ignore")) + 1


def instruction_location(code: CodeType, offset: int) -> Location:
    return from_offsets(code.co_filename, *next(islice(code.co_positions(), offset // 2, None)))


def is_user_frame(frame: FrameType) -> bool:
    names = frame.f_globals  # under `python -m`, only `__package__` says whose it is
    package = str(names.get("__package__") or names.get("__name__")).partition(".")[0]
    return package not in _NOT_THE_USER and id(frame.f_code) not in variant_hooks


Steps = Sequence[Sequence[Any]]  # a location as plain data, innermost first


def steps_of(loc: Location | None) -> Steps:
    return (
        [(s.path, s.line, s.column, s.end_line, s.end_column) for s in loc.chain()] if loc else []
    )


def from_steps(steps: Steps) -> Location | None:
    return link([Location(*step) for step in steps])


def link(steps: Sequence[Location]) -> Location | None:
    """Chain locations given innermost first. A caller that encloses its callee adds nothing."""
    linked = None
    for step in reversed(steps):
        if linked and linked.contains(step):
            linked = linked.inlined_from
        if linked:
            step = Location(
                step.path, step.line, step.column, step.end_line, step.end_column, linked
            )
        linked = step
    return linked


class _Places(dict[int, Location]):
    """The location of each instruction of some code, by its offset."""

    def __init__(self, code: CodeType) -> None:
        self.code, self.path = code, code.co_filename
        self.positions, self.next = code.co_positions(), 0  # read as the code runs: there are many
        self.is_ascii = all(map(str.isascii, source_lines(self.path)))

    def __missing__(self, offset: int) -> Location:
        if offset // 2 < self.next:
            self.positions, self.next = self.code.co_positions(), 0
        position = next(islice(self.positions, offset // 2 - self.next, None))
        self.next = offset // 2 + 1
        line, end_line, start, end = position
        if self.is_ascii and line and end_line and start is not None and end is not None:
            made = Location(self.path, line, start + 1, end_line, end + 1)
        else:
            made = from_offsets(self.path, *position)
        self[offset] = made
        return made


class Tracker:
    """Locates the user code that is running above `base`, the frame that began a build."""

    def __init__(self, base: FrameType) -> None:
        self.base = base
        # By id, as hashing a code object is slow. None is for code that is not the user's.
        self._places: dict[int, _Places | None] = {}
        self._held: list[CodeType] = []  # which keeps each id unique

    def here(self) -> Location | None:
        steps, known, base = [], self._places, self.base
        frame: FrameType | None = sys._getframe(2)
        while frame:
            try:
                places = known[id(frame.f_code)]
            except KeyError:
                self._held.append(code := frame.f_code)
                places = known[id(code)] = _Places(code) if is_user_frame(frame) else None
            if places is not None:
                steps.append(places[frame.f_lasti])
            if frame is base:
                break
            frame = frame.f_back
        return steps[0] if len(steps) == 1 else link(steps)


@dataclass(frozen=True)
class _FixedPlace:
    """Stands in for a `Tracker` while a pass builds what one call stands for."""

    loc: Location

    def here(self) -> Location:
        return self.loc


tracker: ContextVar[Tracker | _FixedPlace | None] = ContextVar("tracker", default=None)


@contextmanager
def placed_at(loc: Location | None) -> Iterator[None]:
    """What is built or refused inside is at `loc`, if that is given."""
    token = tracker.set(_FixedPlace(loc) if loc else tracker.get())
    try:
        yield
    finally:
        tracker.reset(token)


def building_location() -> Location | None:
    """Where the user's code is, while a program is being built; otherwise nowhere."""
    active = tracker.get()
    return active.here() if active else None


def caller_location() -> Location | None:
    """The nearest user code on the stack."""
    if loc := building_location():
        return loc
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_user_frame(frame):
        # Above the command there is only the script that started it.
        frame = None if frame.f_globals.get("__name__") == "tirx.cli" else frame.f_back
    if frame is None or not source_line(frame.f_code.co_filename, frame.f_lineno):
        return None
    return instruction_location(frame.f_code, frame.f_lasti)
