"""The machine's state: a flat list of instructions, and a program counter for every thread.

Threads with the same counter form a group, and an instruction acts on a whole group at once. A
register holds one value for each thread, or a single value while all threads agree.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np

from tirx import ir
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Diagnostic, Location
from tirx.sim.core.access import Access
from tirx.sim.core.addresses import RANK_SHIFT, SHARED_BASE
from tirx.sim.core.allocation import WORD, Allocation
from tirx.sim.core.findings import Findings, Related
from tirx.sim.core.geometry import Geometry
from tirx.sim.core.lazy import lazy
from tirx.sim.core.space import AddressSpace
from tirx.sim.core.values import NumpyType, Values, all_of, any_of, run_starts

HANDED_OVER = -1  # the instruction has rescheduled, parked or ended the threads itself

State = TypeVar("State")


@dataclass(eq=False)
class Instruction:
    """`run` gives the group's next counter, None for the following one, or `HANDED_OVER`."""

    run: Callable[[Group], int | None]
    loc: Location | None
    cost: int = 1  # in steps: about one for each operator that it evaluates
    statement: ir.Stmt | None = None  # that it is a part of; compiled PTX has none
    starts_statement: bool = False
    ends_round: bool = False  # of a loop
    operations: int = 0  # on floats, by each thread
    arrives: bool = False  # at an mbarrier
    describe: Callable[[], ir.Stmt] | None = None  # on the first of a statement of compiled PTX

    @property
    def is_first(self) -> bool:
        """Of a statement of either kind."""
        return self.starts_statement or self.describe is not None


@dataclass(frozen=True)
class Event:
    """Something that observers are told of. Each subsystem defines its own."""

    machine: Machine


class Started(Event):
    """A batch of clusters, or the host's code."""


class Finished(Event):
    """All its threads have ended, and its memory is about to go."""


@dataclass(frozen=True)
class Reported(Event):
    finding: Diagnostic
    threads: list[int]  # those that it names, by their numbers in the launch


class Observer:
    """Is told what a run does, as the sanitizer, the profiler and the debugger are."""

    def executed(self, group: Group, instruction: Instruction) -> None:
        """Just before it runs."""

    def branched(self, group: Group, holds: Values, loc: Location | None) -> None:
        """The group splits."""

    def accessed(self, touch: Touch) -> None:
        """Just before the data moves, or when an asynchronous operation starts."""

    def happened(self, event: Event) -> None: ...


class Run(Findings):
    """What the host and all its launches share."""

    def __init__(
        self,
        memory: AddressSpace | None = None,
        max_steps: float | None = None,
        sanitizer: Observer | None = None,
        observers: Sequence[Observer] = (),
        show_progress: Callable[[float | None], None] | None = None,
    ) -> None:
        super().__init__(max_steps)
        self.memory, self.sanitizer = memory or AddressSpace(), sanitizer
        self.observers, self.show_progress = observers, show_progress or (lambda share: None)
        self.changes = 0  # counts whatever could release a thread that is waiting in a loop
        self.batch_bytes: int | None = None  # if fewer blocks than usual are to run together
        self.machine: Machine | None = None  # the one that is running
        self.named: list[int] = []  # the threads that the finding being worded has described

    def tell(self, event: Event) -> None:
        for observer in self.observers:
            observer.happened(event)

    def reported(self, finding: Diagnostic | None) -> None:
        named, self.named = self.named, []
        if finding and self.machine:
            self.tell(Reported(self.machine, finding, named))


