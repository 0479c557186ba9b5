"""Follows a run's launches, and its data at the time when that really moves."""

from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from tirx.sim.core.allocation import Allocation
from tirx.sim.core.machine import Event, Finished, Launch, Machine, Observer, Started, Touch
from tirx.sim.core.values import Values
from tirx.sim.sync.asynchronous import Completing, Issued, Operation

HOST = 0  # its code counts as the first launch
OWNER_SHIFT = 40  # a place is one number: the memory's owner, above an offset in it


def key_of(allocation: Allocation) -> Hashable:
    """What an allocation goes by in every run."""
    return allocation.name if allocation.tensor is None else allocation.tensor


@dataclass(frozen=True)
class Pieces:
    """A touch as flat arrays. Threads and blocks have their numbers in the launch."""

    threads: Values
    owners: Values  # of the memory: a thread, a block, or 0 for global memory
    offsets: Values
    slots: Values  # each piece's place among those of its thread
    indices: Values  # into the touch's data

    @property
    def places(self) -> Values:
        return np.asarray(self.owners << OWNER_SHIFT | self.offsets)


def pieces_of(touch: Touch, threads: range | None = None, rows: Values | None = None) -> Pieces:
    """Those of some `threads` of the launch, and of a mask over the rows of its footprint."""
    machine, where = touch.group.machine, touch.where
    ids, offsets = np.broadcast_arrays(touch.ids, touch.offsets)
    grid = np.indices(ids.shape, sparse=True) if where is None else where.nonzero()
    slots = grid[touch.has_rows] if len(grid) > 1 else np.zeros((), np.int64)
    chosen = np.ones((), bool) if rows is None else rows[grid[0]]
    if threads is not None:
        own = touch.ids + machine.first_thread
        chosen = chosen & (threads.start <= own) & (own < threads.stop)
    chosen = np.broadcast_to(chosen, ids.shape)

    def picked(values: Values) -> Values:
        return np.broadcast_to(values, ids.shape)[chosen]

    found = ids[chosen] + machine.first_thread
    owners = found if touch.allocation.owner == "thread" else np.zeros_like(found)
    if touch.allocation.owner == "block":
        owners = found // machine.geometry.threads
        if touch.owners is not None:
            owners = picked(touch.owners) + machine.blocks.start
    words = (touch.access.size // touch.unit,) * (touch.unit < touch.access.size)
    indices = np.broadcast_to(touch.pieces, ids.shape + words)[chosen]
    return Pieces(found, owners, offsets[chosen], picked(slots), indices)


class Movements(Observer):
    """An asynchronous copy is checked when it starts, but its data moves only when it ends."""

    def __init__(self) -> None:
        self.machine: Machine  # the one that is running
        self.host: Machine
        self.launch_number = HOST
        self._launches = 0
        self._last_launch: Launch | None = None
        self._issuing: list[Touch] | None = None
        self._in_flight: WeakKeyDictionary[Operation, list[Touch]] = WeakKeyDictionary()

    def moved(self, touch: Touch, operation: Operation | None, rows: Values | None) -> None:
        """Just before it does. If an `operation` is landing, `rows` masks those that take part."""

    def accessed(self, touch: Touch) -> None:
        if not touch.access.moves_data:
            return
        if touch.access.operation and self._issuing is not None:
            self._issuing.append(touch)
        else:
            self.moved(touch, None, None)

    def happened(self, event: Event) -> None:
        match event:
            case Issued(operation=operation):
                self._issuing = [] if operation.lands_late else None
                self._in_flight[operation] = self._issuing if self._issuing is not None else []
            case Completing(operation=operation):
                for touch in self._in_flight.get(operation, ()):
                    self.moved(touch, operation, event.chosen)
            case Started(machine=machine) if machine.is_host:
                self.machine = self.host = machine
            case Started(machine=machine):
                self._launches += machine.launch is not self._last_launch
                self.machine, self._last_launch = machine, machine.launch
                self.launch_number = self._launches
            case Finished():
                self.machine, self.launch_number = self.host, HOST
