"""Puts the machine's instructions together. The loaders for IR and for PTX build on this."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from tirx.arith.arrays import Values
from tirx.diagnostics import Location
from tirx.sim.core.machine import HANDED_OVER, Group, Instruction
from tirx.sim.core.values import all_of, any_of
from tirx.sim.sync.rendezvous import MeetingPlace

Value = Callable[[Group], Values]
Store = Callable[[Group, Values], None]


@dataclass
class Label:
    pc: int = 0


def constant(value: Values) -> Value:
    return lambda group: value


def reading(register: int) -> Value:
    return lambda group: group.read(register)


def end_threads(group: Group) -> int:
    group.machine.rendezvous.end(group)
    return HANDED_OVER


class Program:
    def __init__(self, registers: dict[Hashable, int]) -> None:
        self.code: list[Instruction] = []
        self.cost = 0  # of the expressions loaded for the next instruction
        self.registers = registers

    def register(self, key: Hashable = None) -> int:
        """The register that goes by `key`, such as a variable, or else a new one."""
        return self.registers.setdefault(object() if key is None else key, len(self.registers))

    def emit(self, run: Callable[[Group], int | None], loc: Location | None, cost: int = 1) -> None:
        self.code.append(Instruction(run, loc, cost + self.cost))
        self.cost = 0

    def place(self, label: Label) -> Label:
        label.pc = len(self.code)
        return label

    def assign(self, register: int, value: Value, loc: Location | None) -> Value:
        self.emit(lambda group: group.write(register, value(group)), loc)
        return reading(register)

    def jump(self, label: Label, loc: Location | None) -> None:
        self.emit(lambda group: label.pc, loc)

    def jump_unless(self, condition: Value, label: Label, loc: Location | None) -> None:
        """`label` is ahead: only a plain jump goes back, so that the machine sees every loop."""

        def branch(group: Group) -> int | None:
            holds, machine = condition(group), group.machine
            if all_of(holds):
                return None
            if not any_of(holds):
                return label.pc
            if machine.run.profiler:
                machine.run.profiler.branched(group, holds, loc)
            machine.schedule(group.pc + 1, group.ids[holds])
            machine.schedule(label.pc, group.ids[~holds])
            return HANDED_OVER

        self.emit(branch, loc)

    def meet(
        self,
        place: MeetingPlace,
        whom: Value,
        offer: Value | None = None,
        count: Value | None = None,
    ) -> None:
        """Wait for a mask of lanes, or at a barrier's number, bringing `offer` for the others."""
        nothing = constant(np.uint8(0))
        brought, needed = offer or nothing, count or nothing

        def arrive(group: Group) -> int:
            group.machine.rendezvous.wait(group, place, whom(group), brought(group), needed(group))
            return HANDED_OVER

        self.emit(arrive, place.loc, cost=30)
