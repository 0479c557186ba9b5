"""Tells a long run from a runaway loop.

A loop that will end nearly always compares two numbers that are getting closer. So when nothing has
happened for a while, comparisons are watched. One counts as progress while it has been closing for
far longer than it ever did before, which an inner loop that starts over does only once.
"""

from dataclasses import dataclass

import numpy as np

from tirx.sim.core.findings import HOPELESS_ROUNDS
from tirx.sim.core.machine import Group, Machine
from tirx.sim.core.values import Values

_BETWEEN_LOOKS, _QUIET_STEPS, _QUIET_JUMPS = 50_000, 200_000, 64
_BY_CHANCE = 20  # rounds for which random numbers might keep closing


@dataclass
class _Trend:
    gap: float
    streak: int = 0
    to_beat: int = 0


class Progress:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.run = machine, machine.run
        self.started = self.last_seen = self.run.steps
        self.next_look = min(self.started + _BETWEEN_LOOKS, self.run.max_steps)
        self.jumps = self.jumps_when_seen = 0
        self.state = 0, machine.launch.started  # threads that have ended, and clusters taken
        self.trends: dict[tuple[object, int], _Trend] = {}
        self.fewest: dict[int, int] = {}  # the threads that were in each loop

    def _note(self) -> None:
        self.last_seen, self.jumps_when_seen = self.run.steps, self.jumps

    def compared(self, site: object, group: Group, a: Values, b: Values) -> None:
        gap = float(np.abs(a.astype(np.float64) - b.astype(np.float64)).max())
        key = site, int(group.ids[0])
        if (trend := self.trends.get(key)) is None:
            self.trends[key] = _Trend(gap)
            self._note()
        elif gap != trend.gap:
            to_come = gap / (trend.gap - gap)
            trend.gap = gap
            if 0 <= to_come < HOPELESS_ROUNDS:
                trend.streak += 1
            else:
                trend.streak, trend.to_beat = 0, max(trend.to_beat, 2 * trend.streak + _BY_CHANCE)
            if trend.streak > trend.to_beat:
                self._note()

    def look(self, group: Group, jump: int) -> None:
        """`group` has just gone back round a loop."""
        machine, run = self.machine, self.run
        thread, loc = int(group.ids[0]), machine.code[jump].loc
        if run.steps > run.max_steps:
            run.out_of_steps(loc, f"{machine.describe(thread)} is still in this loop")
        self.next_look = min(run.steps + _BETWEEN_LOOKS, run.max_steps)
        run.show_progress(machine.launch.share_done(machine.clusters, run.steps - self.started))
        state = int(machine.ended.sum()), machine.launch.started
        if state != self.state or len(group.ids) < self.fewest.setdefault(jump, len(group.ids)):
            self.state, self.fewest[jump] = state, len(group.ids)
            self._note()
        quiet = run.steps - self.last_seen
        machine.on_compare = (
            self.compared if quiet >= _BETWEEN_LOOKS and not run.has_limit else None
        )
        # One round of an outer loop may take as long as all that came before it.
        is_overdue = quiet > 2 * (_QUIET_STEPS + self.last_seen - self.started)
        if machine.on_compare and is_overdue and self.jumps - self.jumps_when_seen > _QUIET_JUMPS:
            who = machine.describe(thread)
            message = f"{who} is still in this loop, and is getting no nearer its end"
            hint = "if it does end, give `max_steps` or `--max-steps`, and it runs that far"
            run.halt("step-limit", loc, message, hint)
