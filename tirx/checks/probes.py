"""The operators that only a skeleton has, and what the simulator does for them."""

from functools import cached_property

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values, numpy_type
from tirx.backend.cuda.ops import CTA_SYNC
from tirx.diagnostics import Location
from tirx.ir import Effect, Op
from tirx.ir.ops import UNKNOWN
from tirx.sim.core import memory
from tirx.sim.core.access import Access
from tirx.sim.core.machine import Group, Run
from tirx.sim.core.program import NOTHING, Value, constant, for_effect
from tirx.sim.ir.expressions import ExprLoader, semantics
from tirx.sim.sync import collectives

INDEX = Op("check.index", Effect.WRITE)  # (element, verb): each index is inside its axis
ELEMENT = Op("check.element", Effect.WRITE)  # the same, and it is inside its storage
BYTES = Op("check.bytes", Effect.WRITE)  # (pointer, size, alignment, verb): they are all there
DIVISOR = Op("check.divisor", Effect.WRITE)
STEP = Op("check.step", Effect.WRITE)
WHOLE_WARP = Op("check.whole_warp", Effect.SYNC)  # what a matrix instruction needs
SIGNATURE = Op("check.signature", Effect.READ)  # a number that differs from thread to thread
SKIPPED = Op("check.skipped", Effect.WRITE)  # (a loop's number, its iterations, those left out)

_BYTE = np.dtype(np.uint8)


class ProbedRun(Run):
    @cached_property
    def skipped(self) -> dict[int, float]:
        """How many times longer each loop is."""
        return {}

    @cached_property
    def early(self) -> set[tuple[str, Location | None]]:
        """The codes and places of what was found before any loop was shortened."""
        return set()


def call(op: Op, *args: ir.Expr | str, loc: Location | None) -> ir.Stmt:
    given = tuple(ir.StringImm(arg) if isinstance(arg, str) else arg for arg in args)
    return ir.Evaluate(ir.Call(op, given, ir.VOID, loc=loc), loc=loc)


def barrier() -> ir.Stmt:
    return ir.Evaluate(ir.Call(CTA_SYNC, (), ir.VOID))


def signature(dtype: ir.DType) -> ir.Expr:
    """Stands for data. Stores of one value do not race, so each thread's has to differ."""
    value = ir.Call(SIGNATURE, (), dtype.element)
    return ir.Broadcast(value, dtype.lanes) if dtype.lanes > 1 else value


@semantics(INDEX, ELEMENT)
def _element(loader: ExprLoader, call: ir.Call) -> Value:
    place, verb = call.args
    assert isinstance(place, ir.TensorLoad) and isinstance(verb, ir.StringImm)
    element = loader.element(place, verb.value)
    access = Access(verb.value, numpy_type(place.dtype), call.loc)

    def run(group: Group) -> None:
        addresses, active = element(group)
        if call.op is ELEMENT:
            memory.check(group, addresses, access, active)

    return for_effect(run)


@semantics(BYTES)
def _bytes(loader: ExprLoader, call: ir.Call) -> Value:
    pointer, size = loader.value(call.args[0]), loader.value(call.args[1])
    align, verb = int(call.args[2]), call.args[3]
    assert isinstance(verb, ir.StringImm)

    def run(group: Group) -> None:
        addresses = group.spread(pointer(group))
        for count, part in group.split(size(group)):
            access = Access(verb.value, _BYTE, call.loc, count, align)
            memory.check(group.where(part), addresses[part], access)

    return for_effect(run)


@semantics(DIVISOR, STEP)
def _not_zero(loader: ExprLoader, call: ir.Call) -> Value:
    number = loader.value(call.args[0])
    code, does = ("division-by-zero", "divides by zero")
    if call.op is STEP:
        code, does = "zero-step", "gives this loop a step of 0"

    def run(group: Group) -> None:
        if not (values := number(group)).all():
            group.machine.run.report(code, call.loc, f"{group.first(values == 0)[0]} {does}")

    return for_effect(run)


@semantics(WHOLE_WARP)
def _whole_warp(loader: ExprLoader, call: ir.Call) -> Value:
    collectives.by_warps(loader, call.loc, lambda group: None, orders=True)
    return NOTHING


@semantics(SIGNATURE)
def _signature(loader: ExprLoader, call: ir.Call) -> Value:
    dtype = numpy_type(call.dtype)

    def read(group: Group) -> Values:
        if call.dtype.is_bool:
            return group.ids % 2 == 1
        words = np.repeat((group.ids % 61 + 1).astype(np.uint8), dtype.itemsize)
        return words.view(dtype)

    return read


@semantics(SKIPPED)
def _skipped(loader: ExprLoader, call: ir.Call) -> Value:
    number, count, left_out = int(call.args[0]), *map(loader.value, call.args[1:])

    def note(group: Group) -> None:
        run = group.machine.run
        assert isinstance(run, ProbedRun)
        if not run.skipped:
            run.early.update(run.findings)
        ratio = float((count(group) / (count(group) - left_out(group))).max())
        run.skipped[number] = max(ratio, run.skipped.get(number, 1))

    return for_effect(note)


@semantics(UNKNOWN)
def _unknown(loader: ExprLoader, call: ir.Call) -> Value:
    return NOTHING if call.ty is ir.VOID else constant(numpy_type(call.dtype).type(0))
