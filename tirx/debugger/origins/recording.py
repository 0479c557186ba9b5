"""A replay that notes what one cluster read and wrote, and who last wrote each global element."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from io import StringIO
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tirx import ir
from tirx.debugger.movements import Movements, Pieces, key_of, pieces_of
from tirx.debugger.symbols import Symbols, assigned_by
from tirx.driver.arrays import address
from tirx.ir.stmt import operands_of
from tirx.sim.core.access import READ, UPDATE, WRITE, Access
from tirx.sim.core.allocation import Allocation
from tirx.sim.core.findings import Halt
from tirx.sim.core.geometry import Geometry
from tirx.sim.core.machine import Event, Finished, Group, Instruction, Started, Touch
from tirx.sim.core.space import AddressSpace
from tirx.sim.core.values import Values
from tirx.sim.ptx.described import register_number
from tirx.sim.ptx.products import Multiplied
from tirx.sim.ptx.shuffles import Shuffled
from tirx.sim.sync.asynchronous import Issued, Operation

MOST_BYTES = 1 << 27  # a recording then forgets its older half, which another can bring back
_OVERHEAD = 600  # bytes for each object
_IS_SHARED, _STORE_SHIFT = 1 << 32, 33  # above the thread, in what is kept for a global element


@dataclass(eq=False, slots=True)
class Step:
    """One statement, as some threads ran it together."""

    time: int
    stmt: ir.Stmt
    threads: Values
    registers: dict[ir.Var, Values]  # those that it reads, as they were
    uses: list["Use"] = field(default_factory=list)
    shuffles: list[tuple[Values, Values]] = field(default_factory=list)  # threads and their sources
    products: list["Product"] = field(default_factory=list)
    peers: list["Step"] = field(default_factory=list)  # of others that met it at an instruction

    def position(self, thread: int) -> int | None:
        at = int(self.threads.searchsorted(thread))
        return at if at < len(self.threads) and self.threads[at] == thread else None


@dataclass(eq=False, slots=True)
class Use:
    """An access of memory. `data` and `stores` are from just before it, with a row a piece."""

    time: int
    key: Hashable
    allocation: Allocation
    access: Access
    pieces: Pieces
    data: Values | None
    stores: Values | None  # of global memory, for each element: who had written it
    steps: list[Step]


class Product(NamedTuple):
    event: Multiplied
    uses: list[Use]
    memory: AddressSpace  # as it was, since a block's goes when the block ends


class Store(NamedTuple):
    """Who wrote an element of global memory."""

    launch: int
    geometry: Geometry
    time: int
    access: Access
    thread: int = 0
    is_one_of_many: bool = False  # other threads had written it before


class Span(NamedTuple):
    """What to record: a thread's cluster, up to a time or a number of statements."""

    launch: int
    thread: int
    time: float = np.inf
    statements: float = np.inf
    is_whole_run: bool = False  # or it ends with that cluster


