"""Bulk copies of plain runs of bytes, and the stores that an mbarrier counts."""

import numpy as np

from tirx.sim.core import memory
from tirx.sim.core.access import ACCESS_COST, READ, UPDATE, WRITE, Access
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Program
from tirx.sim.core.values import Values
from tirx.sim.ptx.site import Site, held_as, instruction
from tirx.sim.ptx.transfers import Bytes, Reduction, access_of, deliveries, widest_piece
from tirx.sim.sync.asynchronous import AsyncWork, Operation, Queue

_CHUNK = 16
_LONGEST = 1 << 20  # more than an mbarrier can count, and than any shared memory


def _sizes(group: Group, site: Site, unit: int) -> Values:
    sizes = group.spread(site.source("size")(group)).astype(np.int64)
    if (bad := (sizes % unit != 0) | (sizes < 0) | (sizes >= _LONGEST)).any():
        who, (size,) = group.first(bad, sizes)
        message = f"{who} gives a size of {size} bytes, not a multiple of {unit} under 1 MiB"
        group.run.halt("misaligned" if size % unit else "out-of-bounds", site.loc, message)
    return sizes


def _kept(group: Group, site: Site, sizes: Values, width: int) -> tuple[Values | None, ...]:
    """Masks of what each thread reads and of what it writes, or None for all of the longest."""
    longest, limits = int(sizes.max()), sizes[:, None]
    sized = None if (sizes == longest).all() else np.arange(0, longest, width) < limits
    if site.modifiers.get("cp_mask"):
        at, masks = np.arange(longest), group.spread(site.source("bytes")(group))[:, None]
        chosen = (at < limits) & (masks >> at % _CHUNK & 1 == 1)
        return chosen, chosen
    if site.modifiers.get("ignore_oob"):
        at = np.arange(longest)
        before, after = (group.spread(site.source(n)(group))[:, None] for n in ("before", "after"))
        return (before <= at) & (at < limits - after), sized
    return sized, sized


def _transfer(op: Operation, site: Site, targets: Values, sizes: Values) -> None:
    if not sizes.any():
        return
    group, reduction = op.group, _reduction(site)
    sources = group.spread(site.source("src")(group))
    width = widest_piece(targets, sources, sizes)
    offsets, (read, written) = np.arange(0, sizes.max(), width), _kept(group, site, sizes, width)
    source = Bytes(op, sources[:, None] + offsets, access_of(site, READ, width), read)
    access = access_of(site, UPDATE if reduction else WRITE, width)
    target = Bytes(op, targets[:, None] + offsets, access, written)
    op.land = lambda chosen: target.write(source.read(chosen), chosen, reduction)


def _reduction(site: Site) -> Reduction | None:
    modifiers = site.modifiers
    return Reduction(modifiers["op"], modifiers["type"]) if "op" in modifiers else None


@instruction("cp_async_bulk_load", "cp_async_bulk_across", "cp_reduce_async_bulk_across")
def _to_shared(program: Program, site: Site) -> None:
    if site.modifiers.get("report") or site.modifiers["sem"] == "relaxed":
        raise site.unsupported()
    deliver = deliveries(site, "dst")

    def run(group: Group) -> None:
        senders, targets, mbarriers = deliver(group)
        sizes = _sizes(senders, site, _CHUNK)
        op = AsyncWork.of(group).start_on(senders, mbarriers, sizes, site.loc)
        _transfer(op, site, targets, sizes)

    program.emit(run, site.loc, 4 * ACCESS_COST)


@instruction("cp_async_bulk_store", "cp_reduce_async_bulk_store")
def _to_global(program: Program, site: Site) -> None:
    target = site.source("dst")

    def run(group: Group) -> None:
        sizes = _sizes(group, site, _CHUNK)
        op = AsyncWork.of(group).start(group, Queue.BULK)
        _transfer(op, site, group.spread(target(group)), sizes)

    program.emit(run, site.loc, 4 * ACCESS_COST)


@instruction("st_async", "red_async")
def _counted_store(program: Program, site: Site) -> None:
    deliver, value, reduction = deliveries(site, "addr"), site.source("value"), _reduction(site)
    size = held_as(site.modifiers["type"]).itemsize * (site.operands["value"].lanes or 1)
    access = access_of(site, UPDATE if reduction else WRITE, size)

    def run(group: Group) -> None:
        _, targets, mbarriers = deliver(group)
        data = np.array(np.atleast_2d(group.spread(value(group))).T, order="C").view(np.uint8)
        op = AsyncWork.of(group).start_on(group, mbarriers, size, site.loc, generic=True)
        target = Bytes(op, targets[:, None], access)
        op.land = lambda chosen: target.write(data[chosen], chosen, reduction)

    program.emit(run, site.loc, 2 * ACCESS_COST)


@instruction("st_bulk")
def _clear(program: Program, site: Site) -> None:
    address, word = site.source("addr"), held_as("b64")
    access = Access("clears", word, site.loc, kind=WRITE, is_bulk=True)

    def run(group: Group) -> None:
        starts, sizes = group.spread(address(group)), _sizes(group, site, word.itemsize)
        offsets = np.arange(0, sizes.max(), word.itemsize)
        addresses, active = starts[:, None] + offsets, offsets < sizes[:, None]
        memory.footprint(group, addresses, access, active).write(np.zeros((1, 1), word))

    program.emit(run, site.loc, 2 * ACCESS_COST)
