"""Asynchronous work: `cp.async`, bulk copies, `wgmma` and `tcgen05`.

An operation has a footprint, which an agent of its own touches from the moment that it starts. A
thread comes after that only once it has waited, for a group or at an mbarrier. Operations complete
as late as the program allows, so a missing wait also shows in the values.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Location
from tirx.sim.core import memory
from tirx.sim.core.access import READ, Access
from tirx.sim.core.machine import Component, Event, Group, Machine
from tirx.sim.core.values import Values, uniform
from tirx.sim.sync.clocks import Clock, Clocks, widened
from tirx.sim.sync.mbarriers import MBarriers
from tirx.sim.sync.rendezvous import WARPGROUP

_MOST_PENDING = 64  # groups, in one wait


@dataclass(frozen=True)
class _Traits:
    noun: str
    is_async_proxy: bool = True
    is_in_order: bool = False
    waiters: int = 1  # threads: a wait by any of these is for the work of all their warps


class Queue(Enum):
    """Each kind of work is committed and waited for apart."""

    COPY = _Traits("a copy", is_async_proxy=False)
    BULK = _Traits("a bulk copy")
    WGMMA = _Traits("a `wgmma`", is_in_order=True, waiters=WARPGROUP)
    TCGEN05 = _Traits("a `tcgen05` operation", is_in_order=True)
    TMEM_STORE = _Traits("a `tcgen05.st`", False, is_in_order=True, waiters=WARP_SIZE)


_BULK_READS = "the reads of bulk copies"  # which can be waited for before their writes


@dataclass
class _Signal:
    """What an operation brings to each of some mbarriers, once it is done for all their users."""

    slots: Values
    which: Values  # for each thread of the operation, an index into `slots`
    clock: Clock
    arrivals: Values | None
    sizes: Values | None


@dataclass(eq=False)
class Operation:
    """What one instruction started, for each thread of `group`."""

    group: Group
    agents: Values
    time: int
    queue: Queue | None = None  # or it completes on an mbarrier
    is_async_proxy: bool = True
    land: Callable[[Values], None] | None = None  # moves the data, for a mask over the group
    signal: _Signal | None = None
    flying: Values = field(init=False)

    def __post_init__(self) -> None:
        self.flying = np.ones(len(self.group.ids), bool)
        self.group.run.tell(Issued(self.group.machine, self))

    @property
    def lands_late(self) -> bool:
        """Whether its data moves when it completes. That of the tensor cores moves at once."""
        return self.queue is None or not self.queue.value.is_in_order

    def footprint(
        self, addresses: Values, access: Access, active: Values | None = None
    ) -> memory.Footprint:
        queue, agents, launch = self.queue, self.agents, self.group.machine.launch
        if queue is Queue.BULK and access.kind is READ:
            agents = AsyncWork.of(self.group).agents.working_for(_BULK_READS, self.group.in_cluster)
        access = replace(
            access,
            operation=(queue or Queue.BULK).value.noun,
            is_async_proxy=self.is_async_proxy,
            is_bulk=queue is not Queue.COPY,
            follows=queue.name if queue and queue.value.is_in_order else "",
        )
        if queue is Queue.TCGEN05:
            AsyncWork.of(self.group).has_issued[self.group.ids] = True
        made = memory.footprint(self.group, addresses, access, active, agents)
        self.time = launch.now
        return made


@dataclass(frozen=True)
class Issued(Event):
    """The accesses of its footprint follow."""

    operation: Operation


@dataclass(frozen=True)
class Completing(Event):
    """Its data is about to land, for the threads that are `chosen`."""

    operation: Operation
    chosen: Values


@dataclass(frozen=True)
class Drained(Event):
    """Each thread's work in a queue is complete, up to its time in `limits`."""

    queue: Queue
    limits: Values


