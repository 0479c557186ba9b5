"""Loads IR expressions as functions from a group of threads to their values."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from math import prod

import numpy as np

from tirx import ir
from tirx.arith.arrays import OPERATORS, cast, function_for, numpy_type
from tirx.arith.constants import INTEGER_OPERATORS
from tirx.diagnostics import error
from tirx.diagnostics.facts import OutOfBounds
from tirx.ir import Effect, Expr, ops
from tirx.ir.layout import keeps_axes
from tirx.ir.templates import filled
from tirx.sim.core import memory
from tirx.sim.core.access import ACCESS_COST, WRITE, Access
from tirx.sim.core.machine import Group
from tirx.sim.core.program import (
    Label,
    Program,
    Store,
    Value,
    check_divisor,
    comparing,
    constant,
    for_effect,
    reading,
)
from tirx.sim.core.values import Values, all_of, any_of, row_major, uniform
from tirx.sim.ir import nibbles, overflow
from tirx.sim.ir.sweeps import Sweeps

Semantics = Callable[["ExprLoader", ir.Call], Value]
Element = ir.TensorLoad | ir.AddressOf | ir.TensorStore
Subscript = tuple[Values, list[Values], list[Values]]  # the base, the indices and the shape

_semantics: dict[ir.Op | type, Semantics] = {}


def semantics(*operators: ir.Op | type) -> Callable[[Semantics], Semantics]:
    """Register how to load calls of some operators, or of a class of operators."""

    def register(load: Semantics) -> Semantics:
        _semantics.update(dict.fromkeys(operators, load))
        return load

    return register


@dataclass(frozen=True)
class Variables:
    """What loading needs to know of a whole module's variables."""

    in_registers: set[ir.Var]  # mutable scalars whose address nobody takes
    start_unwritten: set[ir.Var]  # those of them to watch for a read that comes too soon
    carriers: set[ir.Var]  # those whose values reach an index
    checks_overflow: bool


