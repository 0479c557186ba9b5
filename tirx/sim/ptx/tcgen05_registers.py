"""Moves between tensor memory and a warp's registers.

A load is done at once, as shipped kernels take it to be. A store is not, until `wait::st`.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from tirx.sim.core import memory
from tirx.sim.core.access import READ, WRITE, Access, Kind
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Program
from tirx.sim.core.values import Values
from tirx.sim.ptx.site import Site, held_as, instruction
from tirx.sim.ptx.tcgen05_bits import Bits, Pieces, from_registers, rearranged, to_registers
from tirx.sim.ptx.tensor_memory import (
    LANES,
    PIECE_LANES,
    QUARTER,
    Issue,
    first_lanes,
    for_warp,
    lane_and_column,
)
from tirx.sim.sync.asynchronous import AsyncWork, Queue
from tirx.sim.sync.clocks import Clocks
from tirx.sim.sync.collectives import by_warps

_OWN_LANE = QUARTER - 1 << 16


def cell_places(shape: str, registers: int) -> Values:
    """[register, thread]: the index of each value among a warp's cells, column by column."""
    register, thread = np.arange(registers)[:, None], np.arange(QUARTER)
    match shape:
        case "32x32b":
            lane, column = thread, register
        case "16x32bx2":
            lane, column = thread % 16, thread // 16 * registers + register
        case "16x64b":
            lane, column = thread % 2 * 8 + thread // 4, 2 * register + thread // 2 % 2
        case "16x128b":
            lane, column = register % 2 * 8 + thread // 4, register // 2 * 4 + thread % 4
        case _:
            lane = register // 2 % 2 * 8 + thread // 4
            column = register // 4 * 8 + thread % 4 * 2 + register % 2
    return column * int(shape[:2]) + lane