@dataclass(eq=False)
class Launch:
    """Its clusters start in order, a batch at a time. The host's code is a launch too."""

    code: list[Instruction]
    geometry: Geometry
    shared_starts: dict[Any, int] = field(default_factory=dict)
    is_host: bool = False
    registers: Mapping[Hashable, int] = field(default_factory=dict)  # as its program numbers them
    started: int = 0  # clusters
    batch_steps: float = math.inf  # the fewest that a batch has taken
    now: int = 0  # time counts accesses
    _states: dict[Any, Any] = field(default_factory=dict)

    def take(self, count: int) -> range:
        """Up to `count` clusters that have not started, and that now will not by themselves."""
        taken = range(self.started, min(self.started + count, self.geometry.clusters))
        self.started = taken.stop
        return taken

    def share_done(self, running: range, steps: float) -> float | None:
        """While a batch has taken `steps` so far. None if there is nothing to go by."""
        if self.batch_steps == math.inf:
            return None
        within = min(steps / self.batch_steps, 1)
        return (running.start + len(running) * within) / self.geometry.clusters

    def tick(self) -> int:
        self.now += 1
        return self.now

    def state(self, make: Callable[[Launch], State]) -> State:
        """What outlasts a batch, made on first use."""
        if make not in self._states:
            self._states[make] = make(self)
        found: State = self._states[make]
        return found


@dataclass(frozen=True)
class Wait:
    """Threads that cannot go on. The lowest `rank` is the likeliest cause of a deadlock."""

    rank: int
    pc: int
    ids: Values
    reason: str
    related: Related = ()
    is_for_lanes: bool = False


class Component:
    """The state of one of a machine's subsystems. It is made on first use."""

    order = 0  # when nothing can run, the lowest is the first to be asked to release threads

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    @classmethod
    def of(cls, user: Group | Machine) -> Self:
        machine = user.machine if isinstance(user, Group) else user
        if (found := machine.components.get(cls)) is None:
            found = machine.components[cls] = cls(machine)
        return found  # type: ignore[return-value]

    def release(self) -> bool:
        """Schedule the parked threads that can go on, and say if there were any."""
        return False

    def waits(self, among: Values) -> Iterable[Wait]:
        """Who waits for what, in a mask of threads that are all of one cluster."""
        return ()

    def finish(self) -> None:
        """All threads have ended."""


