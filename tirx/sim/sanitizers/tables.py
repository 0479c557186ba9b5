"""Tables of the accesses to an allocation: each piece's last write, and all reads since.

There is a table for each kind and width of access, so that a wide one stays one piece.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tirx.sim.core.allocation import Allocation
from tirx.sim.core.values import Values, all_of, any_of, least
from tirx.sim.sanitizers.history import TIME_SHIFT, WHO
from tirx.sim.sync.clocks import widened

_PAGES = 256
_MOST_PENDING, _MOST_DISPLACED = 1 << 22, 1 << 22

Matches = tuple[Values, Values]  # indices into some flat pieces, and a record for each


class Summary:
    """For each page of a block's memory and each agent, its last access in any block.

    Blocks mostly run in step, so this can show that an access conflicts with nothing at the cost
    of a few pages, however many threads make it.
    """

    def __init__(self, size: int) -> None:
        self.shift = max((size - 1) // _PAGES, 15).bit_length()
        self.latest = np.zeros(((size >> self.shift) + 1, 0), np.int32)
        self.newest = 0  # the latest time on any page

    def _pages(self, span: tuple[int, int]) -> slice:
        return slice(span[0] >> self.shift, (span[1] - 1 >> self.shift) + 1)

    def note(self, span: tuple[int, int], agents: Values | slice, time: int, width: int) -> None:
        if width > self.latest.shape[1]:
            self.latest = widened(self.latest, width)
        self.latest[self._pages(span), agents] = self.newest = time

    def is_before(self, span: tuple[int, int], floor: Values) -> bool:
        if not (floor := floor[: self.latest.shape[1]]).size:
            return True
        return self.newest <= least(floor) or all_of(self.latest[self._pages(span)] <= floor)


class Table:
    """The latest record for each piece of `unit` bytes."""

    def __init__(self, allocation: Allocation, unit: int) -> None:
        self.allocation, self.unit = allocation, unit
        self.latest = np.zeros((len(allocation.data) + 127) // 128 * 128 // unit, np.int64)
        self.span = allocation.size, 0  # of the offsets that it has

    def overlaps(self, span: tuple[int, int]) -> bool:
        return span[0] < self.span[1] and self.span[0] < span[1]

    def _cover(self, span: tuple[int, int]) -> None:
        if span[0] < self.span[0] or span[1] > self.span[1]:
            self.span = min(self.span[0], span[0]), max(self.span[1], span[1])

    def add(self, pieces: Values, records: Values, span: tuple[int, int]) -> None:
        self._cover(span)
        self.latest[pieces] = records

    def at(self, table: Values, pieces: Values, size: int) -> Values:
        """A row of `table` for each piece of `size` bytes."""
        if size > self.unit:
            return table.reshape(-1, size // self.unit).take(pieces, axis=0)
        return table.take(pieces // (self.unit // size) if size < self.unit else pieces)[:, None]

    def matches(self, pieces: Values, size: int, owners: Values) -> Iterator[Matches]:
        """The records of some pieces. A run of equal ones for one owner is given once."""
        found = self.at(self.latest, pieces, size)
        width, found = found.shape[1], found.ravel()
        is_new = found != 0
        if any_of(is_new):
            repeats = found[1:] == found[:-1]
            repeats[width - 1 :: width] &= owners[1:] == owners[:-1]
            is_new[1:] &= ~repeats
            at = is_new.nonzero()[0]
            yield at // width, found[at]


class _Pending(NamedTuple):
    pieces: Values
    further: int  # to be added to each piece
    who: Values
    span: tuple[int, int]
    time: int


class Log(Table):
    """Keeps every agent's latest record for each piece, as reads and atomics need.

    Accesses are filed only when another has to be compared with them. By then a barrier has
    usually made that needless.
    """

    def __init__(self, allocation: Allocation, unit: int) -> None:
        super().__init__(allocation, unit)
        self.pending: list[_Pending] = []
        self.pending_size = 0
        self.tidied_at = -1  # the version of the clocks
        self.displaced: list[tuple[Values, Values]] = []  # pieces and records
        self.displaced_size = 0
        self.is_crowded = np.zeros(len(self.latest), bool)

    @property
    def is_large(self) -> bool:
        return self.pending_size > _MOST_PENDING // 16

    @property
    def is_full(self) -> bool:
        return self.pending_size > _MOST_PENDING

    @property
    def is_half_full(self) -> bool:
        return self.pending_size > _MOST_PENDING // 2

    def defer(
        self, pieces: Values, further: int, who: Values, span: tuple[int, int], time: int
    ) -> None:
        self._cover(span)
        self.pending.append(_Pending(pieces, further, who, span, time))
        self.pending_size += pieces.size + 1024

    def forget(self, times: Values, shift: int) -> None:
        """Drop what is pending from before `times`, which has one for each page of offsets."""
        self.pending = [
            each
            for each in self.pending
            if each.time > times[each.span[0] >> shift : (each.span[1] - 1 >> shift) + 1].min()
        ]
        self.pending_size = sum(each.pieces.size + 1024 for each in self.pending)

    def file(self) -> None:
        latest = self.latest
        for pieces, further, who, _, time in self.pending:
            if (pieces := pieces + further).shape != who.shape:
                pieces, who = np.broadcast_arrays(pieces, who)
            pieces = pieces.ravel()
            records, before = who.ravel() + (time << TIME_SHIFT), latest.take(pieces)
            if any_of(before):
                self._displace(pieces, before, (before != 0) & ((before ^ records) & WHO != 0))
            latest[pieces] = records
            self._displace(pieces, records, latest.take(pieces) != records)
        self.pending, self.pending_size = [], 0

    def _displace(self, pieces: Values, records: Values, chosen: Values) -> None:
        if any_of(chosen):
            self.displaced.append((pieces := pieces[chosen], records[chosen]))
            self.is_crowded[pieces] = True
            self.displaced_size += len(pieces)
            if self.displaced_size > _MOST_DISPLACED + len(self.latest):
                self._thin_out()

    def _thin_out(self) -> None:
        """Past the limit, a piece keeps only its earliest record besides its latest."""
        earliest = np.zeros_like(self.latest)
        for pieces, records in reversed(self.displaced):
            earliest[pieces[::-1]] = records[::-1]
        self._keep(kept := earliest.nonzero()[0], earliest[kept])

    def _keep(self, pieces: Values, records: Values) -> None:
        self.displaced, self.displaced_size = [(pieces, records)], len(pieces)

    def matches(self, pieces: Values, size: int, owners: Values) -> Iterator[Matches]:
        self.file()
        yield from super().matches(pieces, size, owners)
        if self.displaced and self.at(self.is_crowded, pieces, size).any():
            self._keep(*map(np.concatenate, zip(*self.displaced, strict=True)))
            ((theirs, records),), unit = self.displaced, max(size, self.unit)
            positions = np.zeros(len(self.latest) * self.unit // unit, np.int32)
            positions[pieces // (unit // size)] = np.arange(1, len(pieces) + 1)
            found = positions.take(theirs // (unit // self.unit))
            at = found.nonzero()[0]
            yield found[at] - 1, records[at]

    def erase(self, pieces: Values, size: int) -> None:
        """A write has been compared with these, so it stands for them from now on."""
        if size >= self.unit:
            parts = size // self.unit
            self.latest.reshape(-1, parts)[pieces] = 0
            if self.displaced and self.at(self.is_crowded, pieces, size).any():
                self.is_crowded.reshape(-1, parts)[pieces] = False
                ((theirs, records),) = self.displaced
                kept = self.is_crowded.take(theirs)
                self._keep(theirs[kept], records[kept])


class Accesses:
    """Those of one kind, of all widths."""

    def __init__(self, allocation: Allocation, table: type[Table], is_summarized: bool) -> None:
        self.allocation, self._table = allocation, table
        self.tables: dict[int, Table] = {}
        self.summary = Summary(allocation.size) if is_summarized else None

    def of_width(self, size: int) -> Table:
        if size not in self.tables:
            self.tables[size] = self._table(self.allocation, size)
        return self.tables[size]
