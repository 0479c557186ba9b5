"""A notebook's cells as one file, so that each sees those before it."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from tirx.diagnostics import Diagnostic, Location, TirxError, error
from tirx.diagnostics.files import read_source
from tirx.diagnostics.source import normalize, remember
from tirx.ide.magics import plain_cell
from tirx.ide.relocation import relocated
from tirx.script.dialects import dialect_of


class Notebook:
    """`names` are what each cell goes by, in place of a path.

    The first line of `text` has the imports that `%%tirx` makes, if any.
    """

    def __init__(self, path: str, names: Sequence[str], cells: Sequence[str]) -> None:
        self.path, self.names, self.cells = path, list(names), [normalize(cell) for cell in cells]
        self._plain = [plain_cell(cell) for cell in self.cells]
        self._written = [cell.split("\n") for cell in self.cells]
        self._starts = list(accumulate(map(len, self._written), initial=1))
        self.text = "\n" + "".join("\n".join(cell.lines) + "\n" for cell in self._plain)
        if any(cell.flags for cell in self._plain):
            dialect = dialect_of(path, self.text)
            package = (dialect.fallback or dialect).engine
            self.text = f"from {package}.script import tirx as T; import tirx{self.text}"

    @staticmethod
    def read(path: str) -> "Notebook":
        try:
            cells = enumerate(json.loads(read_source(path))["cells"], 1)
            code = {
                f"{path}[cell {n}]": "".join(c["source"])
                for n, c in cells
                if c["cell_type"] == "code"
            }
        except (ValueError, LookupError, TypeError, RecursionError):
            raise error(
                "syntax-error", "this is not a notebook", Location(path, 1, 1, 1, 1)
            ) from None
        return Notebook(path, list(code), list(code.values()))

    def flag_problems(self) -> Iterator[Diagnostic]:
        for start, cell, written in zip(self._starts, self._plain, self._written, strict=False):
            for at, flags in cell.flags.items():
                from tirx.ide.cell_flags import parse_flags  # which imports the whole driver

                line = start + at + 1
                try:
                    parse_flags(flags, Location(self.path, line, 1, line, len(written[at]) + 1))
                except TirxError as problem:
                    yield from problem.diagnostics

    def _shift(self, cell: int, line: int) -> int:
        """How much of a cell's line was dropped from its start, such as `%time ` or a prompt."""
        if not 1 <= line <= len(self._written[cell]):
            return 0
        plain = self._plain[cell].lines[line - 1]
        found = self._written[cell][line - 1].rfind(code := plain.lstrip())
        return found - (len(plain) - len(code)) if code and found >= 0 else 0

    def place_of(self, name: str, line: int, column: int) -> tuple[int, int]:
        """A place in a cell, in the whole."""
        cell = self.names.index(name)
        return self._starts[cell] + line, max(column - self._shift(cell, line), 1)

    def in_cell(self, loc: Location) -> Location:
        called_from = loc.inlined_from and self.in_cell(loc.inlined_from)
        if loc.path != self.path or not self.cells:
            return replace(loc, inlined_from=called_from)
        cell = min(max(bisect_right(self._starts, loc.line - 1), 1), len(self.cells)) - 1
        remember(self.names[cell], self.cells[cell])

        def place(line: int, column: int) -> tuple[int, int]:
            line, written = line - self._starts[cell], self._written[cell]
            if line > len(written):  # as with a bracket that is never closed
                return len(written), len(written[-1]) + 1
            return (line, column + self._shift(cell, line)) if line > 0 else (1, 1)

        start, end = place(loc.line, loc.column), place(loc.end_line, loc.end_column)
        return Location(self.names[cell], *start, *end, called_from)

    def placed(self, found: Diagnostic) -> Diagnostic:
        return relocated(found, self.in_cell)
