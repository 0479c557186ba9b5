"""Threads that wait for each other: warp collectives, and a block's sixteen barriers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from tirx.arith.arrays import Values, unsigned
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Location
from tirx.sim.sync.clocks import Clock

if TYPE_CHECKING:
    from tirx.sim.core.machine import Group, Machine

FULL_WARP = np.uint32((1 << WARP_SIZE) - 1)
BARRIER = 1 << WARP_SIZE  # plus its number, in place of a warp's mask
_RUNNING, _ENDED = -1, -2
_EVERYONE = "every thread of the block must reach the same barrier; move it out of the branch"


@dataclass(frozen=True)
class Meeting:
    """Who took part, and the bits that each brought. Both are indexed by thread id."""

    present: Values
    offers: Values


@dataclass(frozen=True)
class MeetingPlace:
    """An instruction where threads meet. `finish` gives those that waited there their results."""

    loc: Location | None
    finish: Callable[[Group, Meeting], None] | None = None
    is_barrier: bool = False
    waits: bool = True  # or only arrives
    together: Literal["", "warp", "block"] = ""  # who must all be at this very instruction


@dataclass(frozen=True)
class _Arrival:
    """One warp at a barrier."""

    waiting: Values
    count: int
    clock: Clock


class Rendezvous:
    """As on hardware since Volta, a thread that has ended is not waited for."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.threads = machine, machine.geometry.threads
        self.waits_at = np.full(machine.size, _RUNNING)  # a program counter, if it is waiting
        self.masks = np.zeros(machine.size, np.int64)
        self.counts = np.zeros(machine.size, np.int64)  # 0 at a barrier for the whole block
        self.offers = np.zeros(machine.size, np.uint64)
        self.fell_through = np.zeros(machine.size, bool)  # ended, and not by a `return`
        self.places: dict[int, MeetingPlace] = {}
        # Once a barrier has been given a count, warps queue at barriers as they do on hardware.
        self.queues: dict[tuple[int, int], list[_Arrival]] | None = None
        self._queued = np.zeros(machine.size, bool)

    @property
    def waiting(self) -> Values:
        return self.waits_at >= 0

    @property
    def ended(self) -> Values:
        return self.waits_at == _ENDED

    def end(self, group: Group) -> None:
        self.waits_at[group.ids] = _ENDED
        self.fell_through[group.ids] = group.pc == len(self.machine.code) - 1
        self.machine.run.changes += 1

    def wait(
        self, group: Group, place: MeetingPlace, whom: Values, offer: Values, count: Values
    ) -> None:
        """Park `group` until the lanes of the mask `whom`, or the barrier `whom`, let it go."""
        run, whom = self.machine.run, unsigned(whom).astype(np.int64)
        if place.is_barrier:
            if (bad := (whom > 15) | (count % WARP_SIZE != 0)).any():
                who, (number, threads) = group.first(bad, whom, count)
                message = f"{who} asks for barrier {number}" + f" with {threads} threads" * (
                    threads > 0
                )
                hint = "barriers are numbered 0 to 15, and count whole warps"
                run.halt("bad-barrier", place.loc, message, hint)
            if self.queues is None and count.any():
                self.queues = defaultdict(list)
        elif (whom != FULL_WARP).any() and (out := whom >> group.ranks % WARP_SIZE & 1 == 0).any():
            who, (mask,) = group.first(out, whom)
            run.halt("divergent-barrier", place.loc, f"{who} is not in its own mask, {mask:#010x}")
        ids = group.ids
        self.waits_at[ids], self.masks[ids] = group.pc, whom + BARRIER * place.is_barrier
        self.offers[ids], self.counts[ids] = unsigned(offer), count
        self.places[group.pc] = place

    def release(self) -> list[tuple[int, Values]]:
        """Finish every meeting that is complete, and give the threads with their next counters."""
        waiting, ended, ordering = self.waiting, self.ended, self.machine.ordering
        released: list[tuple[int, Values]] = []
        for mask in distinct(self.masks[waiting]):
            arrived = waiting & (self.masks == mask)
            if mask < BARRIER:
                complete = self.lane_bits(~(arrived | ended)) & mask == 0
                if (present := arrived & complete).any():
                    members = self._with_ended(present, ended, mask)
                    ordering.warps_meet(members)
                    before = ordering.now
                    released += self._finish(present)
                    if ordering.now != before:  # the instruction itself accessed memory
                        ordering.warps_meet(members)
            elif self.queues is None:
                complete = (arrived | ended).reshape(-1, self.threads).all(axis=1)
                if (present := arrived & np.repeat(complete, self.threads)).any():
                    self._check_whole_blocks(present)
                    ordering.blocks_meet(present)
                    released += self._finish(present)
            else:
                released += self._queue(arrived, ended, mask - BARRIER)
        return released

    def _with_ended(self, present: Values, ended: Values, mask: int) -> Values:
        """Ending counts as arriving, for the lanes that a mask names."""
        if not ended.any():
            return present
        is_named = mask >> np.arange(len(ended)) % self.threads % WARP_SIZE & 1 == 1
        return present | (ended & is_named & (self.lane_bits(present) != 0))

    def _finish(self, present: Values) -> Iterator[tuple[int, Values]]:
        counters = distinct(self.waits_at[present])
        groups = [(pc, np.flatnonzero(present & (self.waits_at == pc))) for pc in counters]
        for pc, ids in groups if len(groups) > 1 else ():
            self._check_together(present, pc, ids)
        for pc, ids in groups:
            if finish := self.places[pc].finish:
                finish(self.machine.group(ids, pc), Meeting(present, self.offers))
            self.waits_at[ids] = _RUNNING
            self.machine.run.changes += 1
            yield pc + 1, ids

    def _queue(self, arrived: Values, ended: Values, number: int) -> Iterator[tuple[int, Values]]:
        assert self.queues is not None
        ordering, fresh = self.machine.ordering, arrived & ~self._queued
        new = np.flatnonzero(fresh & (self.lane_bits(~(fresh | ended)) == 0))
        leaving = np.zeros_like(arrived)
        for ids in np.split(new, np.flatnonzero(np.diff(ordering.warp_of[new])) + 1)[: new.size]:
            waits = self.places[self.waits_at[ids[0]]].waits
            (self._queued if waits else leaving)[ids] = True
            arrival = _Arrival(ids[: len(ids) * waits], self.counts[ids[0]], ordering.clock(ids))
            self.queues[int(ids[0]) // self.threads, number].append(arrival)
            self.machine.run.steps += 30
        met = np.zeros_like(arrived)
        for (block, barrier), queue in self.queues.items():
            while (
                barrier == number and queue and len(queue) >= (warps := self.needed(block, queue))
            ):
                clock = np.max([each.clock for each in queue[:warps]], axis=0)
                ids = np.concatenate([each.waiting for each in queue[:warps]])
                del queue[:warps]
                if ids.size:
                    ordering.learn(ids, clock)
                    met[ids], self._queued[ids] = True, False
        self._check_whole_blocks(met & (self.counts == 0))
        yield from self._finish(leaving)
        yield from self._finish(met)

    def needed(self, block: int, queue: list[_Arrival]) -> int:
        """How many warps the barrier waits for."""
        alive = self.waits_at[block * self.threads :][: self.threads] != _ENDED
        return queue[0].count // WARP_SIZE or len(set(np.flatnonzero(alive) // WARP_SIZE)) or 1

    def _check_whole_blocks(self, present: Values) -> None:
        """A thread may return before a barrier. It may not take a branch around one."""
        blocks = present.reshape(-1, self.threads)
        missed = self.fell_through.reshape(blocks.shape) & blocks.any(axis=1, keepdims=True)
        if missed.any():
            block, absent = divmod(int(np.argmax(missed)), self.threads)
            here, gone = (
                block * self.threads + rank for rank in (np.argmax(blocks[block]), absent)
            )
            who, other = self.machine.describe(int(here)), self.machine.describe(int(gone))
            message = f"{who} waits at this barrier, but {other} has ended without reaching it"
            loc = self.places[self.waits_at[here]].loc
            self.machine.run.report("divergent-barrier", loc, message, _EVERYONE)

    def _check_together(self, present: Values, pc: int, ids: Values) -> None:
        place, warp_of = self.places[pc], self.machine.ordering.warp_of
        unit = warp_of if place.together == "warp" else np.arange(len(present)) // self.threads
        apart = np.flatnonzero(present & (self.waits_at != pc) & np.isin(unit, unit[ids]))
        if place.together == "block":  # a barrier written in PTX may stand in for it
            strict = [at for at, other in self.places.items() if other.together == "block"]
            apart = apart[np.isin(self.waits_at[apart], strict)]
        if place.together and apart.size and self.waits_at[apart[0]] > pc:
            who = self.machine.describe(int(ids[unit[ids] == unit[apart[0]]][0]))
            other = self.machine.describe(int(apart[0]))
            self.machine.run.report(
                "divergent-barrier",
                place.loc,
                f"{who} waits here, but {other} waits at another instruction",
                _EVERYONE.replace("block", place.together),
                [(self.places[self.waits_at[apart[0]]].loc, f"{other} is here")],
            )

    def by_warp(self, values: Values) -> Values:
        """A row for each warp, padded with zeros where a block ends inside one."""
        by_block = values.reshape(-1, self.threads)
        if padding := -self.threads % WARP_SIZE:
            by_block = np.pad(by_block, ((0, 0), (0, padding)))
        return by_block.reshape(-1, WARP_SIZE)

    def lane_bits(self, flags: Values) -> Values:
        """For each thread, a bit for each lane of its warp whose flag is set."""
        words = np.packbits(self.by_warp(flags), axis=1, bitorder="little").view("<u4")
        return words[:, 0][self.machine.ordering.warp_of]


def distinct(values: Values) -> list[int]:
    if values.size and (values == values[0]).all():  # the usual case, with no sorting
        return [int(values[0])]
    return [int(value) for value in np.unique(values)]
