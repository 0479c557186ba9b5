"""The machine: a flat list of instructions, and a program counter for every thread.

Threads with the same counter form a group, and an instruction acts on a whole group at once. A
register holds one value for each thread, or a single value while all threads agree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tirx.arith.arrays import Values
from tirx.diagnostics import Diagnostic, Label, Location
from tirx.diagnostics.facts import Facts
from tirx.sim.sync.asynchronous import Copies
from tirx.sim.sync.clocks import Ordering
from tirx.sim.sync.deadlock import SpinWatch, report_deadlock
from tirx.sim.sync.mbarriers import MBarriers
from tirx.sim.sync.rendezvous import Rendezvous

if TYPE_CHECKING:
    from tirx.sim.core.memory import Memory
    from tirx.sim.launcher import Launcher
    from tirx.sim.overflow import Overflow
    from tirx.sim.profile import Profiler

Extents = tuple[int, int, int]
Related = Iterable[tuple[Location | None, str]]

_PATIENCE = 64  # backward jumps before other groups get a turn, so that a spin loop is released
_THREADS_PER_STEP = 512  # an instruction on this many threads takes about twice as long as on one


@dataclass(eq=False)
class Instruction:
    """`run` gives the group's next counter, None for the following one, or `HANDED_OVER`."""

    run: Callable[[Group], int | None]
    loc: Location | None
    cost: int = 1  # in steps: about one for each operator that it evaluates


HANDED_OVER = -1  # the instruction has rescheduled, parked or ended the threads itself


class Halt(Exception):
    """The run cannot go on; a finding says why."""


@dataclass
class Run:
    """What the host and all its launches share."""

    memory: Memory
    launcher: Launcher
    max_steps: int
    sanitize: bool = True
    profiler: Profiler | None = None
    steps: float = 0
    changes: int = 0  # counts whatever could release a thread that is waiting in a loop
    findings: dict[tuple[str, Location | None], Diagnostic] = field(default_factory=dict)

    def report(
        self,
        code: str,
        loc: Location | None,
        message: str,
        help: str = "",
        related: Related = (),
        facts: Facts | None = None,
    ) -> None:
        """Keep the first finding of each kind at each place."""
        labels = tuple(Label(place, text) for place, text in related if place)
        self.findings.setdefault(
            (code, loc), Diagnostic(code, message, loc, help=help, related=labels, facts=facts)
        )

    def halt(
        self, code: str, loc: Location | None, message: str, help: str = "", related: Related = ()
    ) -> NoReturn:
        self.report(code, loc, message, help, related)
        raise Halt

    def out_of_steps(self, loc: Location | None, situation: str) -> NoReturn:
        hint = "if it does end, raise `max_steps` or use smaller inputs"
        self.halt(
            "step-limit", loc, f"{situation}, and the limit is {self.max_steps:,} steps", hint
        )


@dataclass(frozen=True)
class Geometry:
    grid: Extents
    block: Extents
    dynamic_bytes: int = 0  # of shared memory
    sample: tuple[int, ...] = ()  # if only some blocks run, their numbers in the grid

    @property
    def blocks(self) -> range:
        return range(len(self.sample) or prod(self.grid))

    def in_grid(self, blocks: Values) -> Values:
        return np.take(self.sample, blocks) if self.sample else blocks

    @cached_property
    def threads(self) -> int:
        return prod(self.block)


def coordinates(linear: Any, extents: Extents) -> tuple[Any, Any, Any]:
    return (
        linear % extents[0],
        linear // extents[0] % extents[1],
        linear // (extents[0] * extents[1]),
    )


def _position(linear: int, extents: Extents) -> str:
    rank = 3 if extents[2] > 1 else 2 if extents[1] > 1 else 1
    return str(linear if rank == 1 else coordinates(linear, extents)[:rank])


class Group:
    """Threads that are at the same instruction. `ids` rise, and count through the machine."""

    def __init__(self, machine: Machine, ids: Values, pc: int) -> None:
        self.machine, self.ids, self.pc = machine, ids, pc
        self.is_everyone = len(ids) == machine.size

    def where(self, mask: Values) -> Group:
        return Group(self.machine, self.ids[mask], self.pc)

    def repeated(self, counts: Values) -> Group:
        """Each thread several times over, for an access of many pieces. It has no registers."""
        return Group(self.machine, np.repeat(self.ids, counts), self.pc)

    def split(self, keys: Values) -> Iterator[tuple[int, Values]]:
        """Each value in `keys`, with the positions in the group of the threads that have it."""
        order = np.argsort(keys := self.spread(keys), kind="stable")
        for part in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[part[0]]), part

    @cached_property
    def blocks(self) -> Values:
        """Each thread's block, counted from the machine's first."""
        return self.ids // self.machine.geometry.threads

    @cached_property
    def ranks(self) -> Values:
        """Each thread's number in its block."""
        return self.ids % self.machine.geometry.threads

    def spread(self, values: Values) -> Values:
        """`values` with an element for each thread."""
        if len(self.ids) == 1 and not values.ndim:
            return np.array(values, ndmin=1)  # much quicker than broadcasting
        shape = (*values.shape[:-1], len(self.ids))
        return values if values.shape == shape else np.broadcast_to(values, shape)

    def read(self, register: int) -> Values:
        values = self.machine.registers[register]
        return values if self.is_everyone or not values.ndim else values[..., self.ids]

    def write(self, register: int, values: Values) -> None:
        """A vector's lanes are the first axis of `values`, and threads are the last."""
        registers = self.machine.registers
        if self.is_everyone:
            registers[register] = self.spread(values).copy() if values.ndim else values
            return
        old = registers.get(register)
        if old is None or not old.ndim:
            registers[register] = np.zeros((*values.shape[:-1], self.machine.size), values.dtype)
            if old is not None:
                registers[register][...] = old
        registers[register][..., self.ids] = values

    def first(self, failing: Values, *values: Values) -> tuple[str, list[Any]]:
        """Who is first to fail, and what each of `values` is for them."""
        failing, *spread = np.broadcast_arrays(failing, self.ids, *values)
        at = np.unravel_index(np.argmax(failing), failing.shape)
        return self.machine.describe(int(spread[0][at])), [each[at].item() for each in spread[1:]]