class ExprLoader(Program):
    """An expression is evaluated in one go. Only where threads meet does it need instructions."""

    def __init__(self, registers: dict[Hashable, int], variables: Variables) -> None:
        super().__init__(registers)
        self.variables = variables
        self.pointers: dict[ir.Node, ir.AddressOf] = {}  # the element that each name points at

    def value(self, expr: Expr) -> Value:
        self.cost += 1
        self.operations += _operations(expr)
        match expr:
            case ir.IntImm() | ir.FloatImm():
                return constant(numpy_type(expr.ty).type(expr.value))
            case ir.Var() | ir.TensorData():  # a tensor's register holds its address
                return reading(self.register(expr if isinstance(expr, ir.Var) else expr.tensor))
            case ir.And() if expr.ty.lanes == 1:
                return self.choice(expr, expr.a, expr.b, ir.const(False, ir.BOOL))
            case ir.Or() if expr.ty.lanes == 1:
                return self.choice(expr, expr.a, ir.const(True, ir.BOOL), expr.b)
            case ir.Select() if expr.condition.dtype.lanes == 1:
                return self.choice(expr, expr.condition, expr.true_value, expr.false_value)
            case ir.Select():
                return self.apply(np.where, expr)
            case ir.Binary() | ir.Unary() | ir.Cast() | ir.Ramp():
                return self.operator(expr, [self.value(part) for part in ir.children(expr)])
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
        return _applied(function, [self.value(part) for part in ir.children(expr)])

    def operator(self, expr: Expr, parts: list[Value]) -> Value:
        if isinstance(expr, ir.Binary) and expr.may_trap:
            return _division(expr, *parts)
        if isinstance(expr, ir.Compare):
            return comparing(_function(expr), *parts)
        return _applied(_function(expr), parts)

    def index(self, expr: Expr) -> Value:
        """`value`, for an expression on its way into an index: an overflow in it is noted."""
        variable = expr.tensor if isinstance(expr, ir.TensorLoad) else expr
        if variable in self.variables.carriers:
            return overflow.recalled(self.register(variable), self.value(expr))
        if not (self.variables.checks_overflow and overflow.passes_on(expr)):
            return self.value(expr)
        self.cost += 2
        parts = [self.index(part) for part in ir.children(expr)]
        return overflow.watched(expr, _function(expr), parts) or self.operator(expr, parts)

    def given_to(self, var: ir.Var, expr: Expr) -> Value:
        if var not in self.variables.carriers:
            return self.value(expr)
        return overflow.remembered(self.register(var), self.index(expr))

    def passed(self, expr: Expr) -> Value:
        """`value`, for what a lane offers to a shuffle: if none reads it, it need not be set."""
        if isinstance(expr, ir.TensorLoad) and expr.tensor.scope == "local":
            return self.load(expr, may_be_unwritten=True)
        return self.value(expr)

    def is_watched(self, place: Element) -> bool:
        """Whether a use of it takes more than an access to memory."""
        return place.tensor in self.variables.in_registers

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
            if group.machine.tracker:
                group.machine.tracker.tested(group)
            if all_of(holds):
                return first(group)
            if not any_of(holds):
                return second(group)
            if not (effects & Effect.PINNED or group.machine.tracker):
                return np.where(holds, first(group), second(group))
            result = np.empty((*lanes, len(holds)), dtype)
            result[..., holds] = first(group.where(holds))
            result[..., ~holds] = second(group.where(~holds))
            return result

        return choose

    def element(
        self, access: Element, verb: str | None
    ) -> Callable[[Group], tuple[Values, Values | None]]:
        """The addresses, and a mask of those in bounds or None for all. No `verb`, no check."""
        if access.tensor.dtype.is_packed:
            nibble = self._nibble(access, verb)
            return lambda group: ((found := nibble(group))[0] >> 1, found[1])
        subscript, locate = self.subscript(access), self._locator(access, verb)
        return lambda group: locate(group, *subscript(group))

    def _nibble(
        self, access: Element, verb: str | None
    ) -> Callable[[Group], tuple[Values, Values | None]]:
        """`element`, for a packed tensor, with addresses that count half bytes."""
        subscript, locate = self.subscript(access), self._locator(access, verb)

        def find(group: Group) -> tuple[Values, Values | None]:
            base, indices, shape = subscript(group)
            return locate(group, 2 * base, indices, shape)

        return find

    def subscript(self, access: Element) -> Callable[[Group], Subscript]:
        self.cost += ACCESS_COST
        base = self.value(access.tensor)
        indices = [overflow.reported(self.index(index), access.loc) for index in access.indices]
        extents = [self.register((access.tensor, axis)) for axis in range(len(indices))]

        def evaluate(group: Group) -> Subscript:
            at = [index(group) for index in indices]
            return base(group), at, [group.read(extent) for extent in extents]

        return evaluate

    def _locator(
        self, access: Element, verb: str | None
    ) -> Callable[[Group, *Subscript], tuple[Values, Values | None]]:
        tensor, size, layout = access.tensor, access.tensor.dtype.bytes, access.tensor.ty.layout
        laid_out = (
            self.layout(layout, keeps_axes(tensor.ty))
            if isinstance(layout, ir.StridedLayout)
            else None
        )

        def locate(
            group: Group, base: Values, at: list[Values], shape: list[Values]
        ) -> tuple[Values, Values | None]:
            if not laid_out and (inside := row_major(base, at, shape, size)) is not None:
                return inside, None
            at = [index.astype(np.int64) for index in at]
            offset, outside = uniform(np.int64(0)), uniform(np.False_)
            for index, extent in zip(at, shape, strict=True):
                offset = offset * extent + index
                outside = outside | (index.view(np.uint64) >= extent.view(np.uint64))
            addresses = base + (laid_out(group, at, offset) if laid_out else offset) * size
            if verb is None or not any_of(outside):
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
            return layout.swizzle.apply(total) if layout.swizzle else total

        return offset

    def load(self, load: ir.TensorLoad, may_be_unwritten: bool = False) -> Value:
        if load.tensor in self.variables.start_unwritten and not may_be_unwritten:
            return _if_written(
                load, self.register((load.tensor, "written")), self.value(load.tensor)
            )
        if load.tensor in self.variables.in_registers:
            return self.value(load.tensor)
        access = Access(
            "reads",
            numpy_type(load.ty),
            load.loc,
            goes_to_registers=True,
            may_be_unwritten=may_be_unwritten,
            subject=load,
        )
        if load.tensor.dtype.is_packed:
            nibble = self._nibble(load, "reads")
            return lambda group: nibbles.load(group, *nibble(group), access)
        subscript, locate = self.subscript(load), self._locator(load, "reads")
        may_sweep = load.tensor.scope.startswith("shared") and not isinstance(
            load.tensor.ty.layout, ir.StridedLayout
        )

        def read(group: Group) -> Values:
            place = subscript(group)
            if may_sweep and (touch := Sweeps.of(group).touch(group, *place, access)):
                return memory.read(touch)
            addresses, active = locate(group, *place)
            return memory.load(group, addresses, access, active)

        return read

    def store(self, place: ir.TensorStore | ir.AddressOf) -> Store:
        if place.tensor in self.variables.in_registers:
            register = self.register(place.tensor)
            if place.tensor not in self.variables.start_unwritten:
                return lambda group, values: group.write(register, values)
            written = self.register((place.tensor, "written"))

            def assign(group: Group, values: Values) -> None:
                group.write(register, values)
                group.write(written, uniform(np.True_))

            return assign
        dtype = numpy_type(place.tensor.dtype)
        access = Access("writes", dtype, place.loc, kind=WRITE, subject=place)
        if place.tensor.dtype.is_packed:
            nibble = self._nibble(place, "writes")
            return lambda group, values: nibbles.store(group, *nibble(group), values, access)
        element = self.element(place, "writes")

        def write(group: Group, values: Values) -> None:
            addresses, active = element(group)
            memory.store(group, addresses, values, access, active)

        return write


