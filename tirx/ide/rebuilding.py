"""Which of a file's kernels an edit cannot have changed, so that they need not be parsed again."""

import ast
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from tirx.diagnostics.source import split_lines
from tirx.ide.slicing import Slice
from tirx.ide.syntax import Definition, defines_program, free_names

Key = tuple[str, ...]  # the text of a statement, and that of each one that it depends on
Place = tuple[str, int]  # a top-level definition's name, and a line counted from its first


@dataclass
class CleanBuilds:
    """The statements of one file that built their kernels with no error, and those kernels."""

    known: dict[Key, set[Place]] = field(default_factory=dict)
    helpers: dict[str, int] = field(default_factory=dict)  # each module, with when it was written

    def plan(self, sliced: Slice, text: str) -> tuple[list[ast.stmt], dict[ast.stmt, Key]]:
        """The statements that have to run, and a key for each statement that builds a kernel."""
        if self.helpers != _versions(self.helpers):
            self.known.clear()
        statements, lines = sliced.statements(), split_lines(text)
        needs = _dependencies(sliced, statements)

        def written(stmt: ast.stmt) -> str:
            first = min(each.lineno for each in (stmt, *getattr(stmt, "decorator_list", ())))
            return f"{stmt.col_offset}:{''.join(lines[first - 1 : stmt.end_lineno])}"

        keys = {
            stmt: (written(stmt), *(written(each) for each in statements if each in needs[stmt]))
            for stmt in statements
            if defines_program(stmt)
            or (not isinstance(stmt, Definition) and next(sliced.factory_calls(stmt), None))
        }
        self.known = {key: self.known[key] for key in keys.values() if key in self.known}
        changed = [stmt for stmt in statements if keys.get(stmt) not in self.known]
        wanted = set(changed).union(*(needs[stmt] for stmt in changed))
        return [stmt for stmt in statements if stmt in wanted], keys

    def ran(self, helpers: Iterable[str]) -> None:
        self.helpers = _versions([*self.helpers, *helpers])


def _versions(paths: Iterable[str]) -> dict[str, int]:
    found = dict.fromkeys(paths, 0)
    for path in found:
        with suppress(OSError):
            found[path] = os.stat(path).st_mtime_ns
    return found


def _dependencies(sliced: Slice, statements: list[ast.stmt]) -> dict[ast.stmt, set[ast.stmt]]:
    """For each, those that may change what it reads, directly or not."""
    setters: dict[str, list[ast.stmt]] = defaultdict(list)
    for stmt in statements:
        for name in [stmt.name] if isinstance(stmt, Definition) else sliced.changes.of(stmt):
            setters[name].append(stmt)
    always = [stmt for stmt in statements if sliced.may_affect_all(stmt)]
    reads = {stmt: free_names(stmt) for stmt in statements}
    needs = {}
    for stmt in statements:
        found, pending = set(always), [stmt, *always]
        while pending:
            new = {each for name in reads[pending.pop()] for each in setters[name]} - found
            found |= new
            pending += new
        needs[stmt] = found - {stmt}
    return needs
