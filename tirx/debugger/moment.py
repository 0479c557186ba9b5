"""A machine's state, as the debugger reads it: in place, or as a copy that outlives the step."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tirx.backend.cuda.ops import WARP_SIZE
from tirx.debugger.movements import key_of
from tirx.diagnostics import Location
from tirx.sim.core.addresses import SHARED_BASE, rank_of
from tirx.sim.core.allocation import WORD, Allocation
from tirx.sim.core.machine import Group, Launch, Machine
from tirx.sim.core.space import AddressSpace
from tirx.sim.core.values import NumpyType, Values
from tirx.sim.ptx.tensor_memory import NOWHERE, UNIT, TensorMemory
from tirx.sim.sync.asynchronous import AsyncWork, Queue
from tirx.sim.sync.mbarriers import MBarriers

ENDED = -1  # in place of a program counter


class MBarrier(NamedTuple):
    phase: int
    arrivals: int
    expected: int
    pending_bytes: int

    def __str__(self) -> str:
        arrivals = f"{self.arrivals} of {self.expected} arrival{'s' * (self.expected != 1)}"
        return f"phase {self.phase}, {arrivals}, {self.pending_bytes} bytes pending"


class Swizzled(NamedTuple):
    """Some bytes of shared memory, and how an engine has last written or read them."""

    key: Hashable
    start: int
    width: int
    is_write: bool


class InFlight(NamedTuple):
    thread: int
    loc: Location | None
    what: str


@dataclass
class Moment:
    """Threads and blocks have their numbers in the launch. Only a copy has the last five."""

    launch: Launch
    threads: range
    registers: Mapping[int, Values]
    memory: AddressSpace
    swizzles: tuple[Swizzled, ...] = ()
    pcs: Values = field(default_factory=lambda: np.zeros(0, np.int64))
    waits: dict[int, str] = field(default_factory=dict)  # by thread
    mbarriers: dict[tuple[int, int], MBarrier] = field(default_factory=dict)  # block and address
    in_flight: list[InFlight] = field(default_factory=list)
    columns: dict[int, int] = field(default_factory=dict)  # of tensor memory, up to the last held

    @staticmethod
    def of(machine: Machine) -> "Moment":
        """It is good only until the machine goes on."""
        threads = range(machine.first_thread, machine.first_thread + machine.size)
        return Moment(machine.launch, threads, machine.registers, machine.run.memory)

    def pc_of(self, thread: int) -> int:
        return int(self.pcs[thread - self.threads.start])

    def register(self, key: Hashable, threads: Values) -> Values | None:
        """With threads as its last axis. None if nothing has set it."""
        values = self.registers.get(self.launch.registers.get(key, -1))
        if values is None:
            return None
        if not values.ndim:
            return np.full(len(threads), values)
        return values[..., threads - self.threads.start]

    def locate(self, addresses: Values, threads: Values) -> tuple[Allocation, Values, Values]:
        """The allocation that the first is in, and for each its owner and its offset."""
        allocation, offset = self.memory.split(int(addresses[0]))
        geometry, distances = self.launch.geometry, addresses - addresses[0]
        if allocation.owner != "block":
            return allocation, threads * bool(allocation.owner), offset + distances
        ranks = rank_of(addresses)
        first = threads // geometry.cluster_threads * geometry.cluster_size
        return allocation, first + ranks, offset + (distances + (1 << 23)) % (1 << 24) - (1 << 23)

    def read(
        self, allocation: Allocation, owners: Values, offsets: Values, dtype: NumpyType
    ) -> tuple[Values, Values]:
        """The elements, and which of them nothing has written. Nor has it any that is not there."""
        at = offsets[..., None] + np.arange(dtype.itemsize)
        is_outside = (offsets < 0) | (offsets > allocation.size - dtype.itemsize)
        if allocation.owner:
            size = self.launch.geometry.threads if allocation.owner == "block" else 1
            copies = (owners - self.threads.start // size)[..., None]
            is_outside |= ((copies < 0) | (copies >= len(self.threads) // size))[..., 0]
            if allocation.owner == "block":
                at = at + copies * allocation.pitch
            else:
                at = (at // WORD * len(self.threads) + copies) * WORD + at % WORD
        if not allocation.size:
            return np.zeros(offsets.shape, dtype), is_outside
        values = allocation.data.take(at, mode="clip").view(dtype)[..., 0]
        if allocation.is_fresh:
            is_outside |= ~allocation.written.take(at, mode="clip").all(axis=-1)
        return values, is_outside


class Copier:
    """Copies one cluster of a machine. Global memory is shared with the last copy if it can be."""

    def __init__(self) -> None:
        self._globals: dict[Hashable, Allocation] = {}

    def copy(self, machine: Machine, last: Group | None, is_running: bool, thread: int) -> Moment:
        """The `last` group to run may have been parked since, unless it `is_running`."""
        size = machine.geometry.cluster_threads
        start = (thread - machine.first_thread) // size * size
        ids = slice(start, start + size)
        moment = Moment(
            machine.launch,
            range(machine.first_thread + start, machine.first_thread + start + size),
            {
                number: values[..., ids].copy() if values.ndim else values
                for number, values in machine.registers.items()
            },
            machine.run.memory.with_copies(lambda each: self._allocation(each, machine, ids)),
        )
        _note_threads(moment, machine, last, is_running, ids)
        _note_blocks(moment, machine, ids)
        return moment

    def _allocation(self, allocation: Allocation, machine: Machine, ids: slice) -> Allocation:
        threads = machine.geometry.threads

        def part(data: Values) -> Values:
            if allocation.owner == "block":
                pitch = allocation.pitch
                return data[ids.start // threads * pitch : ids.stop // threads * pitch].copy()
            if allocation.owner == "thread":
                return (
                    data[: len(allocation.data)].reshape(-1, machine.size, WORD)[:, ids].flatten()
                )
            return data.copy()

        if not allocation.owner and not allocation.is_fresh:
            known = self._globals.get(key_of(allocation))
            if allocation.is_constant and not _has_twin(allocation, machine):
                return allocation
            if known and np.array_equal(known.data, allocation.data):
                return known
        made = replace(allocation, data=part(allocation.data), _views={})
        if allocation.is_fresh:
            made.written = part(allocation.written)
        if not allocation.owner:
            self._globals[key_of(allocation)] = made
        return made


def _has_twin(allocation: Allocation, machine: Machine) -> bool:
    """Whether its array is also that of a parameter which is written."""
    others = (each for each in machine.run.memory.allocations if not each.is_constant)
    return any(np.may_share_memory(each.data, allocation.data) for each in others)


def _note_threads(
    moment: Moment, machine: Machine, last: Group | None, is_running: bool, ids: slice
) -> None:
    pcs, warps = np.full(machine.size, ENDED), machine.places["warps"]
    for pc, ready in machine.ready.items():
        pcs[ready] = pc
    if last and is_running:
        pcs[last.ids] = last.pc
    for warp in np.unique(warps[ids][~machine.ended[ids]]):
        for wait in machine.waits((warps == warp) & ~machine.ended):
            pcs[wait.ids[pcs[wait.ids] == ENDED]] = wait.pc
            # A thread that polls in a loop is waiting too, while it is on that line.
            for thread in wait.ids.tolist():
                if machine.code[pcs[thread]].loc == machine.code[wait.pc].loc:
                    moment.waits[machine.first_thread + thread] = wait.reason
    if last:  # a finding comes in the middle of an instruction
        pcs[last.ids[pcs[last.ids] == ENDED]] = last.pc
    moment.pcs = np.where(machine.ended[ids], ENDED, pcs[ids])


def _note_blocks(moment: Moment, machine: Machine, ids: slice) -> None:
    threads, components = machine.geometry.threads, machine.components
    for block in range(ids.start // threads, ids.stop // threads):
        number = machine.blocks[block]
        if MBarriers in components:
            barriers = MBarriers.of(machine)
            for at, offset in list(enumerate(barriers.offsets))[1:]:
                expected, pending, due, phase, *_ = barriers.state[
                    at * barriers.blocks + block
                ].item()
                if expected:
                    state = MBarrier(phase, expected - pending, expected, due)
                    moment.mbarriers[number, SHARED_BASE + offset] = state
        if TensorMemory in components:
            held = np.flatnonzero(TensorMemory.of(machine).allocated_at[block] != NOWHERE)
            moment.columns[number] = UNIT * (int(held.max(initial=-1)) + 1)
    for operation in AsyncWork.of(machine).flying if AsyncWork in components else ():
        own = operation.group.ids[operation.flying]
        own = own[(ids.start <= own) & (own < ids.stop)]
        what = (operation.queue or Queue.BULK).value.noun
        for first in own[np.unique(own // WARP_SIZE, return_index=True)[1]].tolist():
            if operation.land or operation.signal:
                loc = machine.code[operation.group.pc].loc
                moment.in_flight.append(InFlight(machine.first_thread + first, loc, what))
