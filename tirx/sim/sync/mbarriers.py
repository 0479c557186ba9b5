"""Barriers in shared memory, which count arrivals and the bytes of asynchronous copies."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tirx.arith.arrays import Values
from tirx.diagnostics import Location
from tirx.sim.core.memory import Access
from tirx.sim.sync.clocks import Clock

if TYPE_CHECKING:
    from tirx.sim.core.machine import Group, Machine

_WORD = np.dtype(np.uint64)


@dataclass
class MBarrier:
    name: str
    expected: int
    pending: int
    gathered: Clock  # from the arrivals so far
    released: Clock  # to whoever sees the last phase complete
    phase: int = 0
    bytes_due: int = 0
    # What will arrive when copies land. They land late: only when a thread finds that it must wait.
    on_demand: list[Callable[[], None]] = field(default_factory=list)

    def arrive(self, counts: list[int], clock: Clock, drops: bool = False) -> list[int]:
        """One arrival after another. Each gets a state: the pending count above the phase."""
        self.gathered, states = np.maximum(self.gathered, clock), []
        for count in counts:
            states.append(max(self.pending, 0) << 32 | self.phase)
            self.pending -= count
            self.expected -= count * drops
            self._advance()
        return states

    def transfer(self, size: int, clock: Clock) -> None:
        self.gathered = np.maximum(self.gathered, clock)
        self.bytes_due -= size
        self._advance()

    def _advance(self) -> None:
        if self.pending == 0 and self.bytes_due == 0:
            self.phase, self.pending, self.released = self.phase + 1, self.expected, self.gathered


class MBarriers:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._all: dict[tuple[int, int], MBarrier] = {}  # by block and address
        self._failed: dict[tuple[int, int, int], tuple[Values, Location | None, MBarrier]] = {}

    def _split(self, group: Group, addresses: Values) -> Iterator[tuple[tuple[int, int], Values]]:
        spread = group.spread(addresses)
        for block, part in group.split((group.blocks << 32) + (spread & 0xFFFFFFFF)):
            self.machine.run.steps += 30
            yield (block >> 32, int(spread[part[0]])), part

    def initialize(
        self, group: Group, addresses: Values, counts: Values, loc: Location | None
    ) -> None:
        """A count of 0 invalidates."""
        memory, nothing = self.machine.run.memory, self.machine.ordering.nothing
        memory.store(group, addresses, counts.astype(_WORD), Access("initializes", _WORD, loc))
        for key, part in self._split(group, addresses):
            self._all.pop(key, None)
            if count := int(group.spread(counts)[part[-1]]):
                self._all[key] = MBarrier(memory.describe(key[1]), count, count, nothing, nothing)

    def at(
        self, group: Group, addresses: Values, loc: Location | None
    ) -> Iterator[tuple[MBarrier, Values]]:
        """Each mbarrier that is addressed, with the positions in `group` of those who use it."""
        memory = self.machine.run.memory
        memory.load(group, addresses, Access("uses", _WORD, loc, may_be_unwritten=True))
        for key, part in self._split(group, addresses):
            if key not in self._all:
                who = self.machine.describe(int(group.ids[part[0]]))
                message = f"{who} uses the mbarrier `{memory.describe(key[1])}` before it is set up"
                hint = "call `T.ptx.mbarrier.init` in one thread, and then `T.cuda.cta_sync()`"
                self.machine.run.halt("uninitialized-read", loc, message, hint)
            yield self._all[key], part

    def poll(
        self, group: Group, addresses: Values, parities: Values, loc: Location | None
    ) -> Values:
        """For each thread, whether the phase of that parity is over."""
        done, parities = np.zeros(len(group.ids), bool), group.spread(parities) & 1
        for barrier, part in self.at(group, addresses, loc):
            while barrier.on_demand and (parities[part] == barrier.phase % 2).any():
                barrier.on_demand.pop(0)()
            done[part] = passes = parities[part] != barrier.phase % 2
            ids, key = group.ids[part], (group.pc, id(barrier), int(group.ids[part[0]]))
            self._failed.pop(key, None)
            if passes.any():
                self.machine.ordering.learn(ids[passes], barrier.released)
            if not passes.all():
                self._failed[key] = ids[~passes], loc, barrier
                self.machine.lose_patience()
        return done

    def explain(self, thread: int) -> tuple[Location | None, str] | None:
        """Where a thread last found a phase unfinished, and what that phase lacks."""
        for ids, loc, barrier in reversed(self._failed.values()):
            if thread in ids:
                have = f"{barrier.expected - barrier.pending} of its {barrier.expected} arrivals"
                due = f", and {barrier.bytes_due} bytes are due" * bool(barrier.bytes_due)
                return loc, f"phase {barrier.phase} of `{barrier.name}` has had {have}{due}"
        return None
