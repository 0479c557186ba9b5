"""A notebook's cells as one file, so that each sees those before it."""

import json
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from tirx.diagnostics import Diagnostic, Fix, Location, error
from tirx.diagnostics.files import read_source
from tirx.diagnostics.source import normalize, remember

_MAGIC = re.compile(
    r"^([ \t]*)(?:(\w+)[ \t]*=[ \t]*)?(?:%(?![ %])|!(?!=)).*|^[\w.]+\?\??$", re.MULTILINE
)
_PYTHON_CELLS = ("%%tirx", "%%time", "%%capture")
_IMPORT = "from tirx.script import tirx as T"


def _as_python(cell: str) -> str:
    """With every line where it was."""
    first, newline, rest = cell.partition("\n")
    if first.startswith(_PYTHON_CELLS):
        cell = _IMPORT * first.startswith("%%tirx") + newline + rest
    elif first.startswith("%%"):
        return "\n" * cell.count("\n")
    return _MAGIC.sub(lambda m: (m[1] or "") + (f"{m[2]} = None" if m[2] else "pass"), cell)


class Notebook:
    """`names` are what each cell goes by, in place of a path."""

    def __init__(self, path: str, names: Sequence[str], cells: Sequence[str]) -> None:
        self.path, self.names, self.cells = path, list(names), [normalize(cell) for cell in cells]
        self.text = "".join(_as_python(cell) + "\n" for cell in self.cells)
        self._starts = [0, *accumulate(cell.count("\n") + 1 for cell in self.cells)]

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

    def line_of(self, name: str, line: int) -> int:
        """A cell's line, in the whole."""
        return self._starts[self.names.index(name)] + line

    def in_cell(self, loc: Location) -> Location:
        called_from = loc.inlined_from and self.in_cell(loc.inlined_from)
        if loc.path != self.path or not self.cells:
            return replace(loc, inlined_from=called_from)
        at = min(bisect_right(self._starts, loc.line - 1), len(self.cells)) - 1
        remember(self.names[at], self.cells[at])
        start = self._starts[at]
        return Location(
            self.names[at],
            loc.line - start,
            loc.column,
            loc.end_line - start,
            loc.end_column,
            called_from,
        )

    def placed(self, found: Diagnostic) -> Diagnostic:
        return replace(
            found,
            loc=found.loc and self.in_cell(found.loc),
            related=tuple(replace(label, loc=self.in_cell(label.loc)) for label in found.related),
            fixes=tuple(
                Fix(f.title, tuple((self.in_cell(at), new) for at, new in f.edits))
                for f in found.fixes
            ),
        )
