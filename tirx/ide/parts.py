"""A file as a list of its top-level statements. After an edit, only the edited ones are parsed."""

import ast
import copy
import re
from bisect import bisect_right
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from tirx.diagnostics.source import split_lines
from tirx.ide.repair import repaired
from tirx.ide.syntax import BODIES, free_names, is_script, statements_in, stored_names
from tirx.script.parser.source import parse_file

_STARTS_STATEMENT = re.compile(r"(?!(else|elif|except|finally)\b)[^\s#]")


@dataclass(frozen=True, eq=False)
class Part:
    """A statement, with the comments and empty lines after it. `tree` starts at line `origin`."""

    text: str
    tree: ast.Module
    origin: int = 1
    is_broken: bool = False  # it has a syntax error, which is stubbed out of `tree`

    @cached_property
    def length(self) -> int:
        return self.text.count("\n")

    @cached_property
    def code(self) -> str:
        """Its text, as far as the statement's last line."""
        if self.is_broken or not self.tree.body:
            return self.text
        last = self.tree.body[-1].end_lineno or 0
        return "".join(split_lines(self.text)[: last - self.origin + 1])

    @cached_property
    def reads(self) -> set[str]:
        return free_names(self.tree)

    @cached_property
    def imports(self) -> set[str]:
        found = (s for s in statements_in(self.tree) if isinstance(s, ast.Import | ast.ImportFrom))
        return set().union(*map(stored_names, found))

    @cached_property
    def has_script(self) -> bool:
        return any(map(is_script, statements_in(self.tree)))

    @cached_property
    def skeleton(self) -> list[ast.stmt]:
        """With nothing left of each TVMScript function but its name and its decorators."""
        return list(map(_skeleton, self.tree.body))

    @cached_property
    def shape(self) -> str:
        """Equal for equal skeletons."""
        return "".join(map(ast.dump, self.skeleton)) if self.has_script else self.code


def _skeleton(node: Any) -> Any:
    made = copy.copy(node)
    if is_script(node):
        made.args, made.returns = ast.arguments([], [], None, [], [], None, []), None
        made.body = [ast.Pass()]
        return made
    for name in BODIES:
        if isinstance(inner := getattr(node, name, None), list):
            setattr(made, name, list(map(_skeleton, inner)))
    return made


class Parts(Sequence[Part]):
    """Of one version of a text. Those that `before` has with the same text are the same objects."""

    def __init__(self, text: str, before: Sequence[Part] = ()) -> None:
        self.text, self._parts = text, _split(text, list(before))
        self.starts = list(accumulate((each.length for each in self._parts), initial=1))

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: Any) -> Any:
        return self._parts[index]

    def __iter__(self) -> Any:
        return iter(self._parts)

    def index_at(self, line: int) -> int:
        return min(bisect_right(self.starts, line), len(self)) - 1

    def only(self, chosen: Container[int]) -> str:
        """The text with every other part left empty, so that each line is where it was."""
        return "".join(p.text if at in chosen else "\n" * p.length for at, p in enumerate(self))


def _split(text: str, before: list[Part]) -> list[Part]:
    head, start = 0, 0
    while head < len(before) and _stays(before[head]) and text.startswith(before[head].text, start):
        start += len(before[head].text)
        head += 1
    tail, end = len(before), len(text)
    while tail > head and not before[tail - 1].is_broken:
        if not text.endswith(f"\n{before[tail - 1].text}", max(start - 1, 0), end):
            break
        tail -= 1
        end -= len(before[tail].text)
    if start == end:
        return before[:head] + before[tail:]
    # What is new may go on with the statement before it, or lead into those after it.
    if head and not _STARTS_STATEMENT.match(text, start):
        head -= 1
        start -= len(before[head].text)
    new = _parsed(text[start:end])
    if tail < len(before) and any(each.is_broken for each in new):
        opens_string = any(text.count(quotes, start, end) % 2 for quotes in ('"""', "'''"))
        if opens_string or re.search(r"^@(?!(?s:.*)^(def|class)\b)|\\\n\Z", text[start:end], re.M):
            end = len(text) if opens_string else end + len(before[tail].text)
            tail = len(before) if opens_string else tail + 1
            new = _parsed(text[start:end])
    known = {each.text: each for each in before[head:tail] if not each.is_broken}
    new = [each if each.is_broken else known.get(each.text, each) for each in new]
    return before[:head] + new + before[tail:]


def _stays(part: Part) -> bool:
    return part.text.endswith("\n") and not part.is_broken


def _parsed(text: str) -> list[Part]:
    if (whole := repaired("<part>", text)[0]) is None:
        return [Part(text, ast.Module([], []), is_broken=True)]
    lines, stubbed = split_lines(text), split_lines(whole)
    groups: dict[int, list[ast.stmt]] = {0: []}  # by the index of their first line
    group = groups[0]
    for stmt in parse_file("<part>", whole).tree.body:
        first = min(each.lineno for each in (stmt, *getattr(stmt, "decorator_list", ())))
        is_apart = first > ((group[-1].end_lineno or 0) if group else 1)
        if is_apart and _STARTS_STATEMENT.match(stubbed[first - 1]):
            group = groups[first - 1] = []
        group.append(stmt)
    return [
        Part("".join(lines[a:b]), ast.Module(groups[a], []), a + 1, lines[a:b] != stubbed[a:b])
        for a, b in pairwise([*groups, len(lines)])
    ]
