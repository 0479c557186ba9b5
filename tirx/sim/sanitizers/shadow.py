"""What one launch has done with an allocation."""

import numpy as np

from tirx.sim.core.allocation import Allocation
from tirx.sim.core.values import Values
from tirx.sim.sanitizers.history import TIME_SHIFT
from tirx.sim.sanitizers.tables import Accesses, Log, Summary, Table
from tirx.sim.sync.clocks import Clocks

_NEVER = np.iinfo(np.int64).max


class Shadow:
    def __init__(self, allocation: Allocation, is_summarized: bool) -> None:
        self.allocation = allocation
        self.writes = Accesses(allocation, Table, is_summarized)
        self.reads, self.strong_reads, self.strong_writes = (
            Accesses(allocation, Log, is_summarized) for _ in range(3)
        )
        self.has_narrow_scopes = False
        self.releases: Values | None = None  # for each word, its chain in `Flags`

    def make_room(self, log: Log, summary: Summary | None, clocks: Clocks) -> None:
        """Drop the pending accesses that all threads come after, or that have been overwritten."""
        machine = clocks.machine
        if summary and log.is_large and log.tidied_at != clocks.version:
            floor, log.tidied_at = clocks.floor(machine.living), clocks.version
            log.forget(np.array([floor[np.flatnonzero(summary.latest.max(axis=0))].min()]), 63)
        if not log.is_full:
            return
        if self.allocation.owner and self.writes.tables:
            log.forget(self._overwritten(len(machine.blocks)), 4)
        if log.is_half_full:
            log.file()

    def _overwritten(self, blocks: int) -> Values:
        """For each 16 bytes, a time by which all blocks had last written what they ever did."""
        times = np.full(self.allocation.pitch // 16, _NEVER)
        for table in self.writes.tables.values():
            latest = table.latest.reshape(blocks, -1)
            oldest = np.where(latest == 0, _NEVER, latest).min(axis=0)
            if table.unit > 16:
                oldest = oldest.repeat(table.unit // 16)
            np.minimum(times, oldest.reshape(len(times), -1).min(axis=1), out=times)
        by_then: Values = times >> TIME_SHIFT
        return by_then
