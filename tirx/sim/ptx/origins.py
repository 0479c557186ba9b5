"""Leads a line of PTX back to the source that its `.file` and `.loc` directives name."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass, field, replace
from functools import cache

from tirx.diagnostics import Diagnostic, Label, Location
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.source import remember
from tirx.sim.ptx.syntax import Module, Position, parse

_LIBRARIES = ("/site-packages/", "/dist-packages/", "/include/")


@dataclass(frozen=True, slots=True)
class _Compiled(Location):
    """A place in the source. Its instructions count as one place, but each knows its own line."""

    ptx: Location = field(kw_only=True, compare=False)


class SourceMap:
    def __init__(self, module: Module, path: str) -> None:
        self.module, self.path = module, path
        self._source = cache(self._locate)

    def origin(self, line: int) -> Location:
        ptx = whole_line(self.path, line)
        source = self._source(self.module.positions.get(line, ()))
        return _Compiled(*_fields(source), ptx=ptx) if source else ptx

    def _locate(self, positions: tuple[Position, ...]) -> Location | None:
        """What was inlined from a library belongs to the line that called it."""
        files = self.module.files
        steps = [(files[file], line) for file, line, _ in positions if line and file in files]
        users = [step for step in steps if not any(each in step[0] for each in _LIBRARIES)]
        loc = None
        for path, line in reversed(users or steps[-1:]):
            is_readable = os.path.isfile(path)  # the PTX may name anything, such as a pipe
            here = whole_line(path, line) if is_readable else Location(path, line, 1, line, 1)
            loc = replace(here, inlined_from=loc)
        return loc


def read_ptx(text: str) -> SourceMap:
    """Parses PTX that has no file, under a name that lets diagnostics quote its lines."""
    path = f"<ptx {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}>"
    remember(path, text)
    return SourceMap(parse(text, path), path)


def _fields(loc: Location) -> tuple[str, int, int, int, int, Location | None]:
    return loc.path, loc.line, loc.column, loc.end_line, loc.end_column, loc.inlined_from


def _plain(loc: Location) -> Location:
    return Location(*_fields(loc))


def with_ptx_line(found: Diagnostic) -> Diagnostic:
    """A diagnostic as the user sees it: one in the source has its PTX as a related place."""
    related = [Label(_plain(label.loc), label.message) for label in found.related]
    if isinstance(found.loc, _Compiled):
        related.append(Label(found.loc.ptx, "in this instruction"))
    return replace(found, loc=found.loc and _plain(found.loc), related=tuple(related))
