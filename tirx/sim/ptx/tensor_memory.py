"""Tensor memory: 128 lanes by 512 columns of 32 bits in each block, and which columns it holds.

It is kept column by column, and accessed in pieces: 16 lanes of one column.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tirx.diagnostics import Location
from tirx.sim.core import memory
from tirx.sim.core.access import WRITE, Access, Kind
from tirx.sim.core.addresses import RANK_SHIFT
from tirx.sim.core.allocation import Allocation
from tirx.sim.core.findings import Related
from tirx.sim.core.machine import Component, Group, Machine
from tirx.sim.core.values import NumpyType, Values
from tirx.sim.ptx.site import Site
from tirx.sim.ptx.tcgen05_bits import Pieces, unwritten_at

LANES, COLUMNS = 128, 512
QUARTER = 32  # the lanes that one warp can reach
PIECE_LANES = 16
ALL_PIECES = np.arange(LANES // PIECE_LANES)
UNIT = 32  # columns are allocated this many at a time
NOWHERE = -1  # in place of an instruction's counter

_PIECE = np.dtype(f"V{4 * PIECE_LANES}")
COLUMN_BYTES = 4 * LANES


def lane_and_column(addresses: Values) -> tuple[Values, Values]:
    """The top two bits are left out: libraries keep the place of a byte in its cell there."""
    return addresses >> 16 & 0x3FFF, addresses & 0xFFFF


def _column_ranges(units: Values) -> str:
    """The words for a mask of units."""
    edges = UNIT * np.flatnonzero(np.diff(units, prepend=False, append=False))
    ranges = [f"{start} to {stop - 1}" for start, stop in edges.reshape(-1, 2)]
    return f"columns {' and '.join(ranges)}" if ranges else "no columns"


def _name_cell(offset: int) -> str:
    column, lane = divmod(offset // 4, LANES)
    return f"tensor memory[lane {lane}, column {column}]"


class TensorMemory(Component):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        blocks = len(machine.blocks)
        allocation = Allocation.per_block(blocks, "tensor memory", COLUMNS * COLUMN_BYTES)
        allocation.naming, allocation.has_proxies = _name_cell, False
        self.base = machine.run.memory.place(TensorMemory, allocation)
        # For each block and unit of columns, the counter of an instruction.
        self.allocated_at = np.full((blocks, COLUMNS // UNIT), NOWHERE)
        self.freed_at = self.allocated_at.copy()

    def holds(self, blocks: Values, columns: Values) -> Values:
        units = np.minimum(columns, COLUMNS - 1) // UNIT
        is_allocated: Values = self.allocated_at[blocks, units] != NOWHERE
        return is_allocated & (columns < COLUMNS)

    def holdings(self, block: int) -> str:
        return _column_ranges(self.allocated_at[block] != NOWHERE)

    def history(self, block: int, column: int) -> Related:
        """Where a column that the block does not hold was freed, or else what it has allocated."""
        code = self.machine.code
        if column < COLUMNS and (pc := self.freed_at[block, column // UNIT]) != NOWHERE:
            return [(code[pc].loc, "freed here")]
        pcs = np.unique(self.allocated_at[block])
        return [(code[pc].loc, "allocated here") for pc in pcs[pcs != NOWHERE]]

    def finish(self) -> None:
        machine = self.machine
        for pc in np.unique(self.allocated_at[self.allocated_at != NOWHERE]):
            leaked = self.allocated_at == pc
            block = int(np.argmax(leaked.any(axis=1)))
            message = (
                f"{machine.describe_block(block)} ends without freeing "
                f"{_column_ranges(leaked[block])} of tensor memory, which it allocates here"
            )
            hint = "one warp must free them with `tcgen05.dealloc`, once all are done with them"
            machine.run.report("tmem-leak", machine.code[pc].loc, message, hint)


@dataclass(frozen=True)
class Issue:
    """An instruction as some threads issue it. Each acts on its own block, or on both of a pair."""

    group: Group
    loc: Location | None
    footprint: Callable[[Values, Access, Values | None], memory.Footprint]
    blocks: int = 1

    @cached_property
    def ranks(self) -> Values:
        """[thread, block]: the blocks' ranks in the cluster."""
        return (self.group.cluster_ranks & -self.blocks)[:, None] + np.arange(self.blocks)

    def pieces(
        self,
        verb: str,
        kind: Kind,
        dtype: NumpyType,
        addresses: Values,
        active: Values | None,
        shape: tuple[int, ...],
        swizzle: int = 0,
    ) -> Pieces:
        """`addresses` and `active` have a row for each thread."""
        access = Access(verb, dtype, self.loc, kind=kind, may_be_unwritten=True, swizzle=swizzle)
        before = (None, 0) if kind is WRITE else unwritten_at(self.group, addresses, access, active)
        return Pieces(self.footprint(addresses, access, active), shape, *before)

    def cells(
        self,
        verb: str,
        kind: Kind,
        columns: Values,
        pieces: Values = ALL_PIECES,
        active: Values | None = None,
    ) -> Pieces:
        """Cells, as [thread and block, column, lane]. Those of columns not held are reported.

        `columns` and `pieces` have a row a thread, and `active` is [thread, block, column, piece].
        """
        group, tensor_memory = self.group, TensorMemory.of(self.group)
        starts = tensor_memory.base + (self.ranks[:, :, None] << RANK_SHIFT)
        starts = starts + columns[:, None] * COLUMN_BYTES
        addresses = starts[..., None] + pieces[..., None, None, :] * _PIECE.itemsize
        blocks = (group.blocks - group.cluster_ranks)[:, None] + self.ranks
        is_held = tensor_memory.holds(blocks[:, :, None], columns[:, None])[..., None]
        if not is_held.all():
            self._report_outside(verb, blocks, columns, pieces, active, is_held)
            active = is_held if active is None else active & is_held
        threads, _, width, count = addresses.shape
        if active is not None:
            active = np.broadcast_to(active, addresses.shape).reshape(threads, -1)
        shape = threads * self.blocks, width, count * PIECE_LANES
        return self.pieces(verb, kind, _PIECE, addresses.reshape(threads, -1), active, shape)

    def _report_outside(
        self,
        verb: str,
        blocks: Values,
        columns: Values,
        pieces: Values,
        active: Values | None,
        is_held: Values,
    ) -> None:
        outside = ~is_held if active is None else ~is_held & active
        if not outside.any():
            return
        group, tensor_memory = self.group, TensorMemory.of(self.group)
        thread, side, at, piece = np.unravel_index(np.argmax(outside), outside.shape)
        block, column = int(blocks[thread, side]), int(columns[thread, at])
        lane = PIECE_LANES * (pieces[thread] if pieces.ndim > 1 else pieces)[piece]
        whose = "its block" if block == group.blocks[thread] else "the pair's other block"
        message = (
            f"{group.machine.describe(int(group.ids[thread]))} {verb} lane {lane}, column {column} "
            f"of tensor memory, and {whose} holds {tensor_memory.holdings(block)}"
        )
        related = tensor_memory.history(block, column)
        group.run.report("out-of-bounds", self.loc, message, related=related)


