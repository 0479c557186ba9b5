"""What has happened to each part of an allocation: finds data races and uninitialized reads.

For each cell we keep the last write and two reads, as records: the access's time, above whether it
was atomic, above the thread's number in the launch. A copy that has not landed is later than all.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tirx.arith.arrays import Values
from tirx.diagnostics.facts import Race
from tirx.sim.core.values import all_of

if TYPE_CHECKING:
    from tirx.sim.core.machine import Group
    from tirx.sim.core.memory import Access, Allocation

_THREAD, _ATOMIC, _TIME_SHIFT, _FLYING = (1 << 32) - 1, 1 << 32, 33, 1 << 62
_MOST_UNFILED = 1 << 20


class Shadow:
    def __init__(self, allocation: Allocation, unit: int) -> None:
        self.allocation, self.unit = allocation, unit  # bytes in a cell: the narrowest access
        self.cells = -(-len(allocation.data) // unit)
        self.written = np.zeros(self.cells, bool) if allocation.is_fresh else None
        self.forget_accesses()

    def forget_accesses(self) -> None:
        self.records: Values = None  # a row of writes and two of reads, once a kernel needs them
        self.history: dict[int, tuple[Access, int]] = {}  # with its instruction, by time
        # Reads are filed when a write needs them. By then a barrier has usually made them moot.
        self.unfiled: list[tuple[int, Values, Values]] = []
        self.unfiled_size = 0

    def forget_contents(self, group: Group) -> None:
        """A local array is declared again, as in a loop."""
        if self.written is not None:
            self.written.reshape(group.machine.size, -1)[group.ids] = False

    def is_written(self, cell: int) -> bool:
        return self.written is None or bool(self.written[cell])

    def read(self, group: Group, indices: Values, ids: Values, access: Access) -> None:
        cells, ids = self._cells(indices, ids, access)
        if stamp := self._stamp(group, access):
            if access.stage == "lands":
                self._file_reads(group)
                self.records[1:, cells] &= ~_FLYING
            else:
                self._check(group, cells, ids, access, self.records[0][cells])
            self.unfiled.append((stamp, cells, ids + group.machine.first_thread))
            self.unfiled_size += len(cells) + 256
            if self.unfiled_size > _MOST_UNFILED:
                self._file_reads(group)
        if not access.may_be_unwritten:
            self._check_written(group, cells, ids, access)

    def update(self, group: Group, indices: Values, ids: Values, access: Access) -> None:
        self._check_written(group, *self._cells(indices, ids, access), access)
        self.write(group, indices, ids, access, None)

    def write(
        self, group: Group, indices: Values, ids: Values, access: Access, values: Values
    ) -> None:
        """Threads that store the same value to one place do no harm, so that is no race."""
        cells, ids = self._cells(indices, ids, access)
        if self.written is not None and access.stage != "starts":
            self.written[cells] = True
        if not (stamp := self._stamp(group, access)):
            return
        writes, mine = self.records[0], stamp + group.machine.first_thread + ids
        if access.stage == "lands":
            writes[cells] = mine
            return
        self._file_reads(group)
        for reads in self.records[1:]:
            self._check(group, cells, ids, access, reads[cells])
        before, is_plain = writes[cells], values is not None and not access.stage
        if is_plain and before.any():
            same = self._same(self.allocation.view(access.dtype)[indices], values, len(cells))
            before = np.where(same & (before < _FLYING), 0, before)
        self._check(group, cells, ids, access, before)
        writes[cells] = mine
        if is_plain and not access.is_atomic and ((winners := writes[cells]) != mine).any():
            _, last, which = np.unique(indices[::-1], return_index=True, return_inverse=True)
            same = self._same(values[::-1][last][which][::-1], values, len(cells))
            self._check(group, cells, ids, access, np.where(same, 0, winners))

    def _same(self, a: Values, b: Values, cells: int) -> Values:
        """For each cell, whether two sets of elements have the same bits."""
        first, second = (np.ascontiguousarray(x).view(f"u{min(x.itemsize, 8)}") for x in (a, b))
        same = (first == second).reshape(len(a), -1).all(axis=1)
        return np.tile(same, cells // max(len(a), 1))

    def _cells(self, indices: Values, ids: Values, access: Access) -> tuple[Values, Values]:
        size = access.dtype.itemsize
        if size < self.unit:
            parts, self.unit = self.unit // size, size
            self.cells *= parts
            self.unfiled = [
                (stamp, _widened(cells, parts), np.tile(threads, parts))
                for stamp, cells, threads in self.unfiled
            ]
            if self.written is not None:
                self.written = np.repeat(self.written, parts)
            if self.records is not None:
                self.records = np.repeat(self.records, parts, axis=1)
        if size == self.unit:
            return indices, ids
        return _widened(indices, size // self.unit), np.tile(ids, size // self.unit)

    def _stamp(self, group: Group, access: Access) -> int:
        """A record for this access, less its thread; 0 if it cannot race."""
        machine, allocation = group.machine, self.allocation
        if machine.is_host or allocation.owner == "thread" or allocation.is_constant:
            return 0
        if self.records is None:
            self.records = np.zeros((3, self.cells), np.int64)
        machine.ordering.now += 1
        self.history[now := machine.ordering.now] = access, group.pc
        return (
            now << _TIME_SHIFT | _ATOMIC * access.is_atomic | _FLYING * (access.stage == "starts")
        )

    def _moot(self, group: Group) -> int:
        """Records below this come before everything that is yet to happen."""
        met = group.machine.ordering.all_met if self.allocation.owner == "block" else 0
        return met + 1 << _TIME_SHIFT

    def _file_reads(self, group: Group) -> None:
        latest, other = self.records[1:]
        for stamp, cells, threads in self.unfiled:
            if stamp >= self._moot(group):
                mine, before = stamp + threads, latest[cells]
                displaced = (before & (_THREAD | _FLYING) != threads) & (before != 0)
                other[cells[displaced]] = before[displaced]
                latest[cells] = mine
                # Of many readers we keep the first and the last, which are likeliest to be apart.
                if (lost := np.flatnonzero(latest[cells] != mine)[::-1]).size:
                    other[cells[lost]] = mine[lost]
        self.unfiled, self.unfiled_size = [], 0

    def _check(
        self, group: Group, cells: Values, ids: Values, access: Access, records: Values
    ) -> None:
        machine, moot = group.machine, self._moot(group)
        if records.max(initial=0) < moot or ("data-race", access.loc) in machine.run.findings:
            return
        suspect = (records >= moot) & (records & (_THREAD | _FLYING) != ids + machine.first_thread)
        if access.is_atomic:
            suspect &= records & _ATOMIC == 0
        if suspect.any():
            cells, ids, records = cells[suspect], ids[suspect], records[suspect]
            known = machine.ordering.knows(ids, records & _THREAD, records >> _TIME_SHIFT)
            if not known.all():
                at = np.argmin(known)
                self._report(group, int(cells[at]), int(ids[at]), access, int(records[at]))

    def _element(self, cell: int) -> str:
        offset, allocation = cell * self.unit, self.allocation
        if allocation.pages:
            offset = allocation.pages.offset_of(offset)
        return allocation.describe(offset % allocation.pitch if allocation.owner else offset)

    def _report(self, group: Group, cell: int, thread: int, access: Access, record: int) -> None:
        machine, time = group.machine, (record & ~_FLYING) >> _TIME_SHIFT
        earlier, earlier_pc = self.history[time]
        rival = (record & _THREAD) - machine.first_thread
        who, other, element = machine.describe(thread), machine.describe(rival), self._element(cell)
        threads, is_with_copy = machine.geometry.threads, bool(record & _FLYING)
        needs_barrier, loop = False, None
        if is_with_copy:
            clash = f"while a copy that {other} started has not been waited for"
            hint = "wait for the copy first; other threads then need a barrier too"
        else:
            clash = f"which {other} {earlier.verb} with nothing to order the two"
            if rival // threads != thread // threads:
                hint = "no barrier orders two blocks: give each its own elements, or use atomics"
            elif loop := machine.loop_between(earlier_pc, time, group.pc):
                hint = (
                    "put `T.cuda.cta_sync()` at the end of the loop, where every thread reaches it"
                )
                needs_barrier = True
            elif earlier.loc == access.loc:
                hint = "give each thread its own element, or use an atomic"
            else:
                hint, needs_barrier = "put `T.cuda.cta_sync()` between the two accesses", True
        related = [(earlier.loc, f"{other} {earlier.verb} `{element}` here")]
        related.append((loop, "that was in an earlier iteration of this loop"))
        message = f"{who} {access.verb} `{element}`, {clash}"
        facts = Race(needs_barrier, is_with_copy, earlier.stage == "lands", loop is not None)
        machine.run.report("data-race", access.loc, message, hint, related, facts)

    def _check_written(self, group: Group, cells: Values, ids: Values, access: Access) -> None:
        if self.written is not None and not all_of(written := self.written[cells]):
            at = np.argmin(written)
            who, element = group.machine.describe(int(ids[at])), self._element(int(cells[at]))
            message = f"{who} {access.verb} `{element}` before anything has been written to it"
            group.machine.run.report("uninitialized-read", access.loc, message)


def _widened(indices: Values, parts: int) -> Values:
    return (indices * parts + np.arange(parts)[:, None]).ravel()