@dataclass(frozen=True)
class _Fragment:
    """How a warp's registers lie in tensor memory."""

    site: Site
    registers: int
    is_packed: bool  # a register is the low halves of two columns

    @property
    def lanes(self) -> int:
        return int(self.site.modifiers["shape"][:2])

    @cached_property
    def places(self) -> Values:
        return cell_places(self.site.modifiers["shape"], self.registers)

    def from_cells(self, cells: Values) -> Values:
        """From [warp, column, lane] to [register, thread]."""
        if self.is_packed:
            cells = cells[:, ::2] & 0xFFFF | cells[:, 1::2] << 16
        values = cells.reshape(len(cells), -1).take(self.places, axis=1)
        return values.swapaxes(0, 1).reshape(self.registers, -1)

    def to_cells(self, values: Values) -> Values:
        by_warp = values.reshape(self.registers, -1, QUARTER).swapaxes(0, 1)
        cells = np.empty((len(by_warp), self.places.size), np.uint32)
        cells[:, self.places] = by_warp
        if self.is_packed:
            columns = cells.reshape(len(cells), -1, self.lanes)
            return np.stack((columns & 0xFFFF, columns >> 16), axis=2)
        return cells

    def cells(self, group: Group, issue: Issue, verb: str, kind: Kind) -> Pieces:
        """`issue` has the first lanes of `group`."""
        site, warps = self.site, issue.group
        addresses = group.spread(site.source("addr")(group))
        for_warp(group, site, "the address", addresses & ~_OWN_LANE)  # some add their own lane
        lanes, starts = lane_and_column(addresses[::QUARTER])
        columns = np.arange(self.registers * (2 if self.is_packed else 1))
        if offset := site.optional("offset"):
            columns = np.concatenate((columns, columns + int(offset(group).flat[0])))
        elif self.lanes < QUARTER:
            columns = np.arange(2 * len(columns))
        pieces = self._start_lanes(warps, lanes, starts, verb)[:, None] // PIECE_LANES
        pieces = pieces + np.arange(self.lanes // PIECE_LANES)
        return issue.cells(verb, kind, starts[:, None] + columns, pieces)

    def _start_lanes(self, warps: Group, lanes: Values, columns: Values, verb: str) -> Values:
        """A warp reaches its own quarter, and may count its lanes from 0."""
        own, within = warps.ranks % LANES, lanes % QUARTER
        is_outside = ((lanes >= QUARTER) & (lanes - within != own)) | (
            within + self.lanes > QUARTER
        )
        for code, is_bad in (("out-of-bounds", is_outside), ("misaligned", within % self.lanes)):
            if is_bad.any():
                who, (lane, column, first) = warps.first(is_bad != 0, lanes, columns, own)
                rule = f"its warp can reach only lanes {first} to {first + QUARTER - 1}"
                if code == "misaligned":
                    rule = f"the first lane must be a multiple of {self.lanes}"
                message = (
                    f"{who} {verb} {self.lanes} lanes of tensor memory "
                    f"from lane {lane}, column {column}, and {rule}"
                )
                warps.run.report(code, self.site.loc, message)
                break
        firsts: Values = own + within // self.lanes * self.lanes
        return firsts


def _loaded(
    warps: Group, addresses: Values, access: Access, active: Values | None
) -> memory.Footprint:
    """A load comes after its warp's stores and has their agent, which is waited for at once."""
    clocks = Clocks.of(warps)
    agents = clocks.agents.working_for(Queue.TMEM_STORE.name, warps.in_cluster)
    access = replace(access, follows=Queue.TMEM_STORE.name)
    footprint = memory.footprint(warps, addresses, access, active, agents)
    clocks.learn_of_own(warps, agents, warps.machine.launch.now)
    return footprint


def _extreme(site: Site, loaded: Bits) -> Bits:
    m = site.modifiers
    numbers = loaded.values.view(held_as(m["type"]))
    keeps_nan, drops_nan = (np.maximum, np.fmax) if m["op"] == "max" else (np.minimum, np.fmin)
    choose = keeps_nan if m["nan"] else drops_nan
    extreme = choose.reduce(np.abs(numbers) if m["abs"] else numbers, keepdims=True)
    unwritten = None if loaded.unwritten is None else loaded.unwritten.max(axis=0, keepdims=True)
    return Bits(extreme, unwritten, loaded.origin)


@instruction("tcgen05_ld", "tcgen05_ld_red")
def _load(program: Program, site: Site) -> None:
    fragment = _Fragment(site, len(site.results["d"]), "pack::16b" in site.form.tokens)

    def run(group: Group) -> None:
        warps = first_lanes(group)
        issue = Issue(warps, site.loc, partial(_loaded, warps))
        loaded = rearranged(fragment.from_cells, fragment.cells(group, issue, "reads", READ).read())
        to_registers(group, site, "d", loaded)
        if "extreme" in site.results:
            to_registers(group, site, "extreme", _extreme(site, loaded))

    by_warps(program, site.loc, run, orders=True)


@instruction("tcgen05_st")
def _store(program: Program, site: Site) -> None:
    fragment = _Fragment(site, len(site.sources["value"]), bool(site.modifiers["unpack"]))
    value = site.source("value")

    def run(group: Group) -> None:
        stored = from_registers(group, site.sources["value"], value(group))
        warps = first_lanes(group)
        operation = AsyncWork.of(group).start(warps, Queue.TMEM_STORE)
        issue = Issue(warps, site.loc, operation.footprint)
        fragment.cells(group, issue, "writes", WRITE).write(rearranged(fragment.to_cells, stored))

    by_warps(program, site.loc, run, orders=True)


@instruction("tcgen05_wait")
def _wait(program: Program, site: Site) -> None:
    def run(group: Group) -> None:
        if site.modifiers["what"] == "wait::st":
            work = AsyncWork.of(group)
            work.commit(group, Queue.TMEM_STORE)
            work.wait(group, Queue.TMEM_STORE, 0)

    by_warps(program, site.loc, run)
