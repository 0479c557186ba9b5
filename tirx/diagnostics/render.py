"""Code frames: a source line with carets under a range."""

import unicodedata

from tirx.diagnostics.location import Location
from tirx.diagnostics.source import source_line

Segment = tuple[str, str]  # text, and its role: "gutter", "title", "help", a severity or ""

_CONTEXT = 80  # characters shown on each side of the range's start in a very long line


def display_width(text: str) -> int:
    """Terminal cells that `text` takes: two for wide characters, none for combining ones."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )


def printable(text: str) -> str:
    """`text` on one line, with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else " " for c in text.replace("\t", "    "))


def code_frame(loc: Location, mark: str, role: str, note: str = "") -> list[Segment]:
    pad = " " * max(len(str(loc.line)), 2)
    heading = [(f"{pad}--> ", "gutter"), (f"{loc}\n", "")]
    text = source_line(loc.path, loc.line)
    if not text:
        return heading
    start = loc.column - 1
    end = loc.end_column - 1 if loc.end_line == loc.line else len(text.rstrip())
    first, last = max(start - _CONTEXT, 0), start + _CONTEXT
    shown = printable(text[first:last]) + ("…" if last < len(text) else "")
    indent = display_width(printable(text[first:start]))
    width = max(display_width(printable(text[start : min(end, last)])), 1)
    return [
        *heading,
        (f"{loc.line:>{len(pad)}} | ", "gutter"),
        (shown + "\n", ""),
        (f"{pad} | ", "gutter"),
        (f"{' ' * indent}{mark * width} {note}".rstrip() + "\n", role),
    ]
