"""A diagnostic, with the syntax around it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tirx.diagnostics import Diagnostic, Fix, Location
from tirx.diagnostics.source import source_line, source_lines
from tirx.ide.syntax import language_name, path_to
from tirx.script.parser.source import locate, parse_file

Edit = tuple[Location, str]


class Site:
    def __init__(self, found: Diagnostic, loc: Location, source: str) -> None:
        self.found, self.source, self.path = found, source, loc.path
        self.loc, self.called_from = replace(loc, inlined_from=None), loc.inlined_from
        self.tree = parse_file(loc.path, source).tree
        self.nodes = path_to(self.tree, loc.path, loc)
        self.statements = [node for node in self.nodes if isinstance(node, ast.stmt)]
        self.language = language_name(self.tree)

    @staticmethod
    def at(found: Diagnostic, loc: Location) -> Site | None:
        """None if `loc` is in no statement."""
        try:
            site = Site(found, loc, "".join(source_lines(loc.path)))
        except SyntaxError:
            return None
        return site if site.statements else None

    def text(self, node: ast.expr) -> str:
        loc = locate(self.path, node)
        if loc.line != loc.end_line:
            return ast.unparse(node)
        return source_line(self.path, loc.line)[loc.column - 1 : loc.end_column - 1]

    def last_word(self, node: ast.Name | ast.Attribute) -> Location:
        loc, word = locate(self.path, node), node.id if isinstance(node, ast.Name) else node.attr
        return replace(loc, line=loc.end_line, column=loc.end_column - len(word))

    def indent(self, stmt: ast.stmt) -> str | None:
        """None unless it starts its line."""
        before = source_line(self.path, stmt.lineno)[: locate(self.path, stmt).column - 1]
        return None if before.strip() else before

    def inserted(self, line: int, text: str) -> Edit:
        return Location(self.path, line, 1, line, 1), text

    def appended(self, line: int, text: str) -> Edit:
        """A new line after `line`, which may be the last of a file or of a cell."""
        end = len(source_line(self.path, line)) + 1
        return Location(self.path, line, end, line, end), f"\n{text}"

    def line_before(self, stmt: ast.stmt, text: str, title: str) -> Iterator[Fix]:
        if (pad := self.indent(stmt)) is not None:
            yield Fix(title, (self.inserted(stmt.lineno, f"{pad}{text}\n"),))
