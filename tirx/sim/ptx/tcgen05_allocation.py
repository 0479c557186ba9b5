"""Allocating and freeing tensor memory. Each block has all 512 columns to itself."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tirx.backend.cuda.ops import WARP_SIZE
from tirx.sim.core import memory
from tirx.sim.core.access import WRITE, Access
from tirx.sim.core.allocation import fresh_bytes
from tirx.sim.core.machine import HANDED_OVER, Component, Group, Machine, Wait
from tirx.sim.core.program import Program
from tirx.sim.core.values import Values, run_starts
from tirx.sim.ptx.site import Site, instruction
from tirx.sim.ptx.tensor_memory import (
    COLUMNS,
    NOWHERE,
    UNIT,
    Issue,
    TensorMemory,
    blocks_of,
    check_pairs,
    first_lanes,
    for_warp,
    lane_and_column,
    turns,
)
from tirx.sim.sync.agents import NOBODY
from tirx.sim.sync.clocks import Clocks
from tirx.sim.sync.collectives import by_warps
from tirx.sim.sync.sets import Sets

_COUNTS = (32, 64, 128, 256, 512)
_UNITS = np.arange(COLUMNS // UNIT)
_LANES = np.arange(WARP_SIZE)


def _units(starts: Values, counts: Values) -> Values:
    """A mask of the units in some ranges of columns, along a new last axis."""
    offsets = UNIT * _UNITS - starts[..., None]
    return (offsets >= 0) & (offsets < counts[..., None])


class _Allocator(Component):
    """Warps wait here for free columns, and for a warp of the pair's other block."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        # These are kept under each warp's first thread.
        self.waits_at = np.full(machine.size, NOWHERE)
        self.wanted = np.zeros(machine.size, np.int64)
        self.given = np.zeros(machine.size, np.uint32)
        self.is_paired = False  # ptxas lets a kernel have only one `cta_group`
        self.relinquished_at = np.full(len(machine.blocks), NOWHERE)
        # The thread of the cluster that freed each unit, and the time of each block's last free.
        self.freed_by = np.full((len(machine.blocks), len(_UNITS)), NOBODY)
        self.freed_when = np.zeros(len(machine.blocks), np.int64)

    def request(self, warps: Group, counts: Values) -> None:
        self.waits_at[warps.ids], self.wanted[warps.ids] = warps.pc, counts
        self.machine.run.changes += 1
        self.release()

    def release(self) -> bool:
        is_anyone_served = False
        while self._serve_one_each():
            is_anyone_served = True
        return is_anyone_served

    def _serve_one_each(self) -> bool:
        """Serve the first warp that can be served in each block, or in each pair."""
        machine, ids = self.machine, np.flatnonzero(self.waits_at != NOWHERE)
        if not len(ids):
            return False
        warps = machine.group(ids, NOWHERE)
        allocated_at, counts = TensorMemory.of(warps).allocated_at, self.wanted[ids]
        is_taken = allocated_at[warps.blocks] != NOWHERE
        if self.is_paired:
            is_taken |= allocated_at[warps.blocks ^ 1] != NOWHERE
        starts = UNIT * _UNITS
        overlaps = (_units(starts, counts[:, None]) & is_taken[:, None]).any(axis=2)
        fits = (starts % counts[:, None] == 0) & ~overlaps  # [warp, start]
        able = np.flatnonzero(fits.any(axis=1))
        blocks, firsts = np.unique(warps.blocks[able], return_index=True)
        chosen = able[firsts]
        if self.is_paired:
            requests = counts[chosen] << 32 | blocks
            chosen = chosen[np.isin(requests ^ 1, requests)]
        if not len(chosen):
            return False
        self._give(warps.where(chosen), starts[fits[chosen].argmax(axis=1)])
        return True

    def _give(self, warps: Group, starts: Values) -> None:
        pcs, tensor_memory = self.waits_at[warps.ids], TensorMemory.of(warps)
        rows, units = _units(starts, self.wanted[warps.ids]).nonzero()
        tensor_memory.allocated_at[warps.blocks[rows], units] = pcs[rows]
        self.given[warps.ids], self.waits_at[warps.ids] = starts, NOWHERE
        clocks, freed_by = Clocks.of(warps), self.freed_by[warps.blocks]
        if (freed_by != NOBODY).any():  # the new use of columns comes after the old
            threads = np.where(freed_by == NOBODY, warps.in_cluster[:, None], freed_by)
            clocks.learn_of(warps, threads, self.freed_when[warps.blocks])
        if self.is_paired:  # kernels count on this to order the two blocks' setting up
            clocks.meet(Sets(warps.machine, warps.ids, run_starts(warps.blocks >> 1)))
        for pc, positions in warps.split(pcs):
            self.machine.schedule(pc + 1, (warps.ids[positions, None] + _LANES).ravel())

    def waits(self, among: Values) -> Iterator[Wait]:
        machine = self.machine
        is_waiting = self.waits_at != NOWHERE
        warps = machine.group(np.flatnonzero(is_waiting), NOWHERE)
        tensor_memory = TensorMemory.of(warps)
        chosen = warps.where(among[warps.ids])
        for first, block in zip(chosen.ids, chosen.blocks, strict=True):
            count, others = self.wanted[first], self.wanted[warps.ids[warps.blocks == block ^ 1]]
            reason = (
                f"it needs {count} free columns of tensor memory, "
                f"and its block holds {tensor_memory.holdings(block)}"
            )
            if self.is_paired and count not in others:
                reason = f"no warp of {machine.describe_block(block ^ 1)} allocates {count} columns"
            pc = int(self.waits_at[first])
            yield Wait(0, pc, first + _LANES, reason, tensor_memory.history(block, COLUMNS))