class AsyncWork(Component):
    order = 5

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.clocks = Clocks.of(machine)
        self.agents = self.clocks.agents
        self.has_issued = np.zeros(machine.size, bool)  # a `tcgen05` operation of its own
        self.flying: list[Operation] = []  # in the order in which they started
        # For each thread, how many groups it has committed, and when it did the last few.
        self._commits: dict[Queue, tuple[Values, Values]] = {}

    def _agents(self, queue: Queue, holders: Values) -> Values:
        return self.agents.working_for(queue.name, holders, queue is Queue.COPY)

    def start(self, group: Group, queue: Queue) -> Operation:
        """Work that a warp does together is started by its first lane."""
        self._drop_idle()
        agents, now = self._agents(queue, group.in_cluster), self.machine.launch.tick()
        self.flying.append(
            Operation(_frozen(group), agents, now, queue, queue.value.is_async_proxy)
        )
        return self.flying[-1]

    def _drop_idle(self) -> None:
        """The last operation, if nothing has to happen when it completes."""
        if self.flying and not (self.flying[-1].land or self.flying[-1].signal):
            self.flying.pop()

    def start_on(
        self,
        group: Group,
        mbarriers: Values,
        sizes: Values | int,
        loc: Location | None,
        generic: bool = False,
    ) -> Operation:
        """Work that completes by counting `sizes` bytes at mbarriers."""
        barriers = MBarriers.of(group)
        users = barriers.signallers(group, mbarriers, loc)
        signal = _Signal(
            users.slots, users.which, self.clocks.clock(users), None, users.total(np.asarray(sizes))
        )
        size = self.machine.geometry.cluster_size
        places, which = np.unique(
            users.slots // barriers.blocks * size + users.slots % size, return_inverse=True
        )
        keys = [(barriers.offsets[place // size], place % size) for place in places.tolist()]
        agents = np.array([self.agents.named(key) for key in keys])[which][signal.which]
        now = self.machine.launch.tick()
        self._drop_idle()
        self.flying.append(Operation(_frozen(group), agents, now, None, not generic, signal=signal))
        return self.flying[-1]

    def arrive_after(
        self,
        group: Group,
        queue: Queue,
        mbarriers: Values,
        loc: Location | None,
        is_counted: bool = True,
    ) -> None:
        """Arrive once each thread's work so far is complete. The phase may wait for it besides."""
        barriers = MBarriers.of(group)
        users = barriers.signallers(group, mbarriers, loc)
        arrivals = users.total(uniform(np.int64(1)))
        if not is_counted:
            barriers.signal(users.slots, None, -arrivals, None)
        barriers.note_arrival(users)
        operation = self.start(group, queue)
        operation.signal = _Signal(
            users.slots, users.which, self.clocks.clock(users), arrivals, None
        )
        if queue.value.is_in_order:  # what other threads are known to have started is done too
            times, agents = operation.signal.clock.times, self.agents.of_kind(queue.name)
            before = times[:, self.agents.holders[agents]]
            before *= self.has_issued[users.ids[users.starts], None]
            times[:, agents] = np.maximum(times[:, agents], before)

    def commit(self, group: Group, queue: Queue) -> None:
        if queue not in self._commits:
            size = self.machine.size
            self._commits[queue] = (
                np.zeros(size, np.int64),
                np.zeros((_MOST_PENDING, size), np.int32),
            )
        counts, times = self._commits[queue]
        times[counts[group.ids] % _MOST_PENDING, group.ids] = self.machine.launch.now
        counts[group.ids] += 1

    def wait(
        self, group: Group, queue: Queue, pending: Values | int, reads_only: bool = False
    ) -> None:
        """For all but each thread's latest `pending` groups."""
        if queue not in self._commits:
            return
        (counts, times), ids, size = self._commits[queue], group.ids, queue.value.waiters
        if size > 1:
            ids = ids - group.lanes
        last = counts[ids] - 1 - np.minimum(pending, _MOST_PENDING - 1).astype(np.int64)
        until = times[last % _MOST_PENDING, ids] * (last >= 0)
        limits = np.zeros(self.machine.size, np.int64)
        if size == 1:
            limits[ids] = until
            if queue is Queue.BULK:
                reads = self.agents.working_for(_BULK_READS, group.in_cluster)
                self.clocks.learn_of_own(group, reads, until)
            if not reads_only:
                self.clocks.learn_of_own(group, self._agents(queue, group.in_cluster), until)
        else:
            warps = np.arange(0, size, WARP_SIZE) - (group.ranks % size)[:, None]
            limits[group.ids[:, None] + warps] = until[:, None]
            self.clocks.learn_of(
                group, self._agents(queue, group.in_cluster[:, None] + warps), until
            )
        self._complete_until(queue, limits)

    def _complete_until(self, queue: Queue, limits: Values) -> None:
        """`limits` has a time for each thread."""
        self.machine.run.tell(Drained(self.machine, queue, limits))
        for each in [each for each in self.flying if each.queue is queue]:
            self._complete(each, each.time <= limits[each.group.ids])

    def _complete(self, operation: Operation, chosen: Values) -> None:
        if not (chosen := chosen & operation.flying).any():
            return
        self._land(operation, chosen)
        operation.flying &= ~chosen
        if not operation.flying.any():
            self.flying.remove(operation)
        if signal := operation.signal:
            is_done = np.zeros(len(signal.slots), bool)
            is_done[signal.which[chosen]] = True
            is_done[signal.which[operation.flying]] = False
            times = signal.clock.times = widened(signal.clock.times, self.clocks.width)
            for agents in (operation.agents, operation.group.in_cluster):
                times[signal.which, agents] = operation.time
            counts = (None if n is None else n[is_done] for n in (signal.arrivals, signal.sizes))
            MBarriers.of(self.machine).signal(signal.slots[is_done], signal.clock[is_done], *counts)

    def _land(self, operation: Operation, chosen: Values) -> None:
        self.machine.run.tell(Completing(self.machine, operation, chosen))
        if operation.land:
            operation.land(chosen)

    def release(self) -> bool:
        """Complete the work that some thread is waiting for at an mbarrier."""
        barriers, changes, awaited = MBarriers.of(self.machine), self.machine.run.changes, None
        for operation in [each for each in self.flying if each.signal]:
            assert operation.signal
            awaited = barriers.awaited() if awaited is None else awaited
            chosen = awaited[operation.signal.slots][operation.signal.which] & operation.flying
            if not chosen.any():
                continue
            if operation.queue:
                limits = np.zeros(self.machine.size, np.int64)
                limits[operation.group.ids[chosen]] = operation.time
                self._complete_until(operation.queue, limits)
            else:
                self._complete(operation, chosen)
            awaited = None
        return changes != self.machine.run.changes and bool(self.machine.ready)

    def finish(self) -> None:
        for operation in self.flying:
            if operation.land:
                self._land(operation, operation.flying)
        self.flying.clear()


def _frozen(group: Group) -> Group:
    """A running group's counter moves on."""
    return Group(group.machine, group.ids, group.pc, group.may_repeat)
