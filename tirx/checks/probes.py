"""The operators that only a skeleton has, and what the simulator does for them."""

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values, numpy_type
from tirx.ir import Effect, Op
from tirx.ir.ops import UNKNOWN
from tirx.sim.expressions import ExprLoader, semantics
from tirx.sim.machine import Group
from tirx.sim.memory import Access
from tirx.sim.program import Value, constant

# (address, verb): an access with no memory under it; typed if it is exact.
INDEX = Op("check.index", Effect.WRITE)
DIVISOR = Op("check.divisor", Effect.WRITE)
SIGNATURE = Op("check.signature", Effect.READ)  # a number that differs from thread to thread
SKIPPED = Op("check.skipped", Effect.WRITE)  # some iterations of the loop here were left out


@semantics(INDEX)
def _index(loader: ExprLoader, call: ir.Call) -> Value:
    place, verb = call.args
    assert isinstance(place, ir.AddressOf) and isinstance(verb, ir.StringImm)
    element = loader.element(place, verb.value)
    access = Access(verb.value, numpy_type(place.dtype), call.loc)

    def run(group: Group) -> None:
        (addresses, active), state = element(group), group.machine.run
        if state.profiler and call.ty is not ir.VOID and place.tensor.scope == "global":
            state.profiler.accessed(
                group, state.memory.split(0)[0], addresses & 0xFFFFFFFFFF, active, access
            )

    return run


@semantics(DIVISOR)
def _divisor(loader: ExprLoader, call: ir.Call) -> Value:
    divisor = loader.value(call.args[0])

    def run(group: Group) -> None:
        if not (values := divisor(group)).all():
            who, _ = group.first(values == 0)
            group.machine.run.report("division-by-zero", call.loc, f"{who} divides by zero")

    return run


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
    return lambda group: group.machine.run.report("skipped", call.loc, "")


@semantics(UNKNOWN)
def _unknown(loader: ExprLoader, call: ir.Call) -> Value:
    return constant(None if call.ty is ir.VOID else numpy_type(call.dtype).type(0))
