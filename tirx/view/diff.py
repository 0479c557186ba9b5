"""What one pass changed, as the rows of a unified diff."""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

_WORD = re.compile(r"\w+|\s+|.")
_ALIKE = 0.45  # lines less similar than this are shown as wholly changed
_MOST_LINES, _MOST_WORDS = 400, 300  # matching is quadratic, so beyond these it is left coarse

Marks = list[tuple[int, int]]  # character ranges


class Row(NamedTuple):
    """`sign` is " ", "-" or "+". `line` indexes the old text for "-" and the new text otherwise."""

    sign: str
    line: int
    marks: Marks


def diff(old: list[str], new: list[str]) -> list[Row]:
    rows = []
    matcher = SequenceMatcher(None, old, new, autojunk=len(new) > _MOST_LINES)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if tag == "equal":
            rows += [Row(" ", line, []) for line in range(new_start, new_end)]
            continue
        removed = [Row("-", line, []) for line in range(old_start, old_end)]
        added = [Row("+", line, []) for line in range(new_start, new_end)]
        if len(removed) * len(added) <= _MOST_LINES:
            _mark(removed, added, old, new)
        rows += removed + added
    return rows


def _mark(removed: list[Row], added: list[Row], old: list[str], new: list[str]) -> None:
    """Pair each removed line with the likest added one after the last pair; mark their words."""
    for row in removed:
        before = _WORD.findall(old[row.line])
        if not added or len(before) > _MOST_WORDS:
            continue
        afters = [_WORD.findall(new[each.line])[:_MOST_WORDS] for each in added]
        matchers = [SequenceMatcher(None, before, after, autojunk=False) for after in afters]
        best = max(range(len(added)), key=lambda at: matchers[at].ratio())
        if matchers[best].ratio() < _ALIKE:
            continue
        for tag, *ends in matchers[best].get_opcodes():
            if tag != "equal":
                row.marks.extend(_span(before, *ends[:2]))
                added[best].marks.extend(_span(afters[best], *ends[2:]))
        added = added[best + 1 :]


def _span(words: list[str], start: int, end: int) -> Marks:
    return [(len("".join(words[:start])), len("".join(words[:end])))] * (start < end)
