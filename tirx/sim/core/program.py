"""Puts the machine's instructions together. The loaders for IR and for PTX build on this."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from tirx import ir
from tirx.diagnostics import Location
from tirx.sim.core.machine import HANDED_OVER, Component, Group, Instruction, Machine
from tirx.sim.core.values import Values, all_of, any_of, uniform

Value = Callable[[Group], Values]
Store = Callable[[Group, Values], None]


@dataclass
class Label:
    pc: int = 0


def constant(value: Values | np.generic) -> Value:
    values = uniform(value) if isinstance(value, np.generic) else value
    return lambda group: values


NOTHING = constant(np.uint8(0))  # the value of what has none


def for_effect(action: Callable[[Group], None]) -> Value:
    """An operator that has no value."""

    def run(group: Group) -> Values:
        action(group)
        return NOTHING(group)

    return run


def reading(register: int) -> Value:
    return lambda group: group.read(register)


def comparing(function: Callable[..., Values], first: Value, second: Value) -> Value:
    """A comparison, which may be what ends a loop."""

    def compare(group: Group) -> Values:
        a, b = first(group), second(group)
        if group.machine.on_compare:
            group.machine.on_compare(compare, group, a, b)
        return function(a, b)

    return compare


def check_divisor(group: Group, dividend: Values, divisor: Values, loc: Location | None) -> None:
    if not all_of(divisor):
        who, (value,) = group.first(divisor == 0, dividend)
        group.machine.run.report("division-by-zero", loc, f"{who} divides {value} by zero")


class Exits(Component):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.fell_through = np.zeros(machine.size, bool)  # ended, and not by a `return`


def end_threads(group: Group) -> int:
    group.machine.ended[group.ids] = True
    if not group.is_everyone and group.pc == len(group.machine.code) - 1:
        Exits.of(group).fell_through[group.ids] = True
    group.run.changes += 1
    return HANDED_OVER


class Program:
    def __init__(self, registers: dict[Hashable, int]) -> None:
        self.code: list[Instruction] = []
        self.cost = self.operations = 0  # of the expressions loaded for the next instruction
        self.registers = registers
        self.cancels_clusters = False  # so some must be left unstarted
        self.reads_flags = False  # so a block may wait for any that a GPU would run beside it
        self.current: ir.Stmt | None = None  # the statement that is being loaded
        self._starts_statement = False

    def register(self, key: Hashable = None) -> int:
        """The register that goes by `key`, such as a variable, or else a new one."""
        return self.registers.setdefault(object() if key is None else key, len(self.registers))

    def start_statement(self, stmt: ir.Stmt) -> None:
        self.current, self._starts_statement = stmt, True

    def emit(
        self, run: Callable[[Group], int | None], loc: Location | None, cost: int = 1
    ) -> Instruction:
        made = Instruction(run, loc, cost + self.cost, self.current, self._starts_statement)
        made.operations = self.operations
        self.cost, self.operations, self._starts_statement = 0, 0, False
        self.code.append(made)
        return made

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
            for observer in group.run.observers:
                observer.branched(group, holds, loc)
            machine.schedule(group.pc + 1, group.ids[holds])
            machine.schedule(label.pc, group.ids[~holds])
            return HANDED_OVER

        self.emit(branch, loc)