def _operations(expr: Expr) -> int:
    """On floats, in the node itself."""
    if isinstance(expr, ir.Call) and expr.op is ops.FMA:
        return 2 * expr.dtype.lanes
    computes = expr.op in ops.FLOAT_FUNCTIONS if isinstance(expr, ir.Call) else False
    if (computes or isinstance(expr, ir.Binary)) and expr.dtype.is_float:
        return expr.dtype.lanes
    return 0


def _function(expr: Expr) -> Callable[..., Values]:
    match expr:
        case ir.Cast(ty=ty):
            return lambda values: cast(values, ty)
        case ir.Ramp(lanes=lanes):
            steps = np.arange(lanes, dtype=numpy_type(expr.ty))[:, None]
            return lambda base, stride: base + steps * stride
        case ir.Binary() if expr.a.dtype.is_int and type(expr) in INTEGER_OPERATORS:
            return INTEGER_OPERATORS[type(expr)]
    return OPERATORS[type(expr)]


def _applied(function: Callable[..., Values], parts: list[Value]) -> Value:
    match parts:
        case [a]:
            return lambda group: function(a(group))
        case [a, b]:
            return lambda group: function(a(group), b(group))
    return lambda group: function(*[part(group) for part in parts])


def _division(expr: ir.Binary, a: Value, b: Value) -> Value:
    function = _function(expr)

    def divide(group: Group) -> Values:
        dividend, divisor = a(group), b(group)
        check_divisor(group, dividend, divisor, expr.loc)
        return function(dividend, divisor)

    return divide


def _if_written(load: ir.TensorLoad, flag: int, value: Value) -> Value:
    def read(group: Group) -> Values:
        if not all_of(written := group.read(flag)):
            name, (who, _) = load.tensor.name or "a scalar", group.first(~written)
            message = f"{who} reads `{name}` before anything has been written to it"
            related = [(load.tensor.loc, "declared here, with no value")]
            group.machine.run.report("uninitialized-read", load.loc, message, related=related)
        return value(group)

    return read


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
    facts = OutOfBounds(tuple(at), tuple(shape))
    group.machine.run.report("out-of-bounds", access.loc, message, facts=facts)


@semantics(ops.CHECKED_INDEX)
def _checked_index(loader: ExprLoader, call: ir.Call) -> Value:
    return loader.value(call.args[0])  # the access that it indexes is checked anyway


@semantics(ops.PRINT)
def _print(loader: ExprLoader, call: ir.Call) -> Value:
    template, args = str(getattr(call.args[0], "value", "")), call.args[1:]
    values, types = [loader.value(arg) for arg in args], [arg.dtype for arg in args]

    def run(group: Group) -> None:
        columns = [group.spread(value(group)) for value in values]
        for thread in range(len(group.ids)):
            print(filled(template, [column[thread] for column in columns], types), end="")

    return for_effect(run)


@semantics(ops.PTR_BYTE_OFFSET)
def _byte_offset(loader: ExprLoader, call: ir.Call) -> Value:
    return loader.apply(lambda pointer, offset: pointer + offset.astype(np.int64), call)


@semantics(ops.IS_NULL)
def _is_null(loader: ExprLoader, call: ir.Call) -> Value:
    return loader.apply(lambda pointer: pointer == 0, call)


@semantics(ops.POINTER_CAST)
def _pointer_cast(loader: ExprLoader, call: ir.Call) -> Value:
    held_as = np.uint64 if call.ty is ir.UINT64 else np.int64
    return loader.apply(lambda bits: bits.astype(held_as), call)
