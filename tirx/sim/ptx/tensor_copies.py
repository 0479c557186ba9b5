"""TMA's copies of a box in tile mode."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tirx.arith.arrays import Values
from tirx.sim.core.machine import Group
from tirx.sim.core.memory import ACCESS_COST
from tirx.sim.core.program import Program
from tirx.sim.ptx.accesses import start_copy
from tirx.sim.ptx.site import Site, instruction
from tirx.sim.ptx.tensor_maps import ELEMENTS, FORMAT, MAGIC, MAP_BYTES
from tirx.sim.sync.asynchronous import Copy
from tirx.sim.sync.mbarriers import MBarrier

_BOX_ALIGNMENT = 128


@dataclass(frozen=True)
class _Map:
    address: int
    itemsize: int
    swizzle: int
    dims: Values
    strides: Values
    box: Values

    def elements(self, corner: Values, shared: int) -> tuple[Values, Values, Values]:
        """For each element of a box: its global and shared address, and whether it is inside."""
        at = np.indices(self.box[::-1]).reshape(len(self.box), -1)[::-1] + corner[:, None]
        inside = ((at >= 0) & (at < self.dims[:, None])).all(axis=0)
        near = shared + np.arange(len(inside)) * self.itemsize
        if self.swizzle:  # which piece of 16 bytes, by which row of 128
            near ^= (near >> 7 & self.swizzle // 16 - 1) << 4
        return self.address + self.strides @ at, near, inside


def _decoded(group: Group, address: int, site: Site) -> _Map:
    allocation, offset = group.machine.run.memory.split(address)
    data = allocation.data[max(offset, 0) : offset + MAP_BYTES]
    if len(data) != MAP_BYTES or (record := data.view(FORMAT)[0])["magic"] != MAGIC:
        raise site.unsupported()  # one that a driver has encoded
    rank, itemsize = record["rank"] + 1, list(ELEMENTS.values())[record["elemtype"]].bits // 8
    swizzle = (0, 32, 64, 128)[record["swizzle_mode"]]
    dims, box = record["global_dim"][:rank] + 1, record["box_dim"][:rank]
    strides, address = record["global_stride"][: rank - 1], int(record["global_address"])
    if rank != site.operands["coordinates"].lanes or swizzle not in (0, box[0] * itemsize):
        raise site.unsupported()
    return _Map(address, itemsize, swizzle, dims, np.append(itemsize, strides), box)


@instruction("cp_async_bulk_tensor_load", "cp_async_bulk_tensor_store")
def _copy_box(program: Program, site: Site) -> None:
    modifiers = site.modifiers
    if modifiers["mode"] not in ("", "tile") or modifiers.get("cta_group") == "cta_group::2":
        raise site.unsupported()
    mbarrier, maps, corners = (
        site.optional("mbarrier"),
        site.source("map"),
        site.source("coordinates"),
    )
    shared = site.source("dst" if mbarrier else "src")

    def start(one: Group) -> tuple[list[Copy], int]:
        place = int(one.spread(shared(one))[0])
        if place % _BOX_ALIGNMENT:
            who, element = one.first(np.True_)[0], one.machine.run.memory.describe(place)
            message = f"{who} copies a box at `{element}`, not at a multiple of 128 bytes"
            one.machine.run.halt("misaligned", site.loc, message)
        tensor = _decoded(one, int(one.spread(maps(one))[0]), site)
        far, near, inside = tensor.elements(corners(one)[:, 0].astype(np.int64), place)
        size, copies = tensor.itemsize, []
        # What lies outside the tensor is read as zeros, and is not written.
        for chosen, kept in [(inside, size), (~inside, 0)] if mbarrier else [(inside, size)]:
            if chosen.any():
                ends = (near[chosen], far[chosen]) if mbarrier else (far[chosen], near[chosen])
                each, kind = one.repeated(chosen.sum()), "counted" if mbarrier else "bulk"
                copies.append(start_copy(site, kind, each, ends, size, kept, np.dtype(f"u{size}")))
        one.machine.run.steps += len(inside) // 16
        return copies, len(inside) * size

    def complete(one: Group, copies: list[Copy], barrier: MBarrier, total: int) -> None:
        for copy in copies:
            one.machine.copies.land(copy, copy.flying)
        barrier.transfer(total, one.machine.ordering.clock(one.ids))

    def run(group: Group) -> None:
        for at in range(len(group.ids)):
            one = group.where(np.array([at]))
            copies, total = start(one)
            for barrier, _ in (
                one.machine.mbarriers.at(one, mbarrier(one), site.loc) if mbarrier else ()
            ):
                barrier.on_demand.append(partial(complete, one, copies, barrier, total))

    program.emit(run, site.loc, 4 * ACCESS_COST)
