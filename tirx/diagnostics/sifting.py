"""Which diagnostics are worth showing."""

import re
from collections.abc import Iterable, Iterator

from tirx.diagnostics.diagnostic import Diagnostic
from tirx.diagnostics.source import source_line

_IGNORE = re.compile(r"#\s*tirx:\s*ignore(?:\[([^\]]*)\])?")


def distinct(diagnostics: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    """One fault of a kind for each line, however many threads, accesses or calls have it."""
    seen = set()
    for found in diagnostics:
        key: object = found
        if found.loc and found.code == "data-race":
            key = frozenset(
                (at.path, at.line) for at in (found.loc, *(r.loc for r in found.related[:1]))
            )
        elif found.loc:
            is_named = found.code in ("undefined-name", "reference-differs", "not-analysed")
            key = found.code, found.loc.path, found.loc.line, is_named and found.message
        if key not in seen:
            seen.add(key)
            yield found


def is_ignored(found: Diagnostic) -> bool:
    """By `# tirx: ignore[code]` on its line, or on that of a call that led there."""
    for loc in found.loc.chain() if found.loc else ():
        for line in range(loc.line, loc.end_line + 1):
            if mark := _IGNORE.search(source_line(loc.path, line)):
                if mark[1] is None or found.code in map(str.strip, mark[1].split(",")):
                    return True
    return False
