"""What compiled PTX takes for granted: literals, special registers and the runtime's functions."""

from collections.abc import Callable

import numpy as np

from tirx.backend.cuda import ops
from tirx.diagnostics import Location
from tirx.sim.core import memory, printf
from tirx.sim.core.access import Access
from tirx.sim.core.allocation import Allocation
from tirx.sim.core.machine import Component, Group, Machine
from tirx.sim.core.program import Value, constant
from tirx.sim.core.space import AddressSpace
from tirx.sim.core.values import NumpyType, Values, uniform
from tirx.sim.ptx.clusters import POSITIONS
from tirx.sim.ptx.site import moved

_POINTER = np.dtype(np.int64)


def literal(value: float, dtype: NumpyType) -> Values:
    if isinstance(value, float):
        return moved(np.dtype(f"f{max(dtype.itemsize, 2)}").type(value), dtype)
    return moved(np.uint64(value % 2**64), dtype)


def _lanes_below(group: Group, more: int) -> Values:
    return np.asarray((1 << group.lanes + more) - 1)


def _clock(group: Group) -> Values:
    return uniform(np.int64(group.machine.run.steps))


class _GridWorkspace(Component):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        made = Allocation("the grid's barrier", np.zeros(8, np.uint8), 8, itemsize=4)
        self.address = machine.run.memory.place(_GridWorkspace, made)


_SPECIAL: dict[str, Value] = {
    "WARP_SZ": constant(np.int64(ops.WARP_SIZE)),
    "%laneid": lambda group: group.lanes,
    "%warpid": lambda group: group.ranks // ops.WARP_SIZE,
    "%nwarpid": constant(np.int64(64)),
    "%smid": constant(np.int64(0)),
    "%nsmid": constant(np.int64(1)),
    "%lanemask_eq": lambda group: 1 << group.lanes,
    "%lanemask_lt": lambda group: _lanes_below(group, 0),
    "%lanemask_le": lambda group: _lanes_below(group, 1),
    "%lanemask_ge": lambda group: ~_lanes_below(group, 0),
    "%lanemask_gt": lambda group: ~_lanes_below(group, 1),
    "%clock": _clock,
    "%clock64": _clock,
    "%globaltimer": _clock,
    "%globaltimer_lo": _clock,
    "%globaltimer_hi": lambda group: _clock(group) >> 32,
    "%clock_hi": lambda group: _clock(group) >> 32,
    "%gridid": constant(np.int64(1)),
    "%dynamic_smem_size": lambda group: uniform(np.int64(group.machine.geometry.dynamic_bytes)),
    **{f"%envreg{n}": constant(np.int64(0)) for n in range(32)},
    # The address that cooperative groups keep the grid's barrier at, as in a cooperative launch.
    "%envreg1": lambda group: _GridWorkspace.of(group).address >> 32,
    "%envreg2": lambda group: _GridWorkspace.of(group).address & 0xFFFFFFFF,
    # No counter is being kept.
    **{f"%pm{n}{width}": constant(np.int64(0)) for n in range(8) for width in ("", "_64")},
}


def special_register(name: str) -> Value | None:
    return POSITIONS.get(name) or _SPECIAL.get(name)


def _text_at(space: AddressSpace, address: int) -> str:
    allocation, offset = space.split(address)
    return bytes(allocation.data[offset:]).partition(b"\0")[0].decode(errors="replace")


def _pointer(group: Group, parameter: Values) -> int:
    """What a parameter holds in the group's first thread."""
    access = Access("reads", _POINTER, None)
    return int(group.spread(memory.load(group, parameter, access))[0])


def _vprintf(parameters: list[Values], loc: Location | None) -> Callable[[Group], None]:
    def run(group: Group) -> None:
        space = group.run.memory
        template = _text_at(space, _pointer(group, parameters[0]))
        address, columns = _pointer(group, parameters[-1]), []
        for dtype, is_text in printf.argument_types(template):
            address += -address % dtype.itemsize
            values = group.spread(
                memory.load(group, uniform(np.int64(address)), Access("prints", dtype, loc))
            )
            columns.append([_text_at(space, int(each)) for each in values] if is_text else values)
            address += dtype.itemsize
        printf.write(template, columns, len(group.ids))

    return run


def _assertfail(parameters: list[Values], loc: Location | None) -> Callable[[Group], None]:
    def run(group: Group) -> None:
        claim = _text_at(group.machine.run.memory, _pointer(group, parameters[0]))
        message = f"`{claim}` is false (in {group.first(uniform(np.True_))[0]})"
        group.machine.run.halt("assertion-failed", loc, message)

    return run


# Each takes the addresses of the call's parameters.
FUNCTIONS = {"vprintf": _vprintf, "__assertfail": _assertfail}
