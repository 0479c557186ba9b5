"""Happens-before: which of another thread's accesses a thread is sure to come after.

Time counts the launch's accesses. The common ways to order them are kept as one time for a block
or for a thread. Only named barriers and mbarriers need vector clocks, which threads share.
"""

from __future__ import annotations

from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from tirx.arith.arrays import Values
from tirx.backend.cuda.ops import WARP_SIZE

if TYPE_CHECKING:
    from tirx.sim.core.machine import Group, Machine

# For each thread of a block, the time up to which its accesses are known; then the time `acquired`.
Clock = Values


class Ordering:
    def __init__(self, machine: Machine, earlier: Ordering | None) -> None:
        self.machine, self.threads = machine, machine.geometry.threads
        self.now: int = earlier.now if earlier else 0
        # Across blocks, an access is known once it has been published, by a fence or a release,
        # to a thread that has since acquired, by an atomic read. We do not ask through what.
        self.published: Values = earlier.published if earlier else np.zeros(0, np.int64)
        self.acquired = np.zeros(machine.size, np.int64)
        self.block_met = np.zeros(len(machine.blocks), np.int64)
        self.all_met = 0  # the earliest of `block_met`
        self.warp_met = np.zeros(machine.size, np.int64)
        self.clock_of = np.zeros(machine.size, np.int64)  # a key of `clocks`, or 0
        self.clocks: dict[int, Clock] = {}
        self._keys = count(1)

    @cached_property
    def warp_of(self) -> Values:
        """Each thread's warp, numbered through the machine."""
        blocks, ranks = np.divmod(np.arange(self.machine.size), self.threads)
        return blocks * -(-self.threads // WARP_SIZE) + ranks // WARP_SIZE

    def knows(self, ids: Values, others: Values, times: Values) -> Values:
        """Whether each of `ids` comes after what `others`, of the whole launch, did at `times`."""
        near = others - self.machine.first_thread
        same_block = near // self.threads == ids // self.threads
        near = np.where(same_block, near, ids)
        same_warp = self.warp_of[near] == self.warp_of[ids]
        known = times <= self.block_met[ids // self.threads]
        known |= same_warp & (times <= np.minimum(self.warp_met[ids], self.warp_met[near]))
        if self.clocks:
            keys, rows = np.unique(self.clock_of[ids], return_inverse=True)
            table = np.array([self.clocks.get(key, self.nothing) for key in keys.tolist()])
            known |= times <= table[rows, near % self.threads]
        known &= same_block
        if self.published.size:
            published = self.published.take(others, mode="clip") * (others < self.published.size)
            known |= times <= np.minimum(published, self.acquired[ids])
        return known

    @cached_property
    def nothing(self) -> Clock:
        return np.zeros(self.threads + 1, np.int64)

    def clock(self, ids: Values) -> Clock:
        """What some threads of one block know between them, their own accesses included."""
        start = ids[0] - ids[0] % self.threads
        ranks, block = ids - start, slice(start, start + self.threads)
        latest = np.zeros(self.threads // WARP_SIZE + 1, np.int64)
        np.maximum.at(latest, ranks // WARP_SIZE, self.warp_met[ids])
        clock = np.empty_like(self.nothing)
        clock[:-1] = np.minimum(np.repeat(latest, WARP_SIZE)[: self.threads], self.warp_met[block])
        clock[ranks], clock[-1] = self.now, self.acquired[ids].max()
        for key in set(self.clock_of[ids].tolist()) - {0}:
            np.maximum(clock, self.clocks[key], out=clock)
        return clock

    def learn(self, ids: Values, clock: Clock) -> None:
        """Some threads of one block now come after all that `clock` covers."""
        before = self.clock_of[ids]
        for old in set(before.tolist()):
            self.clocks[key := next(self._keys)] = np.maximum(clock, self.clocks.get(old, 0))
            self.clock_of[ids[before == old]] = key
        self.acquired[ids] = np.maximum(self.acquired[ids], clock[-1])
        if key % 4096 == 0 or len(self.clocks) > self.machine.size + 4096:
            self.clocks = {k: self.clocks[k] for k in np.unique(self.clock_of).tolist() if k}

    def blocks_meet(self, present: Values) -> None:
        """A barrier for every block that has a thread in `present`."""
        met = present.reshape(-1, self.threads).any(axis=1)
        self.block_met[met] = self.now
        self.all_met = int(self.block_met.min())
        self.clock_of.reshape(-1, self.threads)[met] = 0
        acquired = self.acquired.reshape(-1, self.threads)
        acquired[met] = acquired[met].max(axis=1, keepdims=True)

    def warps_meet(self, members: Values) -> None:
        ids = np.flatnonzero(members)
        self.warp_met[ids] = self.now
        if not (self.clocks or self.published.size):
            return
        starts = np.flatnonzero(np.diff(self.warp_of[ids], prepend=-1))
        sizes = np.diff(starts, append=len(ids))
        self.acquired[ids] = np.repeat(np.maximum.reduceat(self.acquired[ids], starts), sizes)
        keys = self.clock_of[ids]
        differ = np.maximum.reduceat(keys, starts) != np.minimum.reduceat(keys, starts)
        for start, size in zip(starts[differ], sizes[differ], strict=True):
            self.learn(lanes := ids[start : start + size], self.clock(lanes))

    def publish(self, group: Group) -> None:
        """A fence or a release: what the threads have done, and what they come after."""
        first = self.machine.first_thread
        if (missing := first + self.machine.size - self.published.size) > 0:
            self.published = np.pad(self.published, (0, max(missing, self.published.size)))
        for block, part in group.split(group.blocks):
            times = self.published[first + block * self.threads :][: self.threads]
            covered = np.maximum(self.clock(group.ids[part])[:-1], self.block_met[block])
            np.maximum(times, covered, out=times)

    def acquire(self, group: Group) -> None:
        self.acquired[group.ids] = self.now