class Machine:
    """Runs some clusters of a launch together. The host is a machine with one thread."""

    def __init__(
        self, run: Run, launch: Launch, registers: dict[int, Values], clusters: range
    ) -> None:
        self.run, self.launch, self.registers, self.clusters = run, launch, registers, clusters
        self.code, self.geometry, self.is_host = launch.code, launch.geometry, launch.is_host
        size = self.geometry.cluster_size
        self.blocks = range(clusters.start * size, clusters.stop * size)
        self.size = len(self.blocks) * self.geometry.threads
        self.first_thread = self.blocks.start * self.geometry.threads  # its number in the launch
        self.ready: dict[int, Values] = {0: np.arange(self.size)}
        self.ended = np.zeros(self.size, bool)
        self.components: dict[type[Component], Component] = {}
        self.iterated: dict[tuple[int, int], int] = {}  # when each loop last went round
        self.wants_to_yield = False  # the running threads are waiting for others
        self.is_stalled = False  # no thread can run
        self.unshared: set[int] = set()  # registers whose arrays may be changed in place
        self.tracker: Tracker | None = None
        self.shows_locals = False  # observers are told of every access of a local array
        self.on_compare: Callable[[object, Group, Values, Values], None] | None = None

    @lazy
    def places(self) -> dict[str, Values]:
        """Where each thread is. Blocks, warps and clusters count from the machine's first."""
        geometry, ids = self.geometry, np.arange(self.size)
        blocks, ranks = np.divmod(ids, geometry.threads)
        clusters, in_cluster = np.divmod(ids, geometry.cluster_threads)
        return {
            "blocks": blocks,
            "ranks": ranks,
            "lanes": ranks % WARP_SIZE,
            "warps": blocks * -(-geometry.threads // WARP_SIZE) + ranks // WARP_SIZE,
            "clusters": clusters,
            "in_cluster": in_cluster,
            "cluster_ranks": blocks % geometry.cluster_size,
        }

    def describe(self, thread: int) -> str:
        """A thread of an earlier machine has a negative number."""
        if self.is_host:
            return "the host"
        self.run.named.append(self.first_thread + thread)
        return self.geometry.describe_thread(self.first_thread + thread)

    def describe_block(self, block: int) -> str:
        self.run.named.append(self.first_thread + block * self.geometry.threads)
        return self.geometry.describe_block(self.blocks.start + block)

    def describe_threads(self, ids: Values) -> tuple[str, bool]:
        """Some threads of a cluster, by their warps where they can be; and if that is a plural."""
        blocks = self.places["blocks"][ids]
        ranks = self.places["ranks"][ids[blocks == blocks[0]]]
        warps, lanes = np.unique(ranks // WARP_SIZE, return_counts=True)
        is_whole = (lanes == WARP_SIZE).all()
        if len(ids) == 1:
            return self.describe(int(ids[0])), False
        self.run.named.append(self.first_thread + int(ids[0]))
        who = f"warp{'s' * (len(warps) > 1)} {spans(warps)}"
        if not is_whole:
            who = f"{len(ranks)} thread{'s' * (len(ranks) > 1)} in {who}"
        who += f" of {self.geometry.describe_block(self.blocks[blocks[0]])}"
        if others := len(ids) - len(ranks):
            who += f" and {others} more in its cluster"
        return who, not is_whole or len(ids) > WARP_SIZE

    def loop_between(self, earlier: int, time: int, later: int) -> Location | None:
        """The outermost loop around two instructions that has gone round since `time`."""
        ends = (
            end
            for (start, end), last in self.iterated.items()
            if last >= time and start <= min(earlier, later) and max(earlier, later) <= end
        )
        end = max(ends, default=None)
        return None if end is None else self.code[end].loc

    def waits(self, among: Values) -> list[Wait]:
        return [wait for each in list(self.components.values()) for wait in each.waits(among)]

    @property
    def living(self) -> Group:
        return Group(self, np.flatnonzero(~self.ended), 0)

    def group(self, ids: Values, pc: int) -> Group:
        return Group(self, ids, pc)

    def schedule(self, pc: int, ids: Values) -> None:
        if pc in self.ready:
            ids = np.sort(np.concatenate((self.ready[pc], ids)), kind="stable")
        self.ready[pc] = ids


def spans(numbers: Values) -> str:
    """Rising numbers in words, as in "0 to 3 and 6"."""
    parts = np.split(numbers, run_starts(numbers - np.arange(len(numbers)))[1:])
    words = [
        word
        for part in parts
        for word in ([f"{part[0]} to {part[-1]}"] if len(part) > 2 else map(str, part))
    ]
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


class Tracker:
    """Follows some values from register to register. It is set only while there are any."""

    def read(self, group: Group, register: int) -> None: ...

    def written(self, group: Group, register: int) -> None: ...

    def stored(self, touch: Touch) -> None: ...

    def tested(self, group: Group) -> None:
        """What the threads have read so far is a condition."""

    def discard(self) -> None:
        """What has been read so far goes no further."""

    def executed(self, loc: Location | None) -> None: ...


def _place(name: str) -> lazy[Values]:
    def find(group: Group) -> Values:
        table = group.machine.places[name]
        return table if group.is_everyone else table.take(group.ids)

    return lazy(find)


class Group:
    """Threads that are at the same instruction. `ids` rise, and count through the machine."""

    blocks, warps, clusters = _place("blocks"), _place("warps"), _place("clusters")
    ranks = _place("ranks")  # each thread's number in its block
    lanes = _place("lanes")
    in_cluster = _place("in_cluster")  # each thread's number in its cluster
    cluster_ranks = _place("cluster_ranks")  # its block's number in the cluster

    def __init__(self, machine: Machine, ids: Values, pc: int, may_repeat: bool = False) -> None:
        self.machine, self.run, self.ids, self.pc = machine, machine.run, ids, pc
        self.may_repeat = may_repeat
        self.is_everyone = len(ids) == machine.size and not may_repeat
        self.cache: dict[object, Any] = {}  # of what follows from `ids`

    def where(self, mask: Values) -> Group:
        return Group(self.machine, self.ids[mask], self.pc, self.may_repeat)

    def repeated(self, counts: Values | int) -> Group:
        """Each thread several times over, as for the blocks that a multicast goes to."""
        return Group(self.machine, np.repeat(self.ids, counts), self.pc, may_repeat=True)

    def split(self, keys: Values) -> Iterator[tuple[int, Values]]:
        """Each value in `keys`, with the positions in the group of the threads that have it."""
        order = np.argsort(keys := self.spread(keys), kind="stable")
        for part in np.split(order, run_starts(keys[order])[1:]):
            yield int(keys[part[0]]), part

    def has_whole(self, size: int) -> bool:
        """Whether it is made of whole warps, warpgroups or blocks, of `size` threads."""
        if size not in self.cache:
            ids = self.ids
            self.cache[size] = (
                len(ids) % size == 0
                and not any_of(self.ranks[::size] % size)
                and all_of(ids[size - 1 :: size] - ids[::size] == size - 1)
                and all_of(self.ranks[::size] + size <= self.machine.geometry.threads)
            )
        return bool(self.cache[size])

    def in_own_block(self, addresses: Values) -> Values:
        """From addresses in the cluster's first block to those in each thread's own."""
        if self.machine.geometry.cluster_size == 1:
            return addresses
        ranks = self.cluster_ranks << RANK_SHIFT
        own: Values = addresses + (ranks[:, None] if addresses.ndim > 1 else ranks)
        return own

    def own_shared(self, offsets: Values) -> Values:
        """The addresses of offsets in shared memory: one for each thread, or a row for each."""
        return self.in_own_block(offsets.astype(np.int64, copy=False) + SHARED_BASE)

    def spread(self, values: Values) -> Values:
        """`values` with an element for each thread."""
        if not values.ndim:
            filled = np.empty(len(self.ids), values.dtype)  # quicker than broadcasting
            filled[...] = values
            return filled
        if values.shape == self.ids.shape:
            return values
        shape = (*values.shape[:-1], len(self.ids))
        return values if values.shape == shape else np.broadcast_to(values, shape)

    @lazy
    def _whole_warps(self) -> Values | None:
        """If it is made of whole warps, which ones. NumPy moves those ten times as fast."""
        if self.may_repeat or self.machine.geometry.threads % WARP_SIZE:
            return None
        return self.warps[::WARP_SIZE].copy() if self.has_whole(WARP_SIZE) else None

    def pick(self, values: Values) -> Values:
        """A copy of its own elements, from an array that has one for each thread of the machine."""
        if self.is_everyone:
            return values.copy()
        if values.ndim > 1 or (warps := self._whole_warps) is None:
            return values.take(self.ids, axis=-1)
        return values.reshape(-1, WARP_SIZE).take(warps, axis=0).ravel()

    def put(self, array: Values, values: Values) -> None:
        """The reverse."""
        if self.is_everyone:
            array[...] = values
        elif array.ndim > 1:
            array[:, self.ids] = values
        elif (warps := self._whole_warps) is None:
            array[self.ids] = values
        else:
            warp = bits_type(WARP_SIZE * array.itemsize)
            given = np.ascontiguousarray(self.spread(values), array.dtype)
            array.view(warp).put(warps, given.view(warp))

    def read(self, register: int) -> Values:
        machine = self.machine
        if machine.tracker:
            machine.tracker.read(self, register)
        values = machine.registers[register]
        if not values.ndim:
            return values
        if not self.is_everyone:
            return self.pick(values)
        machine.unshared.discard(register)
        return values

    def write(self, register: int, values: Values) -> None:
        """A vector's lanes are the first axis of `values`, and threads are the last.

        The array may be kept, so the caller must not change it afterwards.
        """
        machine, registers = self.machine, self.machine.registers
        if machine.tracker:
            machine.tracker.written(self, register)
        if self.is_everyone:
            registers[register] = self.spread(values) if values.ndim else values
            machine.unshared.discard(register)
            return
        if register not in machine.unshared:
            old = registers.get(register)
            if not values.ndim and (old is None or (not old.ndim and _same_bits(old, values))):
                registers[register] = values  # all the threads that have a value still agree
                return
            shape = (*values.shape[:-1], machine.size)
            registers[register] = np.full(shape, 0 if old is None else old, values.dtype)
            machine.unshared.add(register)
        self.put(registers[register], values)

    def first(self, failing: Values, *values: Values) -> tuple[str, list[Any]]:
        """Who is first to fail, and what each of `values` is for them."""
        failing, *spread = np.broadcast_arrays(failing, self.ids, *values)
        at = np.unravel_index(np.argmax(failing), failing.shape)
        return self.machine.describe(int(spread[0][at])), [each[at].item() for each in spread[1:]]


def _same_bits(a: Values, b: Values) -> bool:
    return a.dtype == b.dtype and a.tobytes() == b.tobytes()


@cache
def bits_type(size: int) -> NumpyType:
    """The type in which NumPy moves pieces of `size` bytes the fastest."""
    return np.dtype(f"u{size}" if size <= 8 else "c16" if size == 16 else f"V{size}")


class Touch:
    """The part of an access that is legal, and falls in one allocation.

    `ids`, `offsets`, `owners` and `agents` broadcast together. If `where` masks the access, they
    have only the elements that it picks.
    """

    def __init__(
        self,
        group: Group,
        allocation: Allocation,
        access: Access,
        ids: Values,
        offsets: Values,  # in bytes, in one copy of the allocation
        span: tuple[int, int],  # the least and the greatest of those
        owners: Values | None = None,  # whose copies they are, if not the threads' own blocks'
        where: Values | None = None,
    ) -> None:
        self.group, self.allocation, self.access = group, allocation, access
        self.ids, self._offsets, self.span = ids, offsets, span
        self.owners, self.where = owners, where
        self.agents: Values | None = None  # of asynchronous work
        self.has_rows = False  # a row for each thread; otherwise threads are the last axis
        self.stored: Values | None = None  # the bits that a plain store brings

    @property
    def offsets(self) -> Values:
        return self._offsets

    @property
    def unit(self) -> int:
        """The bytes in each of `pieces`."""
        size = self.access.size
        return min(size, WORD) if self.allocation.owner == "thread" else size

    @lazy
    def pieces(self) -> Values:
        """Indices into the allocation's data. Local memory may add a last axis, of words."""
        allocation, offsets, group = self.allocation, self.offsets, self.group
        shift = self.unit.bit_length() - 1
        if allocation.pages:
            return allocation.pages.stored_at(offsets) >> shift
        if not allocation.owner:
            return offsets >> shift
        if allocation.owner == "thread":
            row = group.machine.size * WORD
            first: Values = (offsets // WORD * row + offsets % WORD >> shift) + self.ids * (
                WORD >> shift
            )
            words = self.access.size // WORD
            return (
                np.add.outer(first, np.arange(words) * group.machine.size) if words > 1 else first
            )
        if self.owners is None and self.ids is group.ids:
            if (key := ("starts", allocation.pitch)) not in group.cache:
                group.cache[key] = group.blocks * allocation.pitch
            starts = group.cache[key]
        else:
            blocks = group.machine.places["blocks"]
            starts = (blocks[self.ids] if self.owners is None else self.owners) * allocation.pitch
        pieces: Values = offsets + starts
        pieces >>= shift
        return pieces

    @property
    def parted_pieces(self) -> tuple[Values, int]:
        """`pieces`, as an array and a number to add to it."""
        return self.pieces, 0

    @property
    def data(self) -> Values:
        """The allocation, as `pieces` index it."""
        return self.allocation.view(bits_type(self.unit))