class Recording(Movements):
    """Time counts instructions, and accesses of memory that is not a thread's own."""

    def __init__(self, symbols: Symbols, span: Span, max_steps: int | None) -> None:
        super().__init__()
        self.symbols, self.span = symbols, span
        self.time = self.start = 0  # it has forgotten what came before `start`
        self.threads, self.geometry = range(0), Geometry((1, 1, 1), (1, 1, 1))
        self.writes: dict[Hashable, list[Use | Step]] = {}
        self.globals: dict[Hashable, Allocation] = {}
        self._stores: list[Store] = []
        self._shadows: dict[Hashable, Values] = {}
        self._twins: dict[Hashable, Hashable] = {}  # parameters that are one array
        self._statements = self._bytes = 0
        self._is_on = False
        self._current = np.empty(0, object)  # each thread's step
        self._issued: WeakKeyDictionary[Operation, list[Step]] = WeakKeyDictionary()
        self._since_issue: list[Use] = []
        self._read_by, self._started_by = cache(self._registers_read_by), cache(_started_by)
        with redirect_stdout(StringIO()):
            findings = symbols.replay.run(self, max_steps=max_steps)
        self.is_cut_short = any(each.code == "step-limit" for each in findings)
        self.time += 1

    def key(self, key: Hashable) -> Hashable:
        return self._twins.get(key, key)

    def store_of(self, word: int) -> Store | None:
        if not word:
            return None
        store = self._stores[(word >> _STORE_SHIFT) - 1]
        return store._replace(thread=word % _IS_SHARED, is_one_of_many=bool(word & _IS_SHARED))

    def last_store(self, key: Hashable, offset: int) -> Store | None:
        shadow, size = self._shadows.get(self.key(key)), self.globals[self.key(key)].itemsize
        return None if shadow is None else self.store_of(int(shadow[offset // size]))

    def is_ever_written(self, key: Hashable) -> bool:
        return key in self.writes

    def writes_before(self, key: Hashable, time: int) -> Iterator[Use | Step]:
        """The latest first."""
        writes = self.writes.get(key, [])
        count = bisect_left(writes, time, key=lambda each: each.time)
        return (writes[at] for at in range(count - 1, -1, -1))

    def executed(self, group: Group, instruction: Instruction) -> None:
        self.time += 1
        self._statements += instruction.is_first
        if self.time > self.span.time or self._statements > self.span.statements:
            raise Halt
        if not (self._is_on and (stmt := self._started_by(instruction))):
            return
        if not (ids := self._own(group)).size:
            return
        machine, registers = group.machine, {}
        for var in self._read_by(stmt):
            number = machine.launch.registers.get(var, register_number(var))
            if (values := machine.registers.get(number)) is not None:
                registers[var] = values[..., ids] if values.ndim else values
        step = Step(self.time, stmt, ids + machine.first_thread, registers)
        self._current[step.threads - self.threads.start] = step
        for var in filter(self._is_register, assigned_by(stmt)):
            self.writes.setdefault(var, []).append(step)
        self._spend(ids.nbytes + sum(each.nbytes for each in registers.values()))

    def happened(self, event: Event) -> None:
        super().happened(event)
        if isinstance(event, Finished) and self._is_on and not self.span.is_whole_run:
            raise Halt
        if isinstance(event, Started | Finished):
            self._enter(isinstance(event, Started))
        elif not self._is_on:
            return
        elif isinstance(event, Issued):
            self._issued[event.operation], self._since_issue = (
                self._steps(event.operation.group),
                [],
            )
        elif isinstance(event, Shuffled):
            first = event.machine.first_thread
            for step in self._steps(event.group):
                step.shuffles.append((event.group.ids + first, event.sources + first))
        elif isinstance(event, Multiplied):
            memory = event.machine.run.memory.with_copies(lambda each: each)
            for step in self._steps(event.group):
                step.products.append(Product(event, self._since_issue, memory))

    def moved(self, touch: Touch, operation: Operation | None, rows: Values | None) -> None:
        allocation, access = touch.allocation, touch.access
        key = self.key(key_of(allocation))
        self.time += allocation.owner != "thread"
        if self._is_on and self._own(touch.group).size:
            self._note(touch, key, rows, operation)
        if not allocation.owner and access.kind is not READ:
            self._shadow(touch, key, pieces_of(touch, rows=rows))

    def _enter(self, is_new: bool) -> None:
        machine, span = self.machine, self.span
        is_there = 0 <= span.thread - machine.first_thread < machine.size
        self._is_on = self.launch_number == span.launch and is_there
        if is_new and machine.is_host:
            firsts: dict[int, Hashable] = {}
            for each in machine.run.memory.allocations:
                self._twins[key_of(each)] = firsts.setdefault(address(each.data), key_of(each))
                self.globals.setdefault(self.key(key_of(each)), each)
        if is_new and self._is_on:
            self.geometry, machine.shows_locals = machine.geometry, True
            size = machine.geometry.cluster_threads
            self.threads = range(start := span.thread - span.thread % size, start + size)
            self._current = np.empty(size, object)

    def _own(self, group: Group) -> Values:
        first = self.threads.start - group.machine.first_thread
        low, high = group.ids.searchsorted((first, first + len(self.threads)))
        return group.ids[low:high]

    def _steps(self, group: Group) -> list[Step]:
        at = self._own(group) + (group.machine.first_thread - self.threads.start)
        steps: list[Step] = [each for each in dict.fromkeys(self._current[at].tolist()) if each]
        for step in steps if len(steps) > 1 else ():
            step.peers = steps
        return steps

    def _note(
        self, touch: Touch, key: Hashable, rows: Values | None, operation: Operation | None
    ) -> None:
        if not (pieces := pieces_of(touch, self.threads, rows)).threads.size:
            return
        access, data, stores = touch.access, None, None
        if access.kind is not WRITE:
            data = touch.data.take(pieces.indices).view(np.uint8).reshape(-1, access.size)
            if key in self._shadows:
                stores = self._shadows[key][_items(touch, pieces)]
        if access.kind is UPDATE and not touch.allocation.owner:
            stores = self._after_rivals(touch, pieces, rows, stores)
        steps = self._issued[operation] if operation else self._steps(touch.group)
        use = Use(self.time, key, touch.allocation, access, pieces, data, stores, steps)
        for step in steps:
            step.uses.append(use)
        if access.operation:
            self._since_issue.append(use)
        if access.kind is not READ:
            self.writes.setdefault(key, []).append(use)
        self._spend(sum(e.nbytes for e in (*vars(pieces).values(), data, stores) if e is not None))

    def _after_rivals(
        self, touch: Touch, pieces: Pieces, rows: Values | None, stores: Values | None
    ) -> Values:
        """An atomic finds what earlier clusters have made of an element, in the same access."""
        rivals = pieces_of(touch, range(self.threads.start), rows)
        last = dict(zip(rivals.offsets.tolist(), rivals.threads.tolist(), strict=True))
        threads = np.array([last.get(each, -1) for each in pieces.offsets.tolist()])[:, None]
        words = (len(self._stores) + 1) << _STORE_SHIFT | threads
        before = np.zeros_like(_items(touch, pieces)) if stores is None else stores
        return np.where(threads < 0, before, words)

    def _shadow(self, touch: Touch, key: Hashable, pieces: Pieces) -> None:
        allocation = touch.allocation
        if key not in self._shadows or (
            allocation.is_fresh and self.globals[key] is not allocation
        ):
            self._shadows[key] = np.zeros(-(-allocation.size // allocation.itemsize), np.int64)
            self.globals[key] = allocation
        self._stores.append(
            Store(self.launch_number, self.machine.geometry, self.time, touch.access)
        )
        shadow, items, threads = self._shadows[key], _items(touch, pieces), pieces.threads[:, None]
        before = shadow[items]
        is_shared = (before != 0) & (before % (2 * _IS_SHARED) != threads)
        shadow[items] = words = len(self._stores) << _STORE_SHIFT | is_shared * _IS_SHARED | threads
        shadow[items[shadow[items] != words]] |= _IS_SHARED  # several have stored there at once

    def _spend(self, size: int) -> None:
        self._bytes += size + _OVERHEAD
        if self._bytes > MOST_BYTES:
            times = sorted(each.time for writes in self.writes.values() for each in writes)
            self.start, self._bytes = (
                times[len(times) // 2] if times else self.start,
                self._bytes // 2,
            )
            for writes in self.writes.values():
                del writes[: bisect_left(writes, self.start, key=lambda each: each.time)]

    def _registers_read_by(self, stmt: ir.Stmt) -> list[ir.Var]:
        if not isinstance(stmt, ir.Bind | ir.TensorStore | ir.Evaluate):
            return []
        used = dict.fromkeys(var for each in operands_of(stmt) for var in ir.free_vars(each))
        return list(filter(self._is_register, used))

    def _is_register(self, var: ir.Var) -> bool:
        is_scalar = var in self.symbols.in_registers or register_number(var) >= 0
        return is_scalar or not isinstance(var, ir.Tensor)


def _started_by(instruction: Instruction) -> ir.Stmt | None:
    if instruction.describe:
        return instruction.describe()
    return instruction.statement if instruction.starts_statement else None


def _items(touch: Touch, pieces: Pieces) -> Values:
    """[piece, element]: the numbers of the elements in their tensor."""
    size = touch.allocation.itemsize
    return np.asarray(
        pieces.offsets[:, None] // size + np.arange(max(touch.access.size // size, 1))
    )
