"""A cluster's barrier, and whether a block is there when another uses its memory."""

from collections.abc import Iterator

import numpy as np

from tirx.diagnostics import Location
from tirx.sim.core.machine import Component, Group, Machine, Wait
from tirx.sim.core.values import Values, distinct, run_starts
from tirx.sim.sync.clocks import SEEN, Clock, Clocks
from tirx.sim.sync.fences import Fences
from tirx.sim.sync.rendezvous import AtBarrier
from tirx.sim.sync.sets import Sets

_RUNNING = -1


class ClusterBarrier(Component):
    """A phase is over when each thread of the cluster has arrived, or has ended."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.clocks, count = Clocks.of(machine), len(machine.clusters)
        self.phases = np.zeros(count, np.int64)  # how many are over
        self.arrivals = np.zeros(machine.size, np.int64)
        self.arrived_at = np.zeros(machine.size, np.int64)
        self.passed_at = np.zeros(machine.size, np.int64)  # the same, if that phase is over
        self.gathered, self.released = Clock.empty(count), Clock.empty(count)
        self.waits_at = np.full(machine.size, _RUNNING)
        self.waited = np.zeros(machine.size, np.int64)

    def arrive(self, group: Group, is_relaxed: bool, loc: Location | None) -> None:
        self._advance()
        if (again := self.arrivals[group.ids] > self.waited[group.ids]).any():
            message = f"{group.first(again)[0]} arrives at the cluster's barrier a second time"
            group.run.halt("bad-barrier", loc, message, "wait for it between two arrivals")
        sets = Sets.of(group, "clusters")
        clock = (Fences.of(group) if is_relaxed else self.clocks).clock(sets)
        self.clocks.merge(self.gathered, sets.clusters, clock)
        self.arrivals[group.ids] = self.phases[group.clusters] + 1
        self.arrived_at[group.ids] = self.machine.launch.now
        group.run.changes += 1

    def wait(self, group: Group) -> None:
        """The threads are parked. One that has not arrived waits for a phase that lacks it."""
        group.run.tell(AtBarrier(self.machine, group, None))
        self.waits_at[group.ids] = group.pc
        self.waited[group.ids] = np.maximum(self.waited[group.ids] + 1, self.arrivals[group.ids])

    def _advance(self) -> None:
        has_come = self.arrivals.reshape(len(self.phases), -1) > self.phases[:, None]
        is_due = (has_come | self.machine.ended.reshape(has_come.shape)).all(axis=1)
        over = np.asarray(has_come.any(axis=1) & is_due)
        if over.any():
            self.phases += over
            self.released.assign(np.flatnonzero(over), self.gathered[over])
            np.copyto(self.passed_at, self.arrived_at, where=over[self.machine.places["clusters"]])

    def release(self) -> bool:
        self._advance()
        clusters = self.machine.places["clusters"]
        ids = np.flatnonzero((self.waits_at >= 0) & (self.waited <= self.phases[clusters]))
        if ids.size:
            self.clocks.learn(self.machine.group(ids, 0), self.released, clusters[ids])
            blocks = np.unique(self.machine.places["blocks"][ids])
            arrivals = self.passed_at.reshape(len(self.phases), -1)
            Peers.of(self.machine).meet(
                blocks, arrivals[blocks // self.machine.geometry.cluster_size]
            )
            for pc in distinct(self.waits_at[ids]):
                self.machine.schedule(pc + 1, ids[self.waits_at[ids] == pc])
            self.waits_at[ids] = _RUNNING
            self.machine.run.changes += 1
        return bool(ids.size)

    def waits(self, among: Values) -> Iterator[Wait]:
        machine = self.machine
        cluster = machine.places["clusters"][among.argmax()]
        members = np.flatnonzero((machine.places["clusters"] == cluster) & ~machine.ended)
        absent = members[self.arrivals[members] <= self.phases[cluster]]
        parked = np.flatnonzero(among & (self.waits_at >= 0))
        for pc in distinct(self.waits_at[parked]):
            lacking = machine.describe_threads(absent)[0] if absent.size else "nobody"
            reason = f"the cluster's barrier lacks {lacking}"
            yield Wait(5, pc, parked[self.waits_at[parked] == pc], reason)


class Peers(Component):
    """A block's memory exists only from when it starts until it ends."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.clocks, blocks = Clocks.of(machine), len(machine.blocks)
        self.have_met = np.zeros(blocks, bool)  # it has waited at the cluster's barrier
        # When each thread of its cluster last used each block's memory.
        self.visits = np.zeros((blocks, machine.geometry.cluster_threads), np.int32)
        self.outlived = np.zeros_like(self.visits)  # when each came to a barrier that it passed
        self.places: dict[int, tuple[Location | None, str]] = {}  # by time

    def meet(self, blocks: Values, arrivals: Values) -> None:
        """Even a relaxed barrier shows that all have started, and how far they have got."""
        self.have_met[blocks], self.outlived[blocks] = True, arrivals

    def visit(
        self, ids: Values, owners: Values, loc: Location | None, name: str, is_signal: bool = False
    ) -> None:
        """Threads use `name`, in the memory of `owners`.

        Libraries end with signals that nobody waits for. One is a fault only if it does come late.
        """
        machine, places = self.machine, self.machine.places
        ids, owners = (each.ravel() for each in np.broadcast_arrays(ids, owners))
        starts = run_starts(ids, owners)
        starts = starts[owners[starts] != places["blocks"][ids[starts]]]
        if not (starts.size and machine.run.sanitizer):
            return
        ids, owners, now = ids[starts], owners[starts], machine.launch.tick()
        self.places[now] = loc, name
        counts = np.full(len(ids), not is_signal)
        counts |= machine.ended.reshape(len(self.visits), -1)[owners].all(axis=1)
        self.visits[owners[counts], places["in_cluster"][ids[counts]]] = now
        if (early := ~self.have_met[places["blocks"][ids]]).any():
            ids, owners = ids[early], owners[early]
            threads, size = machine.geometry.threads, machine.geometry.cluster_size
            theirs = (owners % size * threads)[:, None] + np.arange(threads)
            has_heard = self.clocks.rows[self.clocks.row_of[ids, None], theirs].any(axis=1)
            if (early := ~has_heard & (self.clocks.heard[ids, SEEN] == 0)).any():
                at = np.argmax(early)
                message = (
                    f"{machine.describe(int(ids[at]))} uses `{name}` in "
                    f"{machine.describe_block(int(owners[at]))}, which may not have started"
                )
                machine.run.report("data-race", loc, message, "put a cluster barrier before this")

    def finish(self) -> None:
        machine, threads = self.machine, self.visits.shape[1]
        if not self.visits.any():
            return
        known = self.clocks.clock(Sets.of(machine.group(np.arange(machine.size), 0), "blocks"))
        late = self.visits > np.maximum(known.times[:, :threads], self.outlived)
        late &= known.heard[:, SEEN, None] == 0
        times, firsts = np.unique(self.visits[late], return_index=True)
        for time, (owner, visitor) in zip(times, np.argwhere(late)[firsts], strict=True):
            loc, name = self.places[int(time)]
            who = machine.describe(int(owner // machine.geometry.cluster_size * threads + visitor))
            block = machine.describe_block(int(owner))
            message = f"{who} uses `{name}` in {block}, which may have ended by then"
            hint = "put a cluster barrier at the end of the kernel"
            machine.run.report("data-race", loc, message, hint)
