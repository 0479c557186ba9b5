"""Follows undefined values: from shared memory that is unwritten, or a lane outside a mask.

Programs often fetch such a value only to drop it, as the threads of a row past the end do. So it
is followed through registers, shuffles and the block's own memory, and reported once it matters.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tirx.diagnostics import Location
from tirx.sim.core.allocation import Allocation
from tirx.sim.core.machine import Component, Group, Machine, Touch, Tracker
from tirx.sim.core.values import Values


@dataclass(frozen=True)
class _Origin:
    loc: Location | None
    is_lane: bool
    describe: Callable[[int], str]  # the finding, given a thread that has the value


class Undefined(Component, Tracker):
    """A mark is a number in `origins`, or 0 for a value that is defined."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.origins: list[_Origin] = [_Origin(None, False, str)]
        self.in_registers: dict[int, Values] = {}
        self.in_memory: dict[Allocation, Values] = {}  # for each byte
        self.current = np.zeros(machine.size, np.int16)  # what the instruction has read
        self.is_active = self.is_kept = False  # if it has read any, and has put that somewhere

    def origin(self, loc: Location | None, is_lane: bool, describe: Callable[[int], str]) -> int:
        known = (at for at, each in enumerate(self.origins) if at and each.loc == loc)
        if (found := next(known, None)) is None:
            self.origins.append(_Origin(loc, is_lane, describe))
        return found or len(self.origins) - 1

    def take(self, ids: Values, marks: Values) -> None:
        """Threads, which may repeat, have read these."""
        if (at := marks.nonzero()[0]).size:
            self.current[ids[at]], self.is_active, self.machine.tracker = marks[at], True, self

    def shuffled(
        self, group: Group, offer: int, sources: Values, there: Values, loc: Location | None
    ) -> None:
        """Each thread is about to get the register `offer` of its source, if that is `there`."""

        def describe(thread: int) -> str:
            return f"{self.machine.describe(thread)} uses what comes from a lane outside this mask"

        if offer in self.in_registers:
            self.take(group.ids, self.in_registers[offer][sources])
        if not there.all():
            self.take(group.ids, ~there * self.origin(loc, True, describe))

    def read(self, group: Group, register: int) -> None:
        if register in self.in_registers:
            self.take(group.ids, self.in_registers[register][group.ids])

    def written(self, group: Group, register: int) -> None:
        if self.is_active or register in self.in_registers:
            marks = self.in_registers.setdefault(register, np.zeros_like(self.current))
            marks[group.ids], self.is_kept = self.current[group.ids], True
            if not marks.any():
                del self.in_registers[register]

    def stored(self, touch: Touch) -> None:
        """The bytes count as unwritten if they are the block's own. Any others are a result."""
        allocation = touch.allocation
        if not (self.is_active and (marks := self.current[touch.ids]).any()):
            return
        if not (allocation.owner and allocation.is_fresh and touch.stored is not None):
            self._report(touch.access.loc, is_stored=True)
            return
        if touch.unit < touch.access.size:
            marks = marks[..., None]
        pieces, marks = np.broadcast_arrays(touch.pieces, marks)
        held = self.in_memory.setdefault(allocation, np.zeros(len(allocation.written), np.int16))
        held.reshape(-1, touch.unit)[pieces] = marks[..., None]
        allocation.written.reshape(-1, touch.unit)[pieces[marks != 0]] = 0
        self.is_kept = True

    def tested(self, group: Group) -> None:
        """It only chooses between two values. A lane's garbage often does, and to no effect."""
        if self.is_active:
            is_lane = np.array([each.is_lane for each in self.origins])
            self.current[group.ids] *= ~is_lane[self.current[group.ids]]

    def discard(self) -> None:
        if self.is_active:
            self.current[:], self.is_active = 0, False
        self.is_kept = False

    def executed(self, loc: Location | None) -> None:
        if self.is_active and not self.is_kept:  # it has steered a branch, or the like
            self._report(loc, is_stored=False)
        self.discard()
        if not self.in_registers:
            self.machine.tracker = None

    def _report(self, use: Location | None, is_stored: bool) -> None:
        marks, threads = np.unique(self.current, return_index=True)
        for mark, thread in zip(marks.tolist(), threads.tolist(), strict=True):
            origin = self.origins[mark]
            if mark and (is_stored or not origin.is_lane):
                is_apart = use and origin.loc and use.line != origin.loc.line
                related = [(use, "it is used here")] if is_apart else []
                hint = "put that lane in the mask, or drop its value" if origin.is_lane else ""
                message = origin.describe(thread)
                self.machine.run.report("uninitialized-read", origin.loc, message, hint, related)
