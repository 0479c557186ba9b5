"""Loads IR expressions as functions from a group of threads to their values."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from math import prod

import numpy as np

from tirx import ir
from tirx.arith.arrays import OPERATORS, Values, cast, function_for, numpy_type
from tirx.diagnostics import Location, error
from tirx.ir import Effect, Expr, ops
from tirx.ir.layout import keeps_axes
from tirx.sim.machine import HANDED_OVER, Group, Instruction
from tirx.sim.memory import Access

Value = Callable[[Group], Values]
Store = Callable[[Group, Values], None]
Semantics = Callable[["ExprLoader", ir.Call], Value]

_ACCESS_COST = 15  # steps, for working out and checking an address

_semantics: dict[ir.Op | type, Semantics] = {}


def semantics(*operators: ir.Op | type) -> Callable[[Semantics], Semantics]:
    """Register how to load calls of some operators, or of a class of operators."""

    def register(load: Semantics) -> Semantics:
        _semantics.update(dict.fromkeys(operators, load))
        return load

    return register


@dataclass
class Label:
    pc: int = 0


class ExprLoader:
    """An expression is evaluated in one go. Only where threads meet does it need instructions."""

    def __init__(self, registers: dict[Hashable, int], in_registers: set[ir.Var]) -> None:
        self.code: list[Instruction] = []
        self.cost = 0  # of the expressions loaded for the next instruction
        self.registers = registers
        self.in_registers = in_registers  # mutable scalars whose address nobody takes

    def register(self, key: Hashable = None) -> int:
        """The register of a variable, of `(tensor, axis)` for an extent, or a new one."""
        return self.registers.setdefault(object() if key is None else key, len(self.registers))

    def emit(self, run: Callable[[Group], int | None], loc: Location | None) -> None:
        self.code.append(Instruction(run, loc, 1 + self.cost))
        self.cost = 0

    def place(self, label: Label) -> Label:
        label.pc = len(self.code)
        return label

    def assign(self, register: int, value: Value, loc: Location | None) -> Value:
        self.emit(lambda group: group.write(register, value(group)), loc)
        return lambda group: group.read(register)

    def jump(self, label: Label, loc: Location | None) -> None:
        self.emit(lambda group: label.pc, loc)

    def jump_unless(self, condition: Value, label: Label, loc: Location | None) -> None:
        def branch(group: Group) -> int | None:
            holds = condition(group)
            if holds.all():
                return None
            if not holds.any():
                return label.pc
            group.machine.schedule(group.pc + 1, group.ids[holds])
            group.machine.schedule(label.pc, group.ids[~holds])
            return HANDED_OVER

        self.emit(branch, loc)

    def value(self, expr: Expr) -> Value:
        self.cost += 1
        match expr:
            case ir.IntImm() | ir.FloatImm():
                constant = numpy_type(expr.ty).type(expr.value)
                return lambda group: constant
            case ir.Var() | ir.TensorData():  # a tensor's register holds its address
                register = self.register(expr if isinstance(expr, ir.Var) else expr.tensor)
                return lambda group: group.read(register)
            case ir.And() if expr.ty.lanes == 1:
                return self.choice(expr, expr.a, expr.b, ir.const(False, ir.BOOL))
            case ir.Or() if expr.ty.lanes == 1:
                return self.choice(expr, expr.a, ir.const(True, ir.BOOL), expr.b)
            case ir.Select() if expr.condition.dtype.lanes == 1:
                return self.choice(expr, expr.condition, expr.true_value, expr.false_value)
            case ir.Select():
                return self.apply(np.where, expr)
            case ir.Binary() if expr.may_trap:
                return self.division(expr)
            case ir.Binary() | ir.Unary():
                return self.apply(OPERATORS[type(expr)], expr)
            case ir.Cast(ty=ty):
                return self.apply(lambda values: cast(values, ty), expr)
            case ir.Ramp(lanes=lanes):
                steps = np.arange(lanes, dtype=numpy_type(expr.ty))[:, None]
                return self.apply(lambda base, stride: base + steps * stride, expr)
            case ir.Broadcast(lanes=lanes):
                return self.apply(
                    lambda values: np.broadcast_to(values, (lanes, values.size)), expr
                )
            case ir.TensorLoad():
                return self.load(expr)
            case ir.AddressOf():
                element = self.element(expr, None)
                return lambda group: element(group)[0]
        assert isinstance(expr, ir.Call)
        if function := function_for(expr):
            return self.apply(function, expr)
        if load := _semantics.get(expr.op) or _semantics.get(type(expr.op)):
            return load(self, expr)
        raise error("not-supported", f"the simulator cannot run `{expr.op}`", expr.loc)

    def apply(self, function: Callable[..., Values], expr: Expr) -> Value:
        match [self.value(part) for part in ir.children(expr)]:
            case [a]:
                return lambda group: function(a(group))
            case [a, b]:
                return lambda group: function(a(group), b(group))
            case parts:
                return lambda group: function(*[part(group) for part in parts])

    def choice(self, expr: Expr, condition: Expr, if_true: Expr, if_false: Expr) -> Value:
        test, effects = self.value(condition), if_true.effects | if_false.effects
        if effects & Effect.SYNC:
            result, otherwise, done = self.register(), Label(), Label()
            self.jump_unless(test, otherwise, expr.loc)
            self.assign(result, self.value(if_true), expr.loc)
            self.jump(done, expr.loc)
            self.place(otherwise)
            chosen = self.assign(result, self.value(if_false), expr.loc)
            self.place(done)
            return chosen
        first, second = self.value(if_true), self.value(if_false)
        lanes, dtype = (expr.dtype.lanes,) * (expr.dtype.lanes > 1), numpy_type(expr.dtype)

        def choose(group: Group) -> Values:
            holds = test(group)
            if holds.all():
                return first(group)
            if not holds.any():
                return second(group)
            if not effects & Effect.PINNED:
                return np.where(holds, first(group), second(group))
            result = np.empty((*lanes, len(holds)), dtype)
            result[..., holds] = first(group.where(holds))
            result[..., ~holds] = second(group.where(~holds))
            return result

        return choose

    def division(self, expr: ir.Binary) -> Value:
        a, b, function = self.value(expr.a), self.value(expr.b), OPERATORS[type(expr)]

        def divide(group: Group) -> Values:
            dividend, divisor = a(group), b(group)
            if not divisor.all():
                who, (value,) = group.first(divisor == 0, dividend)
                group.machine.run.report(
                    "division-by-zero", expr.loc, f"{who} divides {value} by zero"
                )
            return function(dividend, divisor)

        return divide

    def element(
        self, access: ir.TensorLoad | ir.AddressOf | ir.TensorStore, verb: str | None
    ) -> Callable[[Group], tuple[Values, Values]]:
        """The addresses, and a mask of those in bounds or None for all. No `verb`, no check."""
        self.cost += _ACCESS_COST
        tensor, size = access.tensor, access.tensor.dtype.bytes
        base, indices = self.value(tensor), [self.value(index) for index in access.indices]
        extents = [self.register((tensor, axis)) for axis in range(len(indices))]
        layout = tensor.ty.layout
        laid_out = (
            self.layout(layout, keeps_axes(tensor.ty))
            if isinstance(layout, ir.StridedLayout)
            else None
        )

        def locate(group: Group) -> tuple[Values, Values]:
            at = [index(group).astype(np.int64) for index in indices]
            shape = [group.read(extent) for extent in extents]
            offset, outside = np.int64(0), np.False_
            for index, extent in zip(at, shape, strict=True):
                offset = offset * extent + index
                outside = outside | (index < 0) | (index >= extent)
            addresses = base(group) + (laid_out(group, at, offset) if laid_out else offset) * size
            if verb is None or not outside.any():
                return addresses, None
            who, values = group.first(outside, *at, *shape)
            _report_outside(group, access, f"{who} {verb}", values[: len(at)], values[len(at) :])
            return addresses, ~outside

        return locate

    def layout(self, layout: ir.StridedLayout, same_axes: bool) -> Callable[..., Values]:
        origin = self.value(layout.offset)
        axes = [
            (self.value(n), self.value(step))
            for n, step in zip(layout.extents, layout.strides, strict=True)
        ]

        def offset(group: Group, indices: list[Values], flat: Values) -> Values:
            total = origin(group).astype(np.int64)
            for axis, (extent, stride) in reversed(list(enumerate(axes))):
                flat, index = (flat, indices[axis]) if same_axes else np.divmod(flat, extent(group))
                total = total + index * stride(group)
            return total

        return offset

    def load(self, load: ir.TensorLoad) -> Value:
        if load.tensor in self.in_registers:
            return self.value(load.tensor)
        element, access = (
            self.element(load, "reads"),
            Access("reads", numpy_type(load.ty), load.loc),
        )

        def read(group: Group) -> Values:
            addresses, active = element(group)
            return group.machine.run.memory.load(group, addresses, access, active)

        return read

    def store(self, place: ir.TensorStore | ir.AddressOf) -> Store:
        if place.tensor in self.in_registers:
            register = self.register(place.tensor)
            return lambda group, values: group.write(register, values)
        element = self.element(place, "writes")
        access = Access("writes", numpy_type(place.tensor.dtype), place.loc)

        def write(group: Group, values: Values) -> None:
            addresses, active = element(group)
            group.machine.run.memory.store(group, addresses, values, access, active)

        return write


def _report_outside(
    group: Group,
    access: ir.TensorLoad | ir.AddressOf | ir.TensorStore,
    action: str,
    at: list[int],
    shape: list[int],
) -> None:
    name = access.tensor.name or "the tensor"
    size = (
        f"{prod(shape)} element{'s' * (shape[0] != 1)}"
        if len(shape) == 1
        else f"shape {tuple(shape)}"
    )
    message = f"{action} `{name}{at}`, and `{name}` has {size}"
    group.machine.run.report("out-of-bounds", access.loc, message)


@semantics(ops.CHECKED_INDEX)
def _checked_index(loader: ExprLoader, call: ir.Call) -> Value:
    return loader.value(call.args[0])  # the access that it indexes is checked anyway
