"""The source that a program came from: its own definition, then those that it inlines."""

import ast
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tirx import ir
from tirx.diagnostics import Location
from tirx.diagnostics.source import source_line, source_lines
from tirx.printer import Printed
from tirx.script.parser.source import parse_file
from tirx.view.highlight import Line, highlight

# Rows of the source: where something is written, each call of that, then any others that it serves.
Chain = tuple[int, ...]


@dataclass
class Sources:
    lines: list[Line] = field(default_factory=list)
    places: list[tuple[str, int]] = field(default_factory=list)  # each row's path and line
    rows: dict[tuple[str, int], int] = field(default_factory=dict)
    _parts: dict[Location | None, set[int]] = field(default_factory=dict)  # by statement
    _returns: dict[int, list[int]] = field(default_factory=dict)  # by the row that binds the name

    def chain(self, loc: Location | None) -> Chain:
        steps = ((step.path, step.line) for step in (loc.chain() if loc else ()))
        return tuple(dict.fromkeys(self.rows[step] for step in steps if step in self.rows))

    def note_expressions(self, printed: Printed) -> None:
        """A statement holds expressions from other lines, such as an inlined function's result."""
        for node, line, _, _ in printed.spans:
            if isinstance(node, ir.Expr) and node.under and not isinstance(node, ir.Var):
                self._parts.setdefault(printed.origins[line], set()).update(self.chain(node.loc))

    def behind(self, statements: Iterable[Location | None]) -> Chain:
        """All the rows that the code of some statements comes from."""
        rows: list[int] = []
        for loc in filter(None, statements):
            rows += [*self.chain(loc), *sorted(self._parts.get(loc, ()))]
        rows += [each for row in rows for each in self._returns.get(row, ())]
        return tuple(dict.fromkeys(rows))

    def add_around(self, loc: Location) -> None:
        if (loc.path, loc.line) in self.rows or not source_line(loc.path, loc.line):
            return
        span, node = _definition(loc)
        numbers = [n for n in span if (loc.path, n) not in self.rows]
        text = textwrap.dedent("\n".join(source_line(loc.path, n) for n in numbers))
        for number, line in zip(numbers, highlight(text, "python"), strict=False):
            self.rows[loc.path, number] = len(self.lines)
            self.lines.append(line)
            self.places.append((loc.path, number))
        for lines in _returned_names(node) if isinstance(node, ast.FunctionDef) else ():
            bound, returned = (self.rows[loc.path, line] for line in lines)
            self._returns.setdefault(bound, []).append(returned)


def sources_of(locations: Iterable[Location]) -> Sources:
    found = Sources()
    for loc in locations:
        for step in reversed(list(loc.chain())):
            found.add_around(step)
    return found


def _returned_names(function: ast.FunctionDef) -> Iterator[tuple[int, int]]:
    """`return y` makes no code, so it goes with what binds `y`. The line of that, and its own."""
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    for node in ast.walk(function):
        match node:
            case ast.Return(value=ast.Name(id=returned), lineno=line):
                for name in names:
                    if name.id == returned and isinstance(name.ctx, ast.Store):
                        yield name.lineno, line


def _definition(loc: Location) -> tuple[range, ast.stmt | None]:
    """The innermost `def` around `loc`, or else its top-level statement, with its lines."""
    try:
        parsed = parse_file(loc.path, "".join(source_lines(loc.path)))
    except SyntaxError:
        return range(loc.line, loc.end_line + 1), None
    spans: list[tuple[int, ast.stmt]] = [
        (stmt.lineno, stmt) for stmt in parsed.tree.body if not isinstance(stmt, ast.FunctionDef)
    ]
    spans += [(first, each.node) for first, each in parsed.definitions.items()]
    around = ((range(first, (node.end_lineno or first) + 1), node) for first, node in spans)
    return min(
        (each for each in around if loc.line in each[0]),
        key=lambda each: len(each[0]),
        default=(range(loc.line, loc.line + 1), None),
    )
