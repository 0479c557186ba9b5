"""The source that a program came from: its own definition, then those that it inlines."""

import ast
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field

from tirx.diagnostics import Location
from tirx.diagnostics.source import source_line, source_lines
from tirx.script.parser.source import parse_file
from tirx.view.highlight import Line, highlight

Chain = tuple[int, ...]  # rows of the source: where something is written, then each call of that


@dataclass
class Sources:
    lines: list[Line] = field(default_factory=list)
    places: list[tuple[str, int]] = field(default_factory=list)  # each row's path and line
    _rows: dict[tuple[str, int], int] = field(default_factory=dict)

    def chain(self, loc: Location | None) -> Chain:
        steps = ((step.path, step.line) for step in (loc.chain() if loc else ()))
        return tuple(dict.fromkeys(self._rows[step] for step in steps if step in self._rows))

    def add_around(self, loc: Location) -> None:
        if (loc.path, loc.line) in self._rows or not source_line(loc.path, loc.line):
            return
        numbers = [n for n in _definition(loc) if (loc.path, n) not in self._rows]
        text = textwrap.dedent("\n".join(source_line(loc.path, n) for n in numbers))
        for number, line in zip(numbers, highlight(text, "python"), strict=False):
            self._rows[loc.path, number] = len(self.lines)
            self.lines.append(line)
            self.places.append((loc.path, number))


def sources_of(locations: Iterable[Location]) -> Sources:
    found = Sources()
    for loc in locations:
        for step in reversed(list(loc.chain())):
            found.add_around(step)
    return found


def _definition(loc: Location) -> range:
    """The lines of the innermost `def` around `loc`, or else of its top-level statement."""
    try:
        parsed = parse_file(loc.path, "".join(source_lines(loc.path)))
    except SyntaxError:
        return range(loc.line, loc.end_line + 1)
    spans: list[tuple[int, ast.stmt]] = [
        (stmt.lineno, stmt) for stmt in parsed.tree.body if not isinstance(stmt, ast.FunctionDef)
    ]
    spans += [(first, each.node) for first, each in parsed.definitions.items()]
    around = (range(first, (node.end_lineno or first) + 1) for first, node in spans)
    return min(
        (each for each in around if loc.line in each),
        key=len,
        default=range(loc.line, loc.line + 1),
    )
