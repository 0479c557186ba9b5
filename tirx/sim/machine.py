"""The machine: a flat list of instructions, and a program counter for every thread.

Threads with the same counter form a group, and an instruction acts on a whole group at once. A
register holds one value for each thread, or a single value while all threads agree.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tirx.arith.arrays import Values
from tirx.diagnostics import Diagnostic, Location
from tirx.sim.rendezvous import Rendezvous

if TYPE_CHECKING:
    from tirx.sim.launcher import Launcher
    from tirx.sim.memory import Memory

Extents = tuple[int, int, int]

_PATIENCE = 64  # backward jumps before other groups get a turn, so that a spin loop is released
_THREADS_PER_STEP = 512  # an instruction on this many threads takes about twice as long as on one


@dataclass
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
    steps: float = 0
    findings: dict[tuple[str, Location | None], Diagnostic] = field(default_factory=dict)

    def report(self, code: str, loc: Location | None, message: str, help: str = "") -> None:
        """Keep the first finding of each kind at each place."""
        self.findings.setdefault((code, loc), Diagnostic(code, message, loc, help=help))

    def halt(self, code: str, loc: Location | None, message: str, help: str = "") -> NoReturn:
        self.report(code, loc, message, help)
        raise Halt

    def out_of_steps(self, loc: Location | None, situation: str) -> NoReturn:
        hint = "if it does end, raise `max_steps` or use smaller inputs"
        self.halt("step-limit", loc, f"{situation} after {self.max_steps:,} steps", hint)


@dataclass(frozen=True)
class Geometry:
    grid: Extents
    block: Extents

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
    """Threads that are at the same instruction. `ids` count through the machine's blocks."""

    def __init__(self, machine: Machine, ids: Values, pc: int) -> None:
        self.machine, self.ids, self.pc = machine, ids, pc
        self.is_everyone = len(ids) == machine.size

    def where(self, mask: Values) -> Group:
        return Group(self.machine, self.ids[mask], self.pc)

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
        return np.broadcast_to(values, (*values.shape[:-1], len(self.ids)))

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
            shape = (*values.shape[:-1], self.machine.size)
            registers[register] = np.full(shape, 0 if old is None else old, values.dtype)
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
    ) -> None:
        self.run, self.code, self.registers, self.blocks = run, code, registers, blocks
        self.is_host = geometry is None
        self.geometry = geometry or Geometry((1, 1, 1), (1, 1, 1))
        self.size = len(blocks) * self.geometry.threads
        self.ready: dict[int, Values] = {0: np.arange(self.size)}
        self.rendezvous = Rendezvous(self)
        self.allocated: dict[object, Values] = {}  # the address of each allocation made so far
        self._back_jumps = 0
        self._floor = -1  # groups at or before this counter wait until no other can run

    def describe(self, thread: int) -> str:
        if self.is_host:
            return "the host"
        block, rank = divmod(thread, self.geometry.threads)
        place = _position(self.blocks[block], self.geometry.grid)
        return f"thread {_position(rank, self.geometry.block)} of block {place}"

    def schedule(self, pc: int, ids: Values) -> None:
        if pc in self.ready:
            ids = np.sort(np.concatenate((self.ready[pc], ids)), kind="stable")
        self.ready[pc] = ids

    def execute(self) -> None:
        while self.ready or self.release():
            # The earliest group goes first, so that the sides of a branch meet again after it.
            later = [pc for pc in self.ready if pc > self._floor]
            if not later:
                self._floor = -1
            pc = min(later or self.ready)
            self._advance(Group(self, self.ready.pop(pc), pc))
        self.rendezvous.check_nobody_waits()

    def release(self) -> bool:
        for pc, ids in self.rendezvous.release():
            self.schedule(pc, ids)
        return bool(self.ready)

    def group(self, ids: Values, pc: int) -> Group:
        return Group(self, ids, pc)

    def _advance(self, group: Group) -> None:
        """Run a group until it meets another, splits, waits or ends."""
        code, weight = self.code, 1 + len(group.ids) / _THREADS_PER_STEP
        meets_at = min((pc for pc in self.ready if pc > group.pc), default=len(code))
        while True:
            here = group.pc
            target = code[here].run(group)
            self.run.steps += weight * code[here].cost
            if target == HANDED_OVER:
                return
            group.pc = here + 1 if target is None else target
            if group.pc <= here and self._must_yield(group, here):
                break
            if group.pc >= meets_at or group.pc in self.ready:
                break
        self.schedule(group.pc, group.ids)

    def _must_yield(self, group: Group, here: int) -> bool:
        if self.run.steps > self.run.max_steps:
            who = self.describe(int(group.ids[0]))
            self.run.out_of_steps(self.code[here].loc, f"{who} is still in this loop")
        self._back_jumps += 1
        if self._back_jumps % _PATIENCE or group.is_everyone:
            return False
        self._floor = here
        return self.release()
