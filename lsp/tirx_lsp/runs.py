"""What a run found. It stays on its lines through edits, and says that it is stale."""

from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import takewhile

from tirx.diagnostics import Diagnostic, Severity
from tirx.ide.relocation import on_new_lines


@dataclass(frozen=True)
class Run:
    findings: tuple[Diagnostic, ...] = ()
    is_stale: bool = False

    def after_edit(self, path: str, old: str, new: str) -> "Run":
        """A finding goes only with its line."""
        if not self.findings:
            return self
        lines = _new_lines(old.split("\n"), new.split("\n"))
        moved = (
            on_new_lines(each, path, lambda line: lines.get(line, line))
            for each in self.findings
            if not (here := each.loc and each.loc.within(path)) or here.line in lines
        )
        return Run(tuple(moved), is_stale=True)

    def shown(self) -> list[Diagnostic]:
        if not self.is_stale:
            return list(self.findings)
        return [
            replace(
                each,
                message=f"(stale) an earlier run found that {each.message}",
                severity=Severity.HINT if each.severity is Severity.HINT else Severity.WARNING,
                help="the program has changed since; run it again",
                fixes=(),
            )
            for each in self.findings
        ]


def _new_lines(old: list[str], new: list[str]) -> dict[int, int]:
    """The new number of each line that is still there, though perhaps changed."""
    head = _same_at_first(old, new)  # most edits are small, and the matcher is slow
    tail = _same_at_first(old[head:][::-1], new[head:][::-1])
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    pairs = [(at, at) for at in range(head)]
    pairs += [(len(old) - back, len(new) - back) for back in range(1, tail + 1)]
    for _, start, end, new_start, new_end in matcher.get_opcodes():
        both = zip(range(start, end), range(new_start, new_end), strict=False)
        pairs += [(head + before, head + after) for before, after in both]
    return {before + 1: after + 1 for before, after in pairs if _is_like(old[before], new[after])}


def _same_at_first(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def _is_like(old: str, new: str) -> bool:
    return old == new or SequenceMatcher(None, old.strip(), new.strip()).quick_ratio() > 0.5
