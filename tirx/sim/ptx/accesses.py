"""Loads, stores, atomics and asynchronous copies."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tirx.arith import arrays
from tirx.arith.arrays import Values
from tirx.sim.core.machine import Group
from tirx.sim.core.memory import ACCESS_COST, Access
from tirx.sim.core.program import Program, constant
from tirx.sim.ir.cuda import compare_and_swap
from tirx.sim.ptx.floating import flushed
from tirx.sim.ptx.site import NumpyType, Site, held_as, instruction, packed, unpacked
from tirx.sim.sync.asynchronous import Copy
from tirx.sim.sync.mbarriers import MBarrier

_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.uint32)
_CHUNK = 16  # bytes in each piece of a bulk copy


def _access(site: Site, verb: str, operand: str) -> Access:
    is_atomic = verb == "updates" or site.modifiers.get("sem", "") not in ("", "weak")
    dtype, lanes = held_as(site.modifiers["type"]), site.operands[operand].lanes or 0
    return Access(verb, dtype, site.loc, lanes, is_atomic=is_atomic)


@instruction("ld", "ldu")
def _load(program: Program, site: Site) -> None:
    address, access = site.source("addr"), _access(site, "reads", "d")

    def run(group: Group) -> None:
        site.write(group, "d", group.machine.run.memory.load(group, address(group), access))
        if access.is_atomic:
            group.machine.ordering.acquire(group)

    program.emit(run, site.loc, ACCESS_COST)


@instruction("st")
def _store(program: Program, site: Site) -> None:
    address, value = site.source("addr"), site.source("value")
    access = _access(site, "writes", "value")

    def run(group: Group) -> None:
        if site.modifiers["sem"] == "release":
            group.machine.ordering.publish(group)
        group.machine.run.memory.store(group, address(group), value(group), access)

    program.emit(run, site.loc, ACCESS_COST)


_UPDATES: dict[str, Callable[..., Values]] = {
    "add": np.add,
    "min": arrays.minimum,
    "max": arrays.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": compare_and_swap,
}


def _update(site: Site, space: str) -> Callable[..., Values]:
    name, ptx_type = site.modifiers["op"], site.modifiers["type"]
    update = _UPDATES[name]
    if name in ("min", "max") and "f" not in ptx_type:
        return np.minimum if name == "min" else np.maximum
    if ptx_type == "f32" and space == "global":  # there, and only there, subnormals are flushed
        return lambda old, value: flushed(flushed(old) + flushed(value))
    if ptx_type.endswith("x2"):
        half = held_as(ptx_type[:-2])
        return lambda old, value: packed(update(unpacked(old, half), unpacked(value, half)))
    return update


@instruction("atom", "atom_exch", "atom_cas", "red")
def _atomic(program: Program, site: Site) -> None:
    address, access = site.source("addr"), _access(site, "updates", "value")
    operands = [site.source(name) for name in ("expected", "value") if name in site.sources]
    update = _update(site, site.operands["addr"].space)

    def run(group: Group) -> None:
        ordering, values = group.machine.ordering, [operand(group) for operand in operands]
        if site.modifiers["sem"] in ("release", "acq_rel"):
            ordering.publish(group)
        old = group.machine.run.memory.update(group, address(group), update, values, access)
        if "d" in site.results:
            site.write(group, "d", old)
            ordering.acquire(group)

    program.emit(run, site.loc, 2 * ACCESS_COST)


@instruction(
    "prefetch",
    "prefetch_tensormap",
    "prefetchu",
    "applypriority",
    "discard",
    "cp_async_bulk_prefetch",
)
def _cache_hint(program: Program, site: Site) -> None:
    """There are no caches."""


@instruction("createpolicy_fractional", "createpolicy_range", "createpolicy_cvt")
def _policy(program: Program, site: Site) -> None:
    program.emit(lambda group: site.write(group, "policy", np.uint64(0)), site.loc)


def start_copy(
    site: Site,
    kind: str,
    group: Group,
    ends: tuple[Values, Values],
    size: int,
    kept: int,
    dtype: NumpyType = _WORD,
) -> Copy:
    """Start to copy `size` bytes for each of `group`, all but the first `kept` of them zeros."""
    memory, (targets, sources) = group.machine.run.memory, ends
    dtype = dtype if kept % dtype.itemsize == 0 else _BYTE
    lanes, is_bulk = size // dtype.itemsize, kind != "async"
    writes = Access("copies to", dtype, site.loc, lanes, stage="starts", is_bulk=is_bulk)
    reads = replace(writes, verb="copies from", lanes=kept // dtype.itemsize, align=size)
    reduces = "op" in site.modifiers
    if kept:
        memory.load(group, sources, reads)
    if not reduces:
        memory.store(group, targets, dtype.type(0), writes)

    def land(chosen: Values) -> None:
        some, values = group.where(chosen), np.zeros((writes.lanes, chosen.sum()), dtype)
        if kept:
            late = replace(reads, stage="lands", may_be_unwritten=True)
            values[: reads.lanes] = memory.load(some, sources[chosen], late)
        if reduces:
            atomic = replace(writes, stage="", is_atomic=True)
            memory.update(some, targets[chosen], _update(site, "global"), [values], atomic)
        else:
            memory.store(some, targets[chosen], values, replace(writes, stage="lands"))

    return group.machine.copies.start(kind, group, land)


@instruction("cp_async", "cp_async_partly", "cp_async_unless")
def _copy(program: Program, site: Site) -> None:
    target, source, size = (site.source(name) for name in ("dst", "src", "size"))
    read, skip = site.optional("read"), site.optional("skip") or constant(np.False_)

    def run(group: Group) -> None:
        whole = int(size(group).max())
        targets, sources = group.spread(target(group)), group.spread(source(group))
        kept = np.minimum(read(group), whole) if read else np.where(skip(group), 0, whole)
        for count, part in group.split(kept):
            start_copy(
                site, "async", group.where(part), (targets[part], sources[part]), whole, count
            )

    program.emit(run, site.loc, 4 * ACCESS_COST)


@instruction("cp_async_bulk_load", "cp_async_bulk_store", "cp_reduce_async_bulk_store")
def _bulk_copy(program: Program, site: Site) -> None:
    if site.modifiers.get("cp_mask"):
        raise site.unsupported()
    target, source, size = (site.source(name) for name in ("dst", "src", "size"))
    mbarrier, dtype = site.optional("mbarrier"), held_as(site.modifiers.get("type") or "u32")

    def start(group: Group, targets: Values, sources: Values, sizes: Values, kind: str) -> Copy:
        counts = sizes // _CHUNK
        offsets = (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)) * _CHUNK
        ends = np.repeat(targets, counts) + offsets, np.repeat(sources, counts) + offsets
        return start_copy(site, kind, group.repeated(counts), ends, _CHUNK, _CHUNK, dtype)

    def complete(group: Group, copy: Copy, barrier: MBarrier, total: int) -> None:
        group.machine.copies.land(copy, copy.flying)
        barrier.transfer(total, group.machine.ordering.clock(group.ids))

    def run(group: Group) -> None:
        operands = [group.spread(each(group)).astype(np.int64) for each in (target, source, size)]
        sizes = operands[2]
        if (bad := (sizes % _CHUNK != 0) | (sizes <= 0) | (sizes >= 1 << 20)).any():
            who, (count,) = group.first(bad, sizes)
            code = "misaligned" if count % _CHUNK else "out-of-bounds"
            message = f"{who} copies {count} bytes, not a positive multiple of 16 under 1 MiB"
            group.machine.run.halt(code, site.loc, message)
        if mbarrier is None:
            start(group, operands[0], operands[1], sizes, "bulk")
            return
        for barrier, part in group.machine.mbarriers.at(group, mbarrier(group), site.loc):
            some = group.where(part)
            copy = start(some, operands[0][part], operands[1][part], sizes[part], "counted")
            barrier.on_demand.append(partial(complete, some, copy, barrier, int(sizes[part].sum())))

    program.emit(run, site.loc, 4 * ACCESS_COST)


@instruction(
    "cp_async_commit_group",
    "cp_async_wait_group",
    "cp_async_wait_all",
    "cp_async_bulk_commit_group",
    "cp_async_bulk_wait_group",
)
def _groups(program: Program, site: Site) -> None:
    name, pending = site.form.entry.name, site.optional("pending")
    kind = "bulk" if "bulk" in name else "async"

    def run(group: Group) -> None:
        if not pending:
            group.machine.copies.commit(kind, group)
        if "wait" in name:
            group.machine.copies.wait(kind, group, pending(group) if pending else 0)

    program.emit(run, site.loc, ACCESS_COST)


@instruction("cp_async_mbarrier_arrive")
def _arrive_after_copies(program: Program, site: Site) -> None:
    address = site.source("addr")

    def complete(group: Group, started: list[Copy], barrier: MBarrier) -> None:
        for copy in started:
            group.machine.copies.land(copy, np.isin(copy.ids, group.ids))
        barrier.arrive([1] * len(group.ids), group.machine.ordering.clock(group.ids))

    def run(group: Group) -> None:
        started = [copy for copy in group.machine.copies.flying if copy.kind == "async"]
        for barrier, part in group.machine.mbarriers.at(group, address(group), site.loc):
            barrier.pending += 0 if site.modifiers["noinc"] else len(part)
            barrier.on_demand.append(partial(complete, group.where(part), started, barrier))
        group.machine.run.changes += 1

    program.emit(run, site.loc, ACCESS_COST)
