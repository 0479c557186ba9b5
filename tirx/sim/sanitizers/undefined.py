"""Follows what a shuffle takes from a lane outside its mask.

The value is undefined, but programs often fetch it only to discard it. So it is reported only if
it gets as far as shared or global memory.
"""

import numpy as np

from tirx.diagnostics import Location
from tirx.sim.core.machine import Component, Group, Machine, Touch, Tracker
from tirx.sim.core.values import Values


class Undefined(Component, Tracker):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.origins: list[Location | None] = [None]
        self.held: dict[int, Values] = {}  # by register: for each thread an origin, or 0
        self.current = np.zeros(machine.size, np.int16)  # the same for what is being computed

    def shuffled(
        self, group: Group, offer: int, sources: Values, there: Values, loc: Location | None
    ) -> None:
        """Each thread is about to get the register `offer` of its source, if that is `there`."""
        if loc not in self.origins:
            self.origins.append(loc)
        passed = self.held[offer][sources] if offer in self.held else 0
        self.current[group.ids] = np.where(there, passed, self.origins.index(loc))
        self.machine.tracker = self

    def read(self, group: Group, register: int) -> None:
        if register in self.held:
            self.current[group.ids] = np.maximum(self.current, self.held[register])[group.ids]

    def written(self, group: Group, register: int) -> None:
        if register in self.held or self.current.any():
            held = self.held.setdefault(register, np.zeros_like(self.current))
            held[group.ids] = self.current[group.ids]
            if not held.any():
                del self.held[register]

    def discard(self, group: Group) -> None:
        self.current[group.ids] = 0
        if not self.held and not self.current.any():
            self.machine.tracker = None

    def stored(self, touch: Touch) -> None:
        if (origins := self.current[touch.ids]).any():
            at = np.argmax(origins != 0)
            who = self.machine.describe(int(touch.ids.flat[at]))
            message = f"{who} stores a value that comes from a lane outside a shuffle's mask"
            related = [(self.origins[origins.flat[at]], "that lane takes no part here")]
            hint = "put that lane in the mask, or do not use what it gives"
            self.machine.run.report("uninitialized-read", touch.access.loc, message, hint, related)
