"""The driver's `cuTensorMapEncodeTiled`, as an operator of host code."""

import numpy as np

from tirx import ir
from tirx.backend.cuda.tensor_maps import EncodeTiled
from tirx.backend.cuda.tiling import tiling_from_driver
from tirx.sim.core import memory
from tirx.sim.core.access import WRITE, Access
from tirx.sim.core.machine import Group
from tirx.sim.core.program import NOTHING, Value
from tirx.sim.core.values import Values
from tirx.sim.ir.expressions import ExprLoader, semantics
from tirx.sim.ptx.tensor_maps import MAP_BYTES, encode


@semantics(EncodeTiled)
def _encode(loader: ExprLoader, call: ir.Call) -> Value:
    assert isinstance(call.op, EncodeTiled)
    modes, (place, *args) = call.op.modes, map(loader.value, call.args)
    access = Access("writes", np.dtype(np.int64), call.loc, kind=WRITE)

    def fill(group: Group) -> Values:
        run = group.machine.run
        address, *sizes = (int(arg(group).item()) for arg in args)
        try:
            tiling = tiling_from_driver(modes, tuple(sizes), address)
        except ValueError as problem:
            run.halt("bad-call", call.loc, f"illegal tensor map: {problem}")
        words = encode(tiling, address).view(np.int64)
        for offset, word in zip(range(0, MAP_BYTES, 8), words, strict=True):
            memory.store(group, place(group) + offset, word, access)
        return NOTHING(group)

    return fill
