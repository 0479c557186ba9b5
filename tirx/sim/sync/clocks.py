"""Happens-before: which of another agent's accesses a thread is sure to come after.

A clock has, for each agent of a cluster, the time up to which its accesses are known. Threads that
have learnt the same things share a row of one table. What a thread knows of the agents that work
for it, and a warp of its lanes, is kept apart, or else no two would share a row.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tirx.sim.core.machine import Component, Group, Machine
from tirx.sim.core.values import Values, all_of, run_lengths, run_numbers, run_starts
from tirx.sim.sync.agents import NOBODY, Agents
from tirx.sim.sync.flags import Flags
from tirx.sim.sync.sets import Sets

# A thread has acquired some releases, and has seen some more by relaxed reads with no fence yet.
ACQUIRED, SEEN = 0, 1
_MANY_RUNS = 1024  # from here on, it is worth sorting out those that are alike


def widened(times: Values, width: int) -> Values:
    if width <= times.shape[1]:
        return times
    wider = np.zeros((len(times), width), times.dtype)
    wider[:, : times.shape[1]] = times
    return wider


@dataclass
class Clock:
    """Several clocks, one in each row."""

    times: Values
    heard: Values  # two nodes of `Flags`: ACQUIRED and SEEN

    @staticmethod
    def empty(count: int) -> Clock:
        return Clock(np.zeros((count, 0), np.int32), np.zeros((count, 2), np.int32))

    def __getitem__(self, rows: Values) -> Clock:
        return Clock(self.times[rows], self.heard[rows])

    def extend(self, count: int) -> None:
        self.times = np.pad(self.times, ((0, count), (0, 0)))
        self.heard = np.pad(self.heard, ((0, count), (0, 0)))

    def assign(self, rows: Values, other: Clock) -> None:
        self.times = widened(self.times, other.times.shape[1])
        self.times[rows], self.heard[rows] = widened(other.times, self.times.shape[1]), other.heard

    def clear(self, rows: Values) -> None:
        self.times[rows], self.heard[rows] = 0, 0


class Clocks(Component):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.agents, self.flags = machine.launch.state(Agents), machine.launch.state(Flags)
        self.threads, clusters = machine.geometry.cluster_threads, len(machine.clusters)
        self.rows, self.used = np.zeros((1 + 4 * clusters, self.threads), np.int32), 1
        self.row_of = np.zeros(machine.size, np.int64)
        self.saved: list[Values] = []  # other arrays of row numbers
        # By cluster and agent: what the thread that it works for knows of it, and that one's warp.
        self.own = np.zeros((clusters, self.threads), np.int32)
        self.in_warp = np.zeros_like(self.own)
        self.has_own = self.warps_have_met = False
        self.heard = np.zeros((machine.size, 2), np.int32)
        self.version = 0  # counts the changes of `row_of`

    def make_room(self) -> None:
        """For the agents that are new."""
        if len(self.agents) > self.rows.shape[1]:
            tables, width = (self.rows, self.own, self.in_warp), len(self.agents) + 32
            self.rows, self.own, self.in_warp = (widened(each, width) for each in tables)

    @property
    def width(self) -> int:
        self.make_room()
        return int(self.rows.shape[1])

    def knows(self, ids: Values, agents: Values, times: Values) -> Values:
        """Whether each of `ids` comes after what an agent of its cluster did at some time."""
        width, places = self.width, self.machine.places
        known: Values = times <= self.rows.take(self.row_of[ids] * width + agents)
        if not all_of(known):
            holders, me = self.agents.holders[agents], places["in_cluster"][ids]
            at = places["clusters"][ids] * width + agents
            known |= (holders == me) & ((agents == me) | (times <= self.own.take(at)))
            if self.warps_have_met:
                same_warp = places["warps"][holders] == places["warps"][me]
                known |= same_warp & (holders != NOBODY) & (times <= self.in_warp.take(at))
        return known

    def floor(self, group: Group) -> Values:
        """Some of what all threads of `group` know, each of its own cluster's agents."""
        version, floor = group.cache.get(Clocks, (None, None))
        if version != (self.version, self.width):
            rows = self.row_of if group.is_everyone else self.row_of[group.ids]
            floor = self.rows[rows[run_starts(rows)]].min(axis=0)
            group.cache[Clocks] = (self.version, self.width), floor
        return np.asarray(floor)

    def clock(self, sets: Sets, with_own_accesses: bool = True) -> Clock:
        """What each set of threads knows between them."""
        self.make_room()
        rows = self.row_of[sets.ids]
        changes = run_starts(rows, sets.numbers)
        times = self.joined_rows(rows[changes], sets.numbers[changes], len(sets))
        if self.warps_have_met or self.has_own:
            np.maximum(times, self._held_by(sets), out=times)
        if with_own_accesses:
            np.copyto(times[:, : self.threads], self.machine.launch.now, where=sets.members[:, :-1])
        heard = np.zeros((len(sets), 2), np.int32)
        if self.flags.size > 1:
            for level in (ACQUIRED, SEEN):
                nodes = self.heard[sets.ids, level]
                heard[:, level] = self.flags.join_all(nodes, sets.numbers, len(sets))
        return Clock(times, heard)

    def joined_rows(self, rows: Values, sets: Values, count: int) -> Values:
        """For each of `count` sets, the latest of some rows. `sets` rise, and none is missing."""
        if len(rows) == count:
            return self.rows[rows]
        pairs = np.unique(sets << 32 | rows)
        sets, rows = pairs >> 32, pairs & 0xFFFFFFFF
        first = run_starts(sets)
        lengths = run_lengths(first, len(sets))
        times: Values = self.rows[rows[first]]
        for turn in range(1, lengths.max()):
            np.maximum(times, self.rows[rows[first + np.minimum(turn, lengths - 1)]], out=times)
        return times

    def _held_by(self, sets: Sets) -> Values:
        """For each set, what its threads know of their own agents, and of their warps'."""
        holders, warps = np.full(self.width, NOBODY), self.machine.places["warps"]
        holders[: len(self.agents)] = self.agents.holders
        held: Values = self.own[sets.clusters] * sets.members.take(holders, axis=1)
        if self.warps_have_met:
            has_warp = np.zeros_like(sets.members)
            has_warp[sets.warps] = True
            by_warp = has_warp.take(np.where(holders == NOBODY, NOBODY, warps[holders]), axis=1)
            np.maximum(held, self.in_warp[sets.clusters] * by_warp, out=held)
        return held

    def merge(self, table: Clock, rows: Values, clock: Clock) -> None:
        """Add a clock to each of some different rows of `table`."""
        table.times = widened(table.times, self.width)
        table.times[rows] = np.maximum(table.times[rows], widened(clock.times, self.width))
        if self.flags.size > 1:
            table.heard[rows] = self.flags.join(table.heard[rows], clock.heard)

    def learn(self, group: Group, clock: Clock, which: Values) -> None:
        """Each thread now comes after all that one row of `clock` covers."""
        width, rows = self.width, group.pick(self.row_of)
        changes = run_starts(rows, which)
        taught, rows, numbers = which[changes], rows[changes], None
        if len(changes) > _MANY_RUNS:
            pairs, numbers = np.unique(taught << 32 | rows, return_inverse=True)
            taught, rows = pairs >> 32, pairs & 0xFFFFFFFF
        rows = self.add_rows(np.maximum(self.rows[rows], widened(clock.times[taught], width)))
        rows = rows if numbers is None else rows[numbers]
        group.put(self.row_of, rows.repeat(run_lengths(changes, len(which))))
        self.version += 1
        if self.flags.size > 1:
            self.heard[group.ids] = self.flags.join(self.heard[group.ids], clock.heard[which])

    def add_rows(self, times: Values) -> Values:
        if self.used + len(times) > len(self.rows):
            self._collect(len(times))
        self.rows[self.used : self.used + len(times)] = times
        self.used += len(times)
        return np.arange(self.used - len(times), self.used)

    def _collect(self, wanted: int) -> None:
        is_live = np.zeros(self.used, bool)
        is_live[0] = True
        for rows in (self.row_of, *self.saved):
            is_live[rows] = True
        numbers, kept = is_live.cumsum() - 1, self.rows[: self.used][is_live]
        for rows in (self.row_of, *self.saved):
            rows[...] = numbers[rows]
        self.used = len(kept)
        if len(self.rows) < 4 * (self.used + wanted):
            self.rows = np.empty((8 * (self.used + wanted), kept.shape[1]), np.int32)
        self.rows[: self.used] = kept

    def meet(self, sets: Sets) -> None:
        """A barrier for each set."""
        clock = self.clock(sets)
        self.row_of[sets.ids] = self.add_rows(clock.times).repeat(sets.lengths)
        self.version += 1
        if self.flags.size > 1:
            self.heard[sets.ids] = clock.heard[sets.numbers]

    def warps_meet(self, group: Group) -> None:
        """The same for whole warps, which is far more common and needs no new rows."""
        self.warps_have_met, width, now = True, self.width, self.machine.launch.now
        if group.is_everyone:
            self.in_warp[:, : self.threads] = now
            self.in_warp[:, self.threads :] = self.own[:, self.threads :]
        else:
            self.in_warp[group.clusters, group.in_cluster] = now
            if width > self.threads:
                members = np.zeros((len(self.own), self.threads + 1), bool)
                members[group.clusters, group.in_cluster] = True
                others = slice(self.threads, len(self.agents))
                held = members[:, self.agents.holders[others]]
                np.copyto(self.in_warp[:, others], self.own[:, others], where=held)
        if group.cache.get("lanes agree") == self.version and self.flags.size == 1:
            return
        changes = self.row_of[group.ids], *self.heard[group.ids].T
        if (group.lanes[run_starts(*changes)] != 0).any():
            self.meet(Sets.of(group, "warps"))
        group.cache["lanes agree"] = self.version

    def learn_of(self, group: Group, agents: Values, times: Values) -> None:
        """Each thread now comes after what a row of agents did up to a time."""
        starts = run_starts(agents[:, 0], times)
        clock = Clock(np.zeros((len(starts), self.width), np.int32), Clock.empty(len(starts)).heard)
        clock.times[np.arange(len(starts))[:, None], agents[starts]] = times[starts, None]
        self.learn(group, clock, run_numbers(starts, len(times)))

    def learn_of_own(self, group: Group, agents: Values, times: Values | int) -> None:
        """The same for one agent each, which works for that very thread."""
        at, self.has_own = group.clusters * self.width + agents, True
        self.own.put(at, np.maximum(self.own.take(at), times))

    def by_runs(self, group: Group) -> tuple[Clock, Sets]:
        """What threads know, but for their own accesses: a clock for each run that agrees."""
        sets = Sets(self.machine, group.ids, run_starts(group.warps, self.row_of[group.ids]))
        return self.clock(sets, with_own_accesses=False), sets

    def fence_proxy(self, group: Group, spaces: list[str]) -> None:
        """The async proxy may now see the generic writes to `spaces` that these threads know of."""
        twins, unfenced = [self.agents.twins(space) for space in spaces], self.agents.unfenced
        known, sets = self.by_runs(group)
        fenced = Clock(np.zeros_like(known.times), np.zeros_like(known.heard))
        for columns in twins:
            fenced.times[:, columns] = known.times[:, unfenced]
            self.learn_of_own(group, columns[group.in_cluster], self.machine.launch.now)
        self.learn(group, fenced, sets.numbers)
