"""`cp.async`, and the groups in which copies are waited for."""

import numpy as np

from tirx.sim.core.access import ACCESS_COST, WRITE, Access
from tirx.sim.core.machine import Group, bits_type
from tirx.sim.core.program import Program, constant
from tirx.sim.core.values import Values, all_of, any_of
from tirx.sim.ptx.site import Site, instruction
from tirx.sim.sync.asynchronous import AsyncWork, Queue


@instruction("cp_async", "cp_async_partly", "cp_async_unless")
def _copy(program: Program, site: Site) -> None:
    target, source, size = (site.source(name) for name in ("dst", "src", "size"))
    read, skip = site.optional("read"), site.optional("skip") or constant(np.False_)

    def run(group: Group) -> None:
        whole = int(size(group).max())
        kept = read(group).astype(np.int64) if read else np.where(skip(group), 0, whole)
        if any_of(kept > whole):
            who, (count,) = group.first(kept > whole, kept)
            message = f"{who} gives a source size of {count} bytes for a copy of {whole}"
            group.run.report(
                "out-of-bounds", site.loc, message, "it can be at most the copy's size"
            )
            kept = np.minimum(kept, whole)
        _start(site, group, group.spread(target(group)), group.spread(source(group)), whole, kept)

    program.emit(run, site.loc, 4 * ACCESS_COST)


def _start(
    site: Site, group: Group, targets: Values, sources: Values, size: int, kept: Values
) -> None:
    """Copy `size` bytes for each thread, all but the first `kept` of them zeros."""
    operation, unit, active = AsyncWork.of(group).start(group, Queue.COPY), size, None
    sources = sources[:, None]
    if not all_of(kept == size):
        bits = int(np.bitwise_or.reduce(kept, axis=None)) | size
        offsets = np.arange(0, size, unit := bits & -bits)
        if unit < size:  # the first piece still has to be aligned to the whole
            first = Access("copies from", bits_type(unit), site.loc, align=size, moves_data=False)
            operation.footprint(sources, first, group.spread(kept)[:, None] > 0)
        sources, active = sources + offsets, offsets < group.spread(kept)[:, None]
    reads = operation.footprint(sources, Access("copies from", bits_type(unit), site.loc), active)
    writing = Access("copies to", bits_type(size), site.loc, kind=WRITE)
    writes = operation.footprint(targets[:, None], writing)
    operation.land = lambda chosen: writes.write(reads.read(chosen).view(writing.dtype), chosen)


@instruction(
    "cp_async_commit_group",
    "cp_async_wait_group",
    "cp_async_wait_all",
    "cp_async_bulk_commit_group",
    "cp_async_bulk_wait_group",
)
def _groups(program: Program, site: Site) -> None:
    name, pending = site.form.entry.name, site.optional("pending")
    queue, reads_only = Queue.BULK if "bulk" in name else Queue.COPY, "read" in site.form.tokens

    def run(group: Group) -> None:
        if not pending:
            AsyncWork.of(group).commit(group, queue)
        if "wait" in name:
            AsyncWork.of(group).wait(group, queue, pending(group) if pending else 0, reads_only)

    program.emit(run, site.loc, ACCESS_COST)


@instruction("cp_async_mbarrier_arrive")
def _arrive_after_copies(program: Program, site: Site) -> None:
    address, is_counted = site.source("addr"), bool(site.modifiers["noinc"])

    def run(group: Group) -> None:
        AsyncWork.of(group).arrive_after(group, Queue.COPY, address(group), site.loc, is_counted)

    program.emit(run, site.loc, ACCESS_COST).arrives = True
