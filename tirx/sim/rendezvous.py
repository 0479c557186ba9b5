"""Threads that wait for each other: block barriers and warp collectives."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tirx.arith.arrays import Values
from tirx.backend.cuda.ops import WARP_SIZE

if TYPE_CHECKING:
    from tirx.sim.machine import Group, Machine

WHOLE_BLOCK = 1 << WARP_SIZE  # in place of a warp's mask
_RUNNING, _ENDED = -1, -2


@dataclass(frozen=True)
class Meeting:
    """Who took part, and what each brought. Both are indexed by thread id."""

    present: Values
    offers: Values


Finish = Callable[["Group", Meeting], None]


class Rendezvous:
    """As on hardware since Volta, a thread that has ended is not waited for."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.waits_at = np.full(machine.size, _RUNNING)  # a program counter, if it is waiting
        self.masks = np.zeros(machine.size, np.int64)
        self.offers = np.zeros(machine.size, np.uint64)
        self.finishes: dict[int, Finish] = {}

    def end(self, group: Group) -> None:
        self.waits_at[group.ids] = _ENDED

    def wait(self, group: Group, mask: Values, offer: Values, finish: Finish) -> None:
        """Park `group` until all in `mask` have come; `finish` then gives each its result."""
        self.waits_at[group.ids], self.masks[group.ids], self.offers[group.ids] = (
            group.pc,
            mask,
            offer,
        )
        self.finishes[group.pc] = finish

    def release(self) -> Iterator[tuple[int, Values]]:
        """Finish every meeting that is complete, and give the threads with their next counters."""
        waiting = self.waits_at >= 0
        for mask in _distinct(self.masks[waiting]):
            arrived = waiting & (self.masks == mask)
            present = arrived & self._complete(arrived | (self.waits_at == _ENDED), mask)
            for pc in _distinct(self.waits_at[present]):
                ids = np.flatnonzero(present & (self.waits_at == pc))
                self.finishes[pc](self.machine.group(ids, pc), Meeting(present, self.offers))
                self.waits_at[ids] = _RUNNING
                yield pc + 1, ids

    def _complete(self, accounted: Values, mask: int) -> Values:
        """For each thread, whether all that `mask` names in its block or warp are accounted for."""
        threads = self.machine.geometry.threads
        if mask == WHOLE_BLOCK:
            return np.repeat(accounted.reshape(-1, threads).all(axis=1), threads)
        absent = self.lane_bits(~accounted)
        return absent & mask == 0

    def lane_bits(self, flags: Values) -> Values:
        """For each thread, a bit for each lane of its warp whose flag is set."""
        by_block = flags.reshape(len(self.machine.blocks), -1)
        threads = by_block.shape[1]
        padded = np.pad(by_block, ((0, 0), (0, -threads % WARP_SIZE)))
        words = np.packbits(padded, axis=1, bitorder="little").view("<u4")
        return np.repeat(words, WARP_SIZE, axis=1)[:, :threads].ravel()

    def check_nobody_waits(self) -> None:
        if not (waiting := np.flatnonzero(self.waits_at >= 0)).size:
            return
        machine, first = self.machine, int(waiting[0])
        block = waiting[waiting // machine.geometry.threads == first // machine.geometry.threads]
        elsewhere = block[self.masks[block] != self.masks[first]][:1]
        message = f"{machine.describe(first)} waits here for ever"
        for other in elsewhere:
            loc = machine.code[self.waits_at[other]].loc
            message += f": {machine.describe(other)} is waiting at line {loc.line if loc else '?'}"
        machine.run.halt("deadlock", machine.code[self.waits_at[first]].loc, message)


def _distinct(values: Values) -> list[int]:
    if values.size and (values == values[0]).all():  # the usual case, with no sorting
        return [int(values[0])]
    return [int(value) for value in np.unique(values)]
