"""What was found in each part of a file, kept for as long as no edit can have changed it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tirx.diagnostics import Diagnostic
from tirx.diagnostics.sifting import distinct
from tirx.ide.check import CheckedFile, Omitted
from tirx.ide.dependencies import Dependencies
from tirx.ide.relocation import lines_in, on_new_lines

_Key = tuple[int, tuple[str, ...]]  # the text of each part that one needs, and which of them it is
_MAY_PASS = {"import-error", "python-error"}  # installing a package may be the cure


@dataclass(frozen=True)
class Outcome:
    """`built` has the lines of the `def`s that a part builds or calls."""

    found: tuple[Diagnostic, ...]
    built: tuple[int, ...]
    starts: list[int]  # the first line of each part that it needs


Outcomes = dict[_Key, Outcome | None]  # None for a part that has to be built again


class Plan:
    """Checks one version of a file. Only the parts in `text` have to be built for that."""

    def __init__(self, path: str, graph: Dependencies, outcomes: Outcomes) -> None:
        self._path, self._graph, self._outcomes = path, graph, outcomes
        parts = graph.parts
        self._keys = [
            (needs.index(at), tuple(parts[each].code for each in needs))
            for at, needs in enumerate(graph.needs)
        ]
        # A part that has lost a user may now be one that nothing builds or calls.
        gone = outcomes.keys() - self._keys
        deserted = {text for _, texts in gone for text in texts}
        kept = [
            None if texts[own] in deserted else outcomes.get((own, texts))
            for own, texts in self._keys
        ]
        self.live = graph.with_needs(at for at, outcome in enumerate(kept) if outcome is None)
        self.text = parts.only(self.live)
        self._results = {
            at: self._moved(at, outcome)
            for at, outcome in enumerate(kept)
            if outcome and at not in self.live
        }
        outcomes.clear()
        outcomes.update((key, self._results.get(at)) for at, key in enumerate(self._keys))
        built = frozenset(line for each in self._results.values() for line in each.built)
        self.omitted = Omitted(graph.used, built)

    def _starts(self, at: int) -> list[int]:
        return [self._graph.parts.starts[each] for each in self._graph.needs[at]]

    def _moved(self, at: int, old: Outcome) -> Outcome:
        if old.starts == (starts := self._starts(at)):
            return old

        def new_line(line: int) -> int:
            which = bisect_right(old.starts, line) - 1
            return line - old.starts[which] + starts[which]

        found = on_new_lines(old.found, self._path, new_line) if old.found else ()
        return Outcome(found, tuple(map(new_line, old.built)), starts)

    def record(
        self, file: CheckedFile, more: Callable[[set[int]], Iterable[Diagnostic]] = lambda _: ()
    ) -> None:
        """`file` is `text`, built. `more` gives what else is found for statements, by their lines.

        Each outcome is kept at once, so a check that an edit interrupts is not wasted.
        """
        graph, parts = self._graph, self._graph.parts
        ran: dict[int, set[int]] = defaultdict(set)
        for line in file.statements:
            ran[parts.index_at(line)].add(line)
        builders = set(graph.builders)
        for at in sorted(self.live):
            # What is run only for a kernel's sake is that kernel's concern.
            needs = graph.needs[at] if at in builders else ()
            lines = {n for each in needs if each == at or each not in builders for n in ran[each]}
            found = [each for line, each in file.raised if line in lines]
            found += [each for line, each in file.unrun if parts.index_at(line) == at]
            built = tuple(each for line, each in file.built if line in lines)
            outcome = Outcome((*file.finished([*found, *more(lines)]),), built, self._starts(at))
            self._results[at] = outcome
            is_whole = not parts[at].is_broken and parts[at].text in file.text
            # Another statement's error may be in a branch that was run for another kernel.
            is_own = all(parts.index_at(line) == at for line, _ in file.raised if line in lines)
            if is_own and is_whole and self._may_keep(at, outcome):
                self._outcomes[self._keys[at]] = outcome

    def _may_keep(self, at: int, outcome: Outcome) -> bool:
        parts, needs = self._graph.parts, self._graph.needs[at]
        lines = [*outcome.built, *lines_in(outcome.found, self._path)]
        return not (
            any(each.code in _MAY_PASS for each in outcome.found)
            or any(parts.index_at(line) not in needs for line in lines)
        )

    @property
    def found(self) -> list[Diagnostic]:
        """All that is known so far."""
        outcomes = (outcome for _, outcome in sorted(self._results.items()))
        return list(distinct(each for outcome in outcomes for each in outcome.found))
