"""Tensor maps, and TMA's copies of a box in tile mode, for compiled PTX.

A map's 128 bytes are opaque to a kernel, so the simulator has a format of its own for them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values
from tirx.sim.core.machine import Group
from tirx.sim.core.memory import ACCESS_COST
from tirx.sim.core.program import Program
from tirx.sim.ptx.accesses import start_copy
from tirx.sim.ptx.site import Site, instruction
from tirx.sim.sync.asynchronous import Copy
from tirx.sim.sync.mbarriers import MBarrier

WORDS = 16  # of 64 bits: the tensor's address, a header, then 5 sizes, 4 strides and 5 box sizes
_MAGIC, _MOST_AXES = 0x7E450A9, 5
_BOX_ALIGNMENT = 128


def encoded(
    address: ir.Expr,
    itemsize: int,
    swizzle: int,
    dims: Sequence[ir.Expr],
    strides: Sequence[ir.Expr],
    box: Sequence[ir.Expr],
) -> list[ir.Expr]:
    """A map's words. The fastest axis is first, and `swizzle` and `strides` are in bytes."""

    def padded(values: Sequence[ir.Expr], count: int) -> list[object]:
        return [*values, *[0] * (count - len(values))]

    header = _MAGIC << 32 | swizzle << 16 | itemsize << 8 | len(dims)
    sizes = (*padded(dims, _MOST_AXES), *padded(strides, _MOST_AXES - 1), *padded(box, _MOST_AXES))
    return [ir.convert(word, ir.INT64) for word in (address, header, *sizes)]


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
    data = allocation.data[max(offset, 0) : offset + 8 * WORDS]
    if len(data) != 8 * WORDS or (words := data.view(np.int64))[1] >> 32 != _MAGIC:
        raise site.unsupported()  # one that a driver has encoded
    rank, itemsize, swizzle = (int(words[1]) >> shift & 0xFF for shift in (0, 8, 16))
    dims, strides, box = words[2 : 2 + rank], words[7 : 6 + rank], words[11 : 11 + rank]
    if rank != site.operands["coordinates"].lanes or swizzle not in (0, box[0] * itemsize):
        raise site.unsupported()
    return _Map(int(words[0]), itemsize, swizzle, dims, np.append(itemsize, strides), box)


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
