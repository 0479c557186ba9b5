"""The uses of a name, in its function and as a keyword at that function's callers."""

import ast
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tirx.diagnostics import Location, error
from tirx.ide.callers import Callers, callers_of, keyword_location
from tirx.ide.definitions import Binding, Project, Source, node_at
from tirx.ide.names import Occurrence
from tirx.script.dialects.projects import is_installed, may_hold_source

_MOST_FILES = 20_000


@dataclass(frozen=True)
class Symbol:
    """A name in a script. `at` is where it was asked about, which may be at a caller."""

    project: Project
    source: Source
    occurrence: Occurrence
    at: Location

    def references(self, roots: Iterable[Path], with_definition: bool) -> list[Location]:
        outline = self.source.outline
        left_out = None if with_definition else outline.definition(self.occurrence)
        own = (each for each in outline.references(self.occurrence) if each is not left_out)
        return [each.loc for each in own] + self._callers(roots).keywords

    def renamed(self, roots: Iterable[Path], name: str) -> list[Location]:
        """The places to put `name` at; a `TirxError` if that could change a program."""
        own, callers = self.source.outline.renamed(self.occurrence, name), self._callers(roots)
        for loc, reason in callers.doubts:
            raise error("bad-name", f"`{self.occurrence.name}` is not renamed: this {reason}", loc)
        if name in callers.other_keywords:
            raise error(
                "bad-name", f"a caller already has a keyword `{name}`", callers.other_keywords[name]
            )
        return own + callers.keywords

    def _callers(self, roots: Iterable[Path]) -> Callers:
        uses = self.source.outline.references(self.occurrence)
        param = next(
            (
                each.statement
                for each in uses
                if each.is_store and isinstance(each.statement, ast.arg)
            ),
            None,
        )
        if param is None:
            return Callers()
        is_importable = self.source.path.endswith(".py")
        paths = _files(roots, self.project.texts) if is_importable else ()
        return callers_of(self.project, Binding(self.source, param), paths)


def symbol_at(project: Project, source: Source, line: int, column: int) -> Symbol | None:
    if own := source.outline.at(line, column):
        return Symbol(project, source, own, own.loc)
    keyword = node_at(source, line, column)
    if not isinstance(keyword, ast.keyword) or keyword.arg is None:
        return None
    for param in project.parameters(source, keyword, keyword.arg):
        if not is_installed(Path(param.source.path)):
            if found := param.source.outline.at(param.loc.line, param.loc.column):
                return Symbol(project, param.source, found, keyword_location(source, keyword))
    return None


def _files(roots: Iterable[Path], opened: Iterable[str]) -> Iterator[str]:
    yield from opened
    count = 0
    for root in roots:
        for folder, inside, names in os.walk(root):
            if "pyvenv.cfg" in names or "conda-meta" in inside:
                inside.clear()
                continue
            inside[:] = filter(may_hold_source, list(inside))
            paths = (os.path.join(folder, n) for n in names if n.endswith((".py", ".ipynb")))
            for path in filter(os.path.isfile, paths):
                if (count := count + 1) > _MOST_FILES:
                    raise error("too-large", f"`{root}` has too many files to search for callers")
                yield path