class Machine:
    """Runs `blocks` of one launch together. The host is a machine with one thread."""

    def __init__(
        self,
        run: Run,
        code: list[Instruction],
        registers: dict[int, Values],
        geometry: Geometry | None = None,
        blocks: range = range(1),
        earlier: Machine | None = None,
    ) -> None:
        """`earlier` ran the blocks of the launch that come before these."""
        self.run, self.code, self.registers, self.blocks = run, code, registers, blocks
        self.is_host = geometry is None
        self.geometry = geometry or Geometry((1, 1, 1), (1, 1, 1))
        self.size = len(blocks) * self.geometry.threads
        self.first_thread = blocks.start * self.geometry.threads  # its number in the launch
        self.ready: dict[int, Values] = {0: np.arange(self.size)}
        self.ordering: Ordering = Ordering(self, earlier.ordering if earlier else None)
        self.rendezvous = Rendezvous(self)
        self.mbarriers, self.copies = MBarriers(self), Copies(self)
        self.allocated: dict[object, Values] = {}  # the address of each allocation made so far
        self.overflows: list[Overflow] = []  # in the expression that is being evaluated
        self.overflowed: dict[int, Overflow] = {}  # by the register that holds the result
        self.iterated: dict[
            tuple[int, int], int
        ] = {}  # when each loop last went round, by its ends
        self._spin_watch = SpinWatch(self)
        self._back_jumps = 0
        self._floor = -1  # groups at or before this counter wait until no other can run

    def describe(self, thread: int) -> str:
        """A thread of an earlier machine has a negative number."""
        if self.is_host:
            return "the host"
        block, rank = divmod(self.first_thread + thread, self.geometry.threads)
        place = _position(int(self.geometry.in_grid(block)), self.geometry.grid)
        return f"thread {_position(rank, self.geometry.block)} of block {place}"

    def loop_between(self, earlier: int, time: int, later: int) -> Location | None:
        """The outermost loop around two instructions that has gone round since `time`."""
        ends = (
            end
            for (start, end), last in self.iterated.items()
            if last >= time and start <= min(earlier, later) and max(earlier, later) <= end
        )
        end = max(ends, default=None)
        return None if end is None else self.code[end].loc

    def group(self, ids: Values, pc: int) -> Group:
        return Group(self, ids, pc)

    def schedule(self, pc: int, ids: Values) -> None:
        if pc in self.ready:
            ids = np.sort(np.concatenate((self.ready[pc], ids)), kind="stable")
        self.ready[pc] = ids

    def execute(self) -> None:
        while self.ready or self._release():
            # The earliest group goes first, so that the sides of a branch meet again after it.
            later = [pc for pc in self.ready if pc > self._floor]
            if not later:
                self._floor = -1
            pc = min(later or self.ready)
            self._advance(Group(self, self.ready.pop(pc), pc))
        if self.rendezvous.waiting.any():
            report_deadlock(self, {})
        self.copies.land_all()

    def lose_patience(self) -> None:
        """The running threads are waiting for others, so their next backward jump yields."""
        self._back_jumps = -1

    def _release(self) -> bool:
        for pc, ids in self.rendezvous.release():
            self.schedule(pc, ids)
        return bool(self.ready)

    def _advance(self, group: Group) -> None:
        """Run a group until it meets another, splits, waits or ends."""
        run, code, weight = self.run, self.code, 1 + len(group.ids) / _THREADS_PER_STEP
        meets_at = min((pc for pc in self.ready if pc > group.pc), default=len(code))
        while True:
            here = group.pc
            if run.profiler:
                run.profiler.executed(group, code[here])
            target = code[here].run(group)
            run.steps += weight * code[here].cost
            if target == HANDED_OVER:
                return
            group.pc = here + 1 if target is None else target
            if group.pc <= here:
                self.iterated[group.pc, here] = self.ordering.now
                if self._must_yield(group, here):
                    break
            if group.pc >= meets_at or group.pc in self.ready:
                break
        self.schedule(group.pc, group.ids)

    def _must_yield(self, group: Group, here: int) -> bool:
        if self.run.steps > self.run.max_steps:
            who = self.describe(int(group.ids[0]))
            self.run.out_of_steps(self.code[here].loc, f"{who} is still in this loop")
        self._back_jumps += 1
        is_stuck = self._spin_watch.is_stuck(group, here)
        if not is_stuck and (self._back_jumps % _PATIENCE or group.is_everyone):
            return False
        self._floor, others = here, self._release()
        if is_stuck:
            self._spin_watch.check_someone_moves()
        return others
