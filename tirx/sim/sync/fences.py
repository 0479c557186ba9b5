"""Fences, and the releases and acquires that they and strong accesses make."""

import numpy as np

from tirx.sim.core.access import Scope
from tirx.sim.core.machine import Component, Group, Machine
from tirx.sim.core.values import Values, run_numbers, run_starts
from tirx.sim.sync.clocks import ACQUIRED, SEEN, Clock, Clocks
from tirx.sim.sync.flags import ACQUIRE, RELEASE


class Fences(Component):
    """For each scope and thread, what was so at its last fence that was at least that wide."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.clocks = Clocks.of(machine)
        self.flags, shape = self.clocks.flags, (len(Scope), machine.size)
        self.times, self.heard = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        self.rows = np.zeros(shape, np.int64)
        self.clocks.saved.append(self.rows)

    def fence(
        self, group: Group, scope: Scope, acquires: bool = True, releases: bool = True
    ) -> None:
        heard, ids = self.clocks.heard, group.ids
        if acquires and scope == Scope.DEVICE:
            heard[ids, ACQUIRED] = heard[ids, SEEN]
        elif acquires:
            heard[ids, ACQUIRED] = self.flags.join(heard[ids, ACQUIRED], heard[ids, SEEN], scope)
        if releases:
            known, which = self.clocks.by_runs(group)
            rows, levels = self.clocks.add_rows(known.times)[which], slice(scope + 1)
            self.rows[levels, ids], self.heard[levels, ids] = rows, heard[ids, SEEN]
            self.times[levels, ids] = self.machine.launch.tick()

    def clock(self, ids: Values, starts: Values) -> Clock:
        """What a relaxed arrival brings, for each run of threads: only what their fences did."""
        sets, count = run_numbers(starts, len(ids)), len(starts)
        times = self.clocks.joined_rows(self.rows[Scope.BLOCK, ids], sets, count)
        at = sets, self.machine.places["in_cluster"][ids]
        times[at] = np.maximum(times[at], self.times[Scope.BLOCK, ids])
        heard = self.flags.join_all(self.heard[Scope.BLOCK, ids], sets, count)
        return Clock(times, np.stack((heard, heard), axis=1))

    def write(
        self, group: Group, chains: Values, scope: Scope, releases: bool
    ) -> tuple[Values, Values]:
        """Strong writes, in the order of `group`. Each place has a chain of the releases so far.

        `chains` has that for a place's first writer, and -1 for one that follows another. Gives
        the chain that each thread finds, and the chain that it leaves.
        """
        ids, count = group.ids, len(group.ids)
        made = self._releases(group, scope, releases)
        turns = np.concatenate([at for _, at, _ in made] or [ids[:0]])
        # A node goes after every earlier turn's, so its number says where it is in its chain.
        numbers = np.empty(len(turns), np.int64)
        numbers[np.argsort(turns, kind="stable")] = self.flags.add(len(turns), kind=RELEASE)
        ends = np.searchsorted(np.sort(turns), np.arange(count), side="right")
        firsts = np.maximum.accumulate(np.arange(count) * (chains >= 0))
        begins, base = np.append(0, ends[:-1]), self.flags.size - len(turns) - 1
        found = np.where(begins > begins[firsts], base + begins, chains[firsts])
        left = np.where(ends > begins[firsts], base + ends, chains[firsts])
        nodes = self.flags.nodes
        nodes["before"][numbers] = np.where(
            numbers == base + begins[turns] + 1, found[turns], numbers - 1
        )
        for level, at, fields in made:
            own, numbers = numbers[: len(at)], numbers[len(at) :]
            nodes["scope"][own], nodes["thread"][own] = level, ids[at] + self.machine.first_thread
            for name, values in fields.items():
                nodes[name][own] = values
            self.flags.has_narrow_scopes |= level < Scope.DEVICE
        return found, left

    def _releases(
        self, group: Group, scope: Scope, releases: bool
    ) -> list[tuple[Scope, Values, dict[str, Values | int]]]:
        """Each scope at which some threads release, their places in the group, and what they do."""
        ids, keep = group.ids, self.flags.keep
        if releases:
            known, which = self.clocks.by_runs(group)
            kept, now = np.array([keep(each) for each in known.times]), self.machine.launch.now
            heard = self.clocks.heard[ids, SEEN]
            return [
                (scope, np.arange(len(ids)), {"time": now, "clock": kept[which], "source": heard})
            ]
        made, wider = [], np.zeros(len(ids), np.int32)
        for level in map(Scope, range(scope, 0, -1)):
            times = self.times[level, ids]
            if (at := np.flatnonzero(times > wider)).size:
                rows, which = np.unique(self.rows[level, ids[at]], return_inverse=True)
                kept = np.array([keep(each) for each in self.clocks.rows[rows]])
                fields = {"time": times[at], "clock": kept[which]}
                made.append((level, at, {**fields, "source": self.heard[level, ids[at]]}))
            wider = times
        return made

    def read(self, ids: Values, chains: Values, scope: Scope, acquires: bool) -> None:
        """Strong reads, which find these chains of releases."""
        heard, nodes = self.clocks.heard, self.flags.nodes
        for level in (ACQUIRED, SEEN) if acquires else (SEEN,):
            last = nodes[heard[ids, level]]
            is_old = (
                (last["source"] == chains) & (last["kind"] == ACQUIRE) & (last["scope"] >= scope)
            )
            if (new := (chains != 0) & ~is_old).any():
                who, before, found = ids[new], heard[ids[new], level], chains[new]
                starts = run_starts(self.machine.places["blocks"][who], before, found)
                made = self.flags.add(
                    len(starts),
                    scope,
                    kind=ACQUIRE,
                    before=before[starts],
                    source=found[starts],
                    thread=who[starts] + self.machine.first_thread,
                )
                heard[who, level], nodes = made[run_numbers(starts, len(who))], self.flags.nodes
