"""How far beyond the domain GT4Py takes each argument to be used, which decides its default domain.

That is not our halo. It is negative where every offset is, and a whole `if`, `while` or region
counts as running wherever any of its results is needed.
"""

from collections.abc import Iterator
from itertools import groupby

from tirx import ir
from tirx.stencil.model import Assign, Extent, Level, Program, Storage
from tirx.stencil.reach import accesses

Boundary = tuple[tuple[int, int], ...]  # below and above, along I, J and K
NONE: Boundary = ((0, 0),) * 3


def boundaries(program: Program) -> dict[Storage, Boundary]:
    """Of each argument that is used."""
    extents: dict[Storage, Extent] = {}
    for block in reversed(list(_blocks(program))):
        extent = Extent()
        for stmt in block:
            extent = extent.joined(extents.get(stmt.target, Extent()))
        for stmt in block:
            for load in (*stmt.places, *stmt.reads):
                storage = program.fields[load.tensor]
                if (reach := _reach(stmt, extent, *storage.offsets(load)[:2])) is not None:
                    extents[storage] = reach.joined(extents.get(storage, reach))
    below: dict[Storage, list[int]] = {each: [] for each in program.fields.values()}
    above: dict[Storage, list[int]] = {each: [] for each in program.fields.values()}
    found = list(accesses(program))
    indices = (index for access in found for index in access.load.indices)
    in_indices = {load for index in indices for load in ir.find(index, ir.TensorLoad)}
    for access in (each for each in found if each.load not in in_indices):  # GT4Py skips those
        start, end = access.interval.start, access.interval.end
        if (k := access.offset("K")) is not None and not access.interval.is_varying:
            if not start.from_top:
                below[access.storage].append(-start.offset - k)
            if end.from_top:
                above[access.storage].append(end.offset + k)
    return {
        each: (extent[:2], extent[2:], (max(below[each], default=0), max(above[each], default=0)))
        for each, extent in extents.items()
        if each.is_argument
    }


def extra_levels(program: Program, bounds: dict[Storage, Boundary]) -> int:
    """By how many the default domain is taller than one that has room for every halo."""
    spare = [each.k_halo[1] - bounds[each][2][1] for each in bounds if "K" in each.axes]
    for access in accesses(program):  # GT4Py does not count them all
        end, k = access.interval.end, access.offset("K")
        if (
            access.storage.is_argument
            and "K" in access.storage.axes
            and end.from_top
            and k is not None
        ):
            spare.append(access.storage.k_halo[1] - end.offset - k)
    return min(spare, default=0)


def _blocks(program: Program) -> Iterator[list[Assign]]:
    return (list(run) for _, run in groupby(program.statements, lambda stmt: stmt.block or stmt))


def _reach(stmt: Assign, extent: Extent, i: int, j: int) -> Extent | None:
    """None if its region misses `extent`."""
    if not stmt.regions:
        return extent.shifted(i, j)
    sides = []
    for axis, (low, high), offset in (("I", extent[:2], i), ("J", extent[2:], j)):
        first, last = Level(False, -low), Level(True, high)
        start, end = stmt.regions[-1][axis]
        is_below = end and not end.from_top and end <= first and (not start or start < first)
        is_above = start and start > last and (not end or end > last)
        if is_below or is_above:
            return None
        start, end = max(start or first, first), min(end or last, last)
        sides.append(0 if start.from_top else max(-start.offset - offset, 0))
        sides.append(max(end.offset + offset, 0) if end.from_top else 0)
    return Extent(*sides)
