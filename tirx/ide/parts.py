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
# A decorator with no definition after it, or a last line that is continued.
_LEADS_ON = re.compile(r"^@(?!(?s:.*)^(def|class)\b)|\\\n\Z", re.MULTILINE)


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


class Parts(list[Part]):
    """Of one version of a text. Those that `before` has with the same text are the same objects."""

    def __init__(self, text: str, before: Sequence[Part] = ()) -> None:
        super().__init__(_split(text, list(before)))
        self.text = text
        self.starts = list(accumulate((each.length for each in self), initial=1))

    def index_at(self, line: int) -> int:
        return min(bisect_right(self.starts, line), len(self)) - 1

    def only(self, chosen: Container[int]) -> str:
        """The text with every other part left empty, so that each line is where it was."""
        return "".join(p.text if at in chosen else "\n" * p.length for at, p in enumerate(self))


def _split(text: str, before: list[Part]) -> list[Part]:
    head, tail = _unchanged_ends(text, before)

    def between() -> str:
        start, after = (
            sum(len(each.text) for each in end) for end in (before[:head], before[tail:])
        )
        return text[start : len(text) - after]

    if not between():
        return before[:head] + before[tail:]
    # What is new may go on with the statement before it, or lead into those after it.
    if head and not _STARTS_STATEMENT.match(between()):
        head -= 1
    new = _parsed(middle := between())
    if tail < len(before) and any(each.is_broken for each in new):
        opens_string = any(middle.count(quotes) % 2 for quotes in ('"""', "'''"))
        if opens_string or _LEADS_ON.search(middle):
            tail = len(before) if opens_string else tail + 1
            new = _parsed(between())
    known = {each.text: each for each in before[head:tail] if not each.is_broken}
    new = [each if each.is_broken else known.get(each.text, each) for each in new]
    return before[:head] + new + before[tail:]


def _unchanged_ends(text: str, before: list[Part]) -> tuple[int, int]:
    """`text` starts with the parts before the first index, and ends with those from the second."""
    head, start = 0, 0
    for part in before:
        if part.is_broken or not (part.text.endswith("\n") and text.startswith(part.text, start)):
            break
        head, start = head + 1, start + len(part.text)
    tail, end = len(before), len(text)
    for part in reversed(before[head:]):
        if part.is_broken or not text.endswith(f"\n{part.text}", max(start - 1, 0), end):
            break
        tail, end = tail - 1, end - len(part.text)
    return head, tail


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
