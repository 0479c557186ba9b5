"""What a run has found, and how far it has got."""

import math
from collections.abc import Iterable
from typing import NoReturn

from tirx.diagnostics import Diagnostic, Label, Location
from tirx.diagnostics.facts import Facts

# Either would take hours, so it is refused at once.
HOPELESS_ROUNDS, HOPELESS_THREADS = 10**9, 1 << 32

Related = Iterable[tuple[Location | None, str]]


class Halt(Exception):
    """The run cannot go on; a finding says why."""


class Findings:
    def __init__(self, max_steps: float | None = None) -> None:
        self.has_limit = max_steps is not None  # or only what is hopeless or endless is stopped
        self.max_steps = math.inf if max_steps is None else max_steps
        self.steps: float = 0
        self.findings: dict[tuple[str, Location | None], Diagnostic] = {}
        self.halted_by: Diagnostic | None = None

    def report(
        self,
        code: str,
        loc: Location | None,
        message: str,
        help: str = "",
        related: Related = (),
        facts: Facts | None = None,
    ) -> None:
        """Keep the first finding of each kind at each place."""
        labels = tuple(Label(place, text) for place, text in related if place)
        made = Diagnostic(code, message, loc, help=help, related=labels, facts=facts)
        self.reported(made if self.findings.setdefault((code, loc), made) is made else None)

    def reported(self, finding: Diagnostic | None) -> None:
        """None stands for one that repeats an earlier one."""

    def halt(
        self, code: str, loc: Location | None, message: str, help: str = "", related: Related = ()
    ) -> NoReturn:
        self.halted_by = Diagnostic(code, message, loc)
        self.report(code, loc, message, help, related)
        raise Halt

    def out_of_steps(self, loc: Location | None, situation: str) -> NoReturn:
        hint = "if it does end, raise `max_steps` or use smaller inputs"
        reason = f"and the limit is {self.max_steps:,} steps"
        if not self.has_limit:
            hint, reason = "use smaller inputs, or give `max_steps`", "which would take hours"
        self.halt("step-limit", loc, f"{situation}, {reason}", hint)

    def causes(self) -> list[Diagnostic]:
        """A read that finds nothing written because it lost a race is only the race."""
        found = list(self.findings.values())
        races = [each for each in found if each.code == "data-race"]
        racing = {each.loc for each in races} | {at.loc for each in races for at in each.related}
        return [f for f in found if f.code != "uninitialized-read" or f.loc not in racing]
