"""Fences, and the releases and acquires that they and strong accesses make."""

import numpy as np

from tirx.sim.core.access import Scope
from tirx.sim.core.machine import Component, Group, Machine
from tirx.sim.core.values import Values, run_numbers, run_starts
from tirx.sim.sync.clocks import ACQUIRED, SEEN, Clock, Clocks
from tirx.sim.sync.flags import ACQUIRE, RELEASE
from tirx.sim.sync.sets import Sets

_RELEASE = np.dtype([(name, np.int32) for name in ("scope", "time", "clock")])
_MOST_NODES = 40_000_000  # a gigabyte


class Fences(Component):
    """For each scope and thread, what was so at its last fence that was at least that wide."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.clocks = Clocks.of(machine)
        self.flags, shape = self.clocks.flags, (len(Scope), machine.size)
        self.times, self.rows = np.zeros(shape, np.int32), np.zeros(shape, np.int64)
        self.clocks.saved.append(self.rows)
        self.scopes: set[Scope] = set()  # that any fence has had

    def fence(
        self, group: Group, scope: Scope, acquires: bool = True, releases: bool = True
    ) -> None:
        heard, ids = self.clocks.heard, group.ids
        if acquires and scope == Scope.DEVICE:
            heard[ids, ACQUIRED] = heard[ids, SEEN]
        elif acquires:
            heard[ids, ACQUIRED] = self.flags.join(heard[ids, ACQUIRED], heard[ids, SEEN], scope)
        if releases:
            known, sets = self.clocks.by_runs(group)
            rows, levels = self.clocks.add_rows(known.times)[sets.numbers], slice(scope + 1)
            self.rows[levels, ids], self.times[levels, ids] = rows, self.machine.launch.tick()
            self.scopes.add(scope)

    def _fenced(self, scope: Scope, known: Values, sets: Sets) -> Values:
        """For each set of threads, all that is behind their own fences or those that they know of.

        The ISA asks for the fence in the very thread that sets the flag. But a fence in each
        writer, a barrier and then a flag is the usual way, and is as good on a GPU.
        """
        threads, clusters = self.clocks.threads, sets.clusters
        times, rows = (
            each[scope].reshape(-1, threads)[clusters] for each in (self.times, self.rows)
        )
        is_known = times <= known[:, :threads]
        times *= is_known
        is_known |= sets.members[:, :-1]
        rows, whose = (rows * is_known).ravel(), np.arange(len(clusters)).repeat(threads)
        changes = run_starts(rows, whose)
        fenced = self.clocks.joined_rows(rows[changes], whose[changes], len(clusters))
        np.maximum(fenced[:, :threads], times, out=fenced[:, :threads])
        return fenced

    def clock(self, sets: Sets) -> Clock:
        """What a relaxed arrival brings, for each set."""
        known = self.clocks.clock(sets)
        fenced, threads = self._fenced(Scope.BLOCK, known.times, sets), self.clocks.threads
        fenced[:, threads:] = known.times[:, threads:]  # work that is complete needs no fence
        return Clock(fenced, known.heard)

    def write(
        self, group: Group, ids: Values, chains: Values, scope: Scope, releases: bool
    ) -> tuple[Values, Values]:
        """Strong writes by some of `group`, in turn. Each place has a chain of its releases.

        `chains` has that for a place's first writer, and -1 for one that follows another. Gives
        the chain that each of `ids` finds, and the chain that it leaves.
        """
        if self.flags.size > _MOST_NODES:
            message = "this launch has too many releases and acquires for races to be looked for"
            hint = "use smaller inputs, or `sanitize=False`"
            group.run.halt("too-large", self.machine.code[group.pc].loc, message, hint)
        # For each turn, a release at each scope that its thread has something for.
        table = self._releases(group, scope, releases)[np.searchsorted(group.ids, ids)]
        turns, _ = made = (table["scope"] != Scope.WEAK).nonzero()
        new, base = table[made], self.flags.size - 1
        ends = np.bincount(turns, minlength=len(ids)).cumsum()
        begins = np.append(0, ends[:-1])
        firsts = np.maximum.accumulate(np.arange(len(ids)) * (chains >= 0))
        found = np.where(begins > begins[firsts], base + begins, chains[firsts])
        left = np.where(ends > begins[firsts], base + ends, chains[firsts])
        numbers = np.arange(len(new))
        before = np.where(numbers == begins[turns], found[turns], base + numbers)
        source, threads = (
            self.clocks.heard[ids[turns], SEEN],
            ids[turns] + self.machine.first_thread,
        )
        fields = {name: new[name] for name in ("scope", "time", "clock")}
        self.flags.add(
            len(new), kind=RELEASE, before=before, source=source, thread=threads, **fields
        )
        return found, left

    def _releases(self, group: Group, scope: Scope, releases: bool) -> Values:
        """A row for each thread, with what it releases at each scope."""
        known, sets = self.clocks.by_runs(group)
        levels = [scope] if releases else sorted({min(scope, each) for each in self.scopes})
        table = np.zeros((len(group.ids), len(levels)), _RELEASE)
        for column, level in zip(table.T, levels, strict=True):
            column["time"], clocks = self.machine.launch.now, known.times
            if not releases:
                column["time"] = self.times[level, group.ids]
                clocks = self._fenced(level, clocks, sets)
            column["clock"] = np.array([self.flags.keep(each) for each in clocks])[sets.numbers]
            column["scope"] = level * (column["time"] + clocks.max(axis=1)[sets.numbers] > 0)
        return table

    def read(self, ids: Values, chains: Values, scope: Scope, acquires: bool) -> None:
        """Strong reads, which find these chains of releases."""
        heard = self.clocks.heard
        are_alike = (heard[ids, ACQUIRED] == heard[ids, SEEN]).all()
        heard[ids, SEEN] = seen = self._acquired(ids, heard[ids, SEEN], chains, scope)
        if acquires:
            own = seen if are_alike else self._acquired(ids, heard[ids, ACQUIRED], chains, scope)
            heard[ids, ACQUIRED] = own

    def _acquired(self, ids: Values, before: Values, chains: Values, scope: Scope) -> Values:
        last, after = self.flags.nodes[before], before.copy()
        is_old = (last["source"] == chains) & (last["kind"] == ACQUIRE) & (last["scope"] >= scope)
        if (new := (chains != 0) & ~is_old).any():
            ids, before, chains = ids[new], before[new], chains[new]
            starts = run_starts(self.machine.places["blocks"][ids], before, chains)
            made = self.flags.add(
                len(starts),
                scope=scope,
                kind=ACQUIRE,
                before=before[starts],
                source=chains[starts],
                thread=ids[starts] + self.machine.first_thread,
            )
            after[new] = made[run_numbers(starts, len(ids))]
        return after
