"""Text that remembers which node each part of it stands for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tirx.diagnostics import Location
from tirx.diagnostics.render import display_width, printable
from tirx.ir import Node

ATOM = 100  # the precedence of what never needs parentheses


class Doc(NamedTuple):
    """A piece of one line. Nesting pieces, not joining strings, keeps a long sum linear."""

    parts: Sequence[Doc | str]
    node: Node | None = None
    precedence: int = ATOM

    @property
    def text(self) -> str:
        pieces: list[str] = []
        stack: list[Doc | str] = [self]
        while stack:
            if isinstance(item := stack.pop(), str):
                pieces.append(item)
            else:
                stack += item.parts[::-1]
        return "".join(pieces).rstrip()

    def at_least(self, precedence: int) -> Doc:
        return self if self.precedence >= precedence else Doc(["(", self, ")"])


def joined(items: Iterable[Doc | str], separator: str = ", ") -> Doc:
    return Doc([part for item in items for part in (separator, item)][1:])


class Span(NamedTuple):
    """One occurrence of a node. `line` and the columns count from 0; `end` is exclusive."""

    node: Node
    line: int
    start: int
    end: int


@dataclass
class Printed:
    lines: list[str]
    origins: list[Location | None]  # for each line, the source that it came from
    spans: list[Span]

    def add_line(self, indent: int, doc: Doc, origin: Location | None) -> None:
        pieces, column = [" " * indent], indent
        stack: list[Doc | str | tuple[Node, int]] = [doc]
        while stack:
            item = stack.pop()
            if isinstance(item, str):
                pieces.append(item)
                column += len(item)
            elif isinstance(item, Doc):
                if item.node is not None:
                    stack.append((item.node, column))
                stack += reversed(item.parts)
            else:
                self.spans.append(Span(item[0], len(self.lines), item[1], column))
        self.lines.append("".join(pieces).rstrip())
        self.origins.append(origin)

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    def decorated(self, underline: Iterable[Node], annotate: Mapping[Node, str]) -> str:
        """The text with carets under some nodes and comments beside others."""
        marked = set(underline)
        carets: dict[int, set[int]] = defaultdict(set)
        notes: dict[int, dict[str, None]] = defaultdict(dict)
        for node, line, start, end in self.spans if marked or annotate else ():
            if node in marked:
                text = self.lines[line]
                carets[line].update(range(display_width(text[:start]), display_width(text[:end])))
            if node in annotate:
                notes[line][printable(str(annotate[node]))] = None
        out = []
        for number, text in enumerate(self.lines):
            out.append(f"{text}  # {'; '.join(notes[number])}" if number in notes else text)
            if cells := carets.get(number):
                out.append("".join("^" if cell in cells else " " for cell in range(max(cells) + 1)))
        return "\n".join(out)
