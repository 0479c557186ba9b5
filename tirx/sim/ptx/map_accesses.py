"""Tensor maps in a kernel: how TMA reads them, and how threads edit them.

TMA reads a map through a cache of its own. An edit reaches it only after a releasing fence in the
block that made the edit, and then an acquiring one in each block that uses the map.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from tirx.backend.cuda.tiling import Tiling
from tirx.diagnostics import Location
from tirx.sim.core import memory
from tirx.sim.core.access import ACCESS_COST, WRITE, Access
from tirx.sim.core.machine import Component, Group, Machine
from tirx.sim.core.program import Program, constant
from tirx.sim.core.values import Values
from tirx.sim.ptx.site import Site, instruction
from tirx.sim.ptx.tensor_maps import (
    FIELDS,
    MAP_BYTES,
    USED_BYTES,
    BadMap,
    decode,
    with_field,
)
from tirx.sim.sync.collectives import by_warps

_FENCE = "fence.proxy.tensormap::generic"
_SWIZZLE_96 = 4


@dataclass
class _Edit:
    loc: Location | None
    block: int
    is_released: bool
    acquired_by: set[int] = field(default_factory=set)


class _Edits(Component):
    """The latest edit of each map, by its address."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.latest: dict[int, _Edit] = {}

    def add(self, group: Group, addresses: Values, loc: Location | None, released: bool) -> None:
        for address, block in _pairs(group, addresses):
            self.latest[address] = _Edit(loc, block, released)

    def release_all(self, group: Group) -> None:
        blocks = set(np.unique(group.blocks).tolist())
        for edit in self.latest.values():
            edit.is_released |= edit.block in blocks

    def acquire(self, group: Group, addresses: Values) -> None:
        for address, block in _pairs(group, addresses):
            if (edit := self.latest.get(address)) and edit.is_released:
                edit.acquired_by.add(block)

    def check_use(self, group: Group, addresses: Values, loc: Location | None) -> None:
        for address, block in _pairs(group, addresses) if self.latest else ():
            if (edit := self.latest.get(address)) and block not in edit.acquired_by:
                who, _ = group.first((addresses == address) & (group.blocks == block))
                message = f"{who} uses the tensor map {name_of(group, address)}, "
                message += "and TMA may still see it as it was before an edit"
                hint = f"its block needs `{_FENCE}.acquire` on the map"
                if not edit.is_released:
                    hint = f"the edit needs `{_FENCE}.release` after it, and then {hint}"
                group.run.report("data-race", loc, message, hint, [(edit.loc, "edited here")])


def _pairs(group: Group, addresses: Values) -> set[tuple[int, int]]:
    return set(zip(group.spread(addresses).tolist(), group.blocks.tolist(), strict=True))


def name_of(group: Group, address: int) -> str:
    allocation, offset = group.run.memory.split(address)
    if allocation.size == MAP_BYTES and not offset:
        return f"`{allocation.name}`"
    return f"`{allocation.describe(offset)}`" if allocation.name else f"{address:#x}"


def _reading(loc: Location | None, size: int = USED_BYTES) -> Access:
    dtype = np.dtype(f"V{size}")
    verb = "reads a tensor map's"
    return Access(verb, dtype, loc, may_be_unwritten=True, is_bulk=True, moves_data=False)


def read_maps(
    group: Group, addresses: Values, loc: Location | None
) -> tuple[list[tuple[int, Tiling]], Values]:
    """The different maps at `addresses`, decoded, and which of them each thread has."""
    data = memory.load(group, addresses, _reading(loc))
    if group.run.sanitizer:
        _Edits.of(group).check_use(group, addresses, loc)
    _, firsts, numbers = np.unique(data, return_index=True, return_inverse=True)
    maps = []
    for at in firsts:
        address = int(addresses[at])
        try:
            if group.run.memory.split(address)[0].owner:
                raise BadMap("it is not a parameter, nor in constant or global memory")
            maps.append(decode(data[at].tobytes()))
        except BadMap as problem:
            who = group.machine.describe(int(group.ids[at]))
            message = f"{who} gives {name_of(group, address)} as a tensor map, but {problem}"
            group.run.halt("ptx-operand", loc, message)
    return maps, numbers


@instruction("tensormap_replace", "tensormap_replace_axis", "tensormap_replace_mode")
def _replace(program: Program, site: Site) -> None:
    address, value, name = site.source("addr"), site.source("value"), site.modifiers["field"]
    axis, layout = site.optional("axis") or constant(np.int32(0)), FIELDS[name]
    reads = _reading(site.loc)
    writes = replace(reads, verb="writes a tensor map's", kind=WRITE)

    def run(group: Group) -> None:
        addresses = group.spread(address(group))
        values, index = group.spread(value(group)).astype(np.int64), int(axis(group).max())
        if index >= layout.count:  # the last axis has no stride after it
            return
        if name == "swizzle_mode" and values[0] == _SWIZZLE_96:
            raise site.unsupported()
        most = layout.least + 2**layout.bits - 1
        if layout.bits < 32 and (bad := (values < layout.least) | (values > most)).any():
            who, (given,) = group.first(bad, values)
            message = f"{who} sets a tensor map's `{name}` to {given}, which does not fit it"
            group.run.halt("ptx-operand", site.loc, message)
        old = memory.load(group, addresses, reads)[:, None].view(np.uint8)
        new = with_field(old, name, index, values).view(writes.dtype)[:, 0]
        memory.store(group, addresses, new, writes)
        if site.operands["addr"].space != "shared":
            _Edits.of(group).add(group, addresses, site.loc, released=False)

    program.emit(run, site.loc, 2 * ACCESS_COST)


@instruction("tensormap_cp_fenceproxy")
def _publish(program: Program, site: Site) -> None:
    target, source = site.source("dst"), site.source("src")
    reads = _reading(site.loc, MAP_BYTES)
    writes = replace(reads, verb="writes a tensor map's", kind=WRITE)

    def copy(warps: Group) -> None:
        group = warps.where(warps.lanes == 0)
        addresses = group.spread(target(group))
        memory.store(group, addresses, memory.load(group, source(group), reads), writes)
        _Edits.of(group).add(group, addresses, site.loc, released=True)

    by_warps(program, site.loc, copy, orders=True)


@instruction("fence_tensormap")
def _fence(program: Program, site: Site) -> None:
    address = site.optional("addr")

    def run(group: Group) -> None:
        if address:
            _Edits.of(group).acquire(group, address(group))
        else:
            _Edits.of(group).release_all(group)

    program.emit(run, site.loc, ACCESS_COST)