def cell_addresses(group: Group, rank: int, lane: int, columns: Values) -> Values:
    start = group.run.memory.address(TensorMemory) + (rank << RANK_SHIFT)
    return np.asarray(start + columns * COLUMN_BYTES + 4 * lane)


def blocks_of(site: Site) -> int:
    return int(site.modifiers["cta_group"][-1])


def check_pairs(group: Group, site: Site) -> None:
    if (size := group.machine.geometry.cluster_size) % blocks_of(site):
        message = f"`cta_group::2` needs pairs of blocks, and this launch's clusters have {size}"
        group.run.halt("launch-limit", site.loc, message, "launch clusters of an even size")


def turns(group: Group) -> Iterator[Group]:
    """The threads one after another, the first of every block together."""
    places = np.arange(len(group.ids)) - np.searchsorted(group.blocks, group.blocks)
    if not places.any():
        yield group
        return
    for _, positions in group.split(places):
        yield group.where(positions)


def first_lanes(group: Group) -> Group:
    return group.where(group.lanes == 0)


def for_warp(group: Group, site: Site, name: str, values: Values) -> Values:
    """What each whole warp gives as an operand that its lanes must agree on."""
    values = group.spread(values).astype(np.int64)
    firsts = values[::QUARTER]
    if (differs := values != firsts.repeat(QUARTER)).any():
        who, (own, first) = group.first(differs, values, firsts.repeat(QUARTER))
        message = f"{who} gives {own:#x} as {name}, and the first lane of its warp gives {first:#x}"
        group.run.report("ptx-operand", site.loc, message, "the whole warp must give the same")
    return firsts
