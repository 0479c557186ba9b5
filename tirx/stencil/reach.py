"""Which points of each field a domain of a given size touches."""

from collections.abc import Iterator
from typing import NamedTuple

from tirx import ir
from tirx.stencil.model import Assign, Interval, Level, Program, Storage


class Access(NamedTuple):
    stmt: Assign
    interval: Interval
    load: ir.TensorLoad
    storage: Storage

    def offset(self, axis: str) -> int | None:
        return self.storage.offsets(self.load)["IJK".index(axis)]

    def limits(self, axis: str) -> list[tuple[Level, Level]]:
        """Its statement runs where all of these spans overlap."""
        return [(self.interval.start, self.interval.end)] if axis == "K" else self.stmt.limits(axis)

    def points(self, axis: str, size: int) -> range:
        starts, ends = zip(*self.limits(axis), strict=True)
        return range(max(each.at(size) for each in starts), min(each.at(size) for each in ends))


def accesses(program: Program) -> Iterator[Access]:
    for computation in program.computations:
        for interval in computation.intervals:
            for stmt in interval.body:
                for load in (*stmt.places, *stmt.reads):
                    yield Access(stmt, interval, load, program.fields[load.tensor])


def touched(program: Program, domain: dict[str, int]) -> dict[tuple[Storage, str], range]:
    """By field and axis, counted from the origin. An offset that varies is left to the run."""
    found: dict[tuple[Storage, str], range] = {}
    for access in accesses(program):
        points = {axis: access.points(axis, size) for axis, size in domain.items()}
        for axis in access.storage.axes if all(points.values()) else ():
            if (offset := access.offset(axis)) is not None:
                own = range(points[axis].start + offset, points[axis].stop + offset)
                known = found.get((access.storage, axis), own)
                first, end = min(own.start, known.start), max(own.stop, known.stop)
                found[access.storage, axis] = range(first, end)
    return found


def fewest_points(program: Program, axis: str) -> int:
    """In a smaller domain, an access near one edge would go past the halo at the other."""
    fewest = program.fewest_levels if axis == "K" else 1
    for access in accesses(program):
        if axis in access.storage.axes and (offset := access.offset(axis)) is not None:
            starts, ends = zip(*access.limits(axis), strict=True)
            low, high = access.storage.halo(axis)
            below = [-start.offset - offset - low for start in starts]
            above = [end.offset + offset - high for end in ends]
            # A limit that counts from the halo's own edge holds at any size.
            if not any(n <= 0 for n, at in zip(below, starts, strict=True) if not at.from_top):
                fewest = max(fewest, -max(starts).offset - offset - low)
            if not any(n <= 0 for n, at in zip(above, ends, strict=True) if at.from_top):
                fewest = max(fewest, min(ends).offset + offset - high)
    return fewest
