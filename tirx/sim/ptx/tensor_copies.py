"""TMA's copies of a box, between a tensor and shared memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tirx.backend.cuda.tiling import Tiling
from tirx.diagnostics import error
from tirx.sim.core.access import ACCESS_COST, READ, UPDATE, WRITE, Kind
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Program
from tirx.sim.core.values import Values
from tirx.sim.ptx.boxes import LINE, PIECE, Box, box_of
from tirx.sim.ptx.map_accesses import name_of, read_maps
from tirx.sim.ptx.site import Site, instruction
from tirx.sim.ptx.transfers import Bytes, Reduction, access_of, deliveries, widest_piece
from tirx.sim.sync.asynchronous import AsyncWork, Operation, Queue

_INTEGERS = ("u32", "s32", "u64")
_REDUCIBLE = {
    "add": (*_INTEGERS, "f16", "bf16", "f32", "f32.ftz", "f64", "tf32", "tf32.ftz"),
    **dict.fromkeys(("min", "max"), (*_INTEGERS, "s64", "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), (*_INTEGERS, "s64")),
}


@dataclass(frozen=True)
class _Copies:
    """Those of an instruction's copies that have one box. The arrays' last axis is the thread."""

    group: Group
    which: Values  # a mask over all the instruction's
    box: Box
    tensors: Values
    dims: Values
    strides: Values
    corners: Values
    starts: Values  # in shared memory

    def in_tensor(self, op: Operation, site: Site, kind: Kind) -> tuple[Bytes, Values | None]:
        """Also a mask of what is inside the tensor, unless all of it is."""
        box, bits = self.box, self.box.element.bits
        at = box.coordinates(self.corners[1:], self.dims[1:])
        if offsets := site.optional("offsets"):  # of a filter's tap, in im2col
            at[:-1] += offsets(self.group)[..., None]
        left, length = self.corners[0] * bits // 8, self.dims[0] * bits // 8
        rows = (self.tensors + left)[:, None] + (at * self.strides[..., None]).sum(axis=0)
        has_row: Values = np.logical_and.reduce((at >= 0) & (at < self.dims[1:, :, None]))
        edges = np.clip([-left, length - left], 0, box.row_bytes)
        width = widest_piece(rows, box.row_bytes, edges & -PIECE)
        addresses = rows[..., None] + np.arange(0, box.row_bytes, width)
        inside = None
        if not has_row.all() or (edges[1] - edges[0] < box.row_bytes).any():
            columns = np.arange(0, box.row_bytes, np.gcd.reduce(edges[1], initial=width))
            has_column = (edges[0, :, None] <= columns) & (columns < edges[1, :, None])
            inside = has_row[..., None] & has_column[:, None]
        access = access_of(site, kind, width)
        return Bytes(op, addresses.reshape(len(rows), -1), access, inside), inside


def _copies(group: Group, site: Site, starts: Values) -> Iterator[_Copies]:
    addresses = group.spread(site.source("map")(group))
    maps, numbers = read_maps(group, addresses, site.loc)
    corners = site.source("coordinates")(group).astype(np.int64)
    rank, is_four_rows = int(site.modifiers["dim"][0]), site.modifiers["mode"].endswith("4")
    for number, (_, tiling) in enumerate(maps):
        if problem := _misuse(site, tiling, rank):
            who, (address,) = group.first(numbers == number, addresses)
            message = f"{who} uses the tensor map {name_of(group, address)}, {problem}"
            group.run.halt("ptx-operand", site.loc, message)
    boxes = [box_of(tiling, is_four_rows) for _, tiling in maps]
    fields = np.array([(address, *each.dims, *each.strides) for address, each in maps]).T
    for box in dict.fromkeys(boxes):
        which = np.array([each == box for each in boxes])[numbers]
        mine = fields[:, numbers[which]]
        dims, strides = mine[1 : 1 + rank], mine[1 + rank :]
        some = group.where(which)
        copies = _Copies(some, which, box, mine[0], dims, strides, corners[:, which], starts[which])
        _check_places(copies, site)
        yield copies


def _misuse(site: Site, tiling: Tiling, rank: int) -> str | None:
    """Why this instruction cannot use a map that is legal in itself."""
    modifiers, element = site.modifiers, tiling.element
    if len(tiling.dims) != rank:
        return f"whose rank is {len(tiling.dims)}, in a `.{rank}d` copy"
    if modifiers["mode"].startswith("im2col") != bool(tiling.im2col):
        made, mode = "im2col" if tiling.im2col else "tiles", modifiers["mode"] or "tile"
        return f"which was made for {made}, in a `.{mode}` copy"
    if tiling.interleave:
        raise error("not-supported", "the simulator cannot copy an interleaved tensor", site.loc)
    if modifiers["mode"].endswith("4") and tiling.box[1] != 1:
        return f"whose box has {tiling.box[1]} rows, and `.{modifiers['mode']}` needs 1"
    if (op := modifiers.get("op")) and element not in _REDUCIBLE[op]:
        return f"whose elements are `{element}`, which `.{op}` cannot reduce"
    if modifiers["to"] == "global" and element == "b4x16_p64":
        return f"whose elements are `{element}`, which can only be loaded"
    if modifiers["to"] == "global" and tiling.swizzle_atom == "32B_flip_8B":
        return "whose swizzle flips 8 bytes, which only a load can do"
    return None


def _check_places(copies: _Copies, site: Site) -> None:
    group, element, corners = copies.group, copies.box.element, copies.corners
    if (bad := copies.starts % LINE != 0).any():
        who, (start,) = group.first(bad, copies.starts)
        place = group.run.memory.describe(start)
        message = f"{who} copies a box at `{place}`, not at a multiple of {LINE} bytes"
        group.run.halt("misaligned", site.loc, message)
    step = 128 if element.has_gaps else 8 * PIECE // element.bits
    if (bad := corners[0] % step != 0).any():
        who, (first, tensor) = group.first(bad, corners[0], copies.tensors)
        name = group.run.memory.split(tensor)[0].name
        message = f"{who} starts a box of `{name}` at column {first}, not at a multiple of {step}"
        group.run.halt("misaligned", site.loc, message, "TMA moves aligned pieces of 16 bytes")
    if site.modifiers["to"] == "global" and (bad := corners < 0).any():
        who, (first, tensor) = group.first(bad, corners, copies.tensors)
        name = group.run.memory.split(tensor)[0].name
        message = f"{who} stores a box of `{name}` at the coordinate {first}"
        group.run.halt("out-of-bounds", site.loc, message, "only a load can start below zero")


def _refuse_wide_modes(site: Site) -> None:
    if "::w" in site.modifiers["mode"]:
        raise site.unsupported()


@instruction("cp_async_bulk_tensor_load")
def _load(program: Program, site: Site) -> None:
    _refuse_wide_modes(site)
    deliver = deliveries(site, "dst")

    def start(copies: _Copies, mbarriers: Values) -> None:
        group, box = copies.group, copies.box
        op = AsyncWork.of(group).start_on(group, mbarriers, box.size, site.loc)
        source, inside = copies.in_tensor(op, site, READ)
        pieces = box.pieces(copies.starts)
        target = Bytes(op, pieces, access_of(site, WRITE, PIECE, box.swizzle))

        def land(chosen: Values) -> None:
            mask = None if inside is None else inside[chosen]
            target.write(box.for_shared(source.read(chosen), mask, copies.starts[chosen]), chosen)

        op.land = land

    def run(group: Group) -> None:
        senders, starts, mbarriers = deliver(group)
        for copies in _copies(senders, site, starts):
            start(copies, mbarriers[copies.which])

    program.emit(run, site.loc, 8 * ACCESS_COST)


@instruction("cp_async_bulk_tensor_store", "cp_reduce_async_bulk_tensor")
def _store(program: Program, site: Site) -> None:
    _refuse_wide_modes(site)
    shared, name = site.source("src"), site.modifiers.get("op")

    def start(copies: _Copies) -> None:
        group, box = copies.group, copies.box
        op = AsyncWork.of(group).start(group, Queue.BULK)
        reduction = Reduction(name, box.element.name) if name else None
        target, inside = copies.in_tensor(op, site, UPDATE if reduction else WRITE)
        kept = None if inside is None else box.over_pieces(inside)  # the rest may be unwritten
        reading = access_of(site, READ, PIECE, box.swizzle)
        source = Bytes(op, box.pieces(copies.starts), reading, kept)
        op.land = lambda some: target.write(box.for_tensor(source.read(some)), some, reduction)

    def run(group: Group) -> None:
        for copies in _copies(group, site, group.spread(shared(group))):
            start(copies)

    program.emit(run, site.loc, 8 * ACCESS_COST)


@instruction("cp_async_bulk_prefetch_tensor")
def _prefetch(program: Program, site: Site) -> None:
    """There are no caches."""