def _counts(group: Group, site: Site) -> Values:
    counts = for_warp(group, site, "the number of columns", site.source("columns")(group))
    if (is_bad := ~np.isin(counts, _COUNTS)).any():
        who, (count,) = first_lanes(group).first(is_bad, counts)
        message = f"{who} gives {count} as the number of columns: a power of two from 32 to 512"
        group.run.halt("ptx-operand", site.loc, message + " is needed")
    return counts


@instruction("tcgen05_alloc")
def _alloc(program: Program, site: Site) -> None:
    if site.modifiers["exclusive"]:
        raise site.unsupported()
    destination = site.source("dst")
    access = Access("writes", np.dtype(np.uint32), site.loc, kind=WRITE)

    def check(group: Group) -> None:
        check_pairs(group, site)
        pcs = _Allocator.of(group).relinquished_at[group.blocks]
        if (pcs != NOWHERE).any():
            who, (pc,) = group.first(pcs != NOWHERE, pcs)
            message = f"{who} allocates tensor memory, and its block has given up the right to"
            related = [(group.machine.code[pc].loc, "given up here")]
            group.run.report("bad-call", site.loc, message, related=related)

    def request(group: Group) -> int:
        allocator = _Allocator.of(group)
        allocator.is_paired = blocks_of(site) == 2
        allocator.request(first_lanes(group), _counts(group, site))
        return HANDED_OVER

    def store(group: Group) -> None:
        warps = first_lanes(group)
        memory.store(warps, destination(warps), _Allocator.of(group).given[warps.ids], access)

    by_warps(program, site.loc, check, orders=True)
    program.emit(request, site.loc)
    by_warps(program, site.loc, store, orders=True)


@instruction("tcgen05_relinquish_alloc_permit")
def _relinquish(program: Program, site: Site) -> None:
    def run(group: Group) -> None:
        _Allocator.of(group).relinquished_at[group.blocks] = group.pc

    by_warps(program, site.loc, run)


@instruction("tcgen05_dealloc")
def _dealloc(program: Program, site: Site) -> None:
    if site.modifiers["exclusive"]:
        raise site.unsupported()
    address = site.source("address")

    def run(group: Group) -> None:
        everyone, counts = first_lanes(group), _counts(group, site)
        _, starts = lane_and_column(for_warp(group, site, "the address", address(group)))
        for warps in turns(everyone):
            at = np.searchsorted(everyone.ids, warps.ids)
            _free(warps, site, starts[at], counts[at])

    by_warps(program, site.loc, run, orders=True)


def _given_up(
    warps: Group, addresses: Values, access: Access, active: Values | None
) -> memory.Footprint:
    return memory.footprint(warps, addresses, replace(access, moves_data=False), active)


def _free(warps: Group, site: Site, starts: Values, counts: Values) -> None:
    """No two of `warps` are in one block."""
    tensor_memory, allocator = TensorMemory.of(warps), _Allocator.of(warps)
    blocks, units = warps.blocks, _units(starts, counts)
    is_held = tensor_memory.allocated_at[blocks] != NOWHERE
    # Shipped kernels have one warp of every warpgroup free the same columns.
    is_echo = tensor_memory.freed_at[blocks] == warps.pc
    is_echo &= allocator.freed_by[blocks] != warps.in_cluster[:, None]
    is_bad = (units & ~is_held & ~is_echo).any(axis=1) | (starts + counts > COLUMNS)
    if (is_bad := is_bad | (starts % UNIT != 0)).any():
        who, (block, start, count) = warps.first(is_bad, blocks, starts, counts)
        message = (
            f"{who} frees columns {start} to {start + count - 1} of tensor memory, "
            f"and its block holds {tensor_memory.holdings(block)}"
        )
        related = tensor_memory.history(block, start)
        warps.run.report("out-of-bounds", site.loc, message, related=related)
    units &= is_held
    # Another block may be given the columns at once, so all use of them must come before.
    columns = np.broadcast_to(np.arange(COLUMNS), (len(blocks), COLUMNS))
    active = units.repeat(UNIT, axis=1)[:, None, :, None]
    issue = Issue(warps, site.loc, partial(_given_up, warps))
    footprint = issue.cells("frees", WRITE, columns, active=active).footprint
    footprint.write(fresh_bytes(footprint.dtype.itemsize))
    footprint.forget()
    rows, freed = units.nonzero()
    tensor_memory.allocated_at[blocks[rows], freed] = NOWHERE
    tensor_memory.freed_at[blocks[rows], freed] = warps.pc
    allocator.freed_by[blocks[rows], freed] = warps.in_cluster[rows]
    allocator.freed_when[blocks] = warps.machine.launch.now
    warps.run.changes += 1
