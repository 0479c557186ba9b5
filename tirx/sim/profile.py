"""Counts, for each source line, what decides a kernel's speed on a GPU."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Location
from tirx.sim.core.access import READ, WRITE
from tirx.sim.core.machine import Event, Group, Instruction, Observer, Touch
from tirx.sim.core.values import Values, run_starts
from tirx.sim.ptx.products import Multiplied

SECTOR, BANKS, WORD = 32, 32, 4


@dataclass(frozen=True)
class LineProfile:
    """A request is one warp's execution of one access."""

    path: str
    line: int
    executions: int = 0  # by threads
    warp_executions: int = 0
    divergent_branches: int = 0  # how often a warp split here
    global_requests: int = 0
    sectors: int = 0  # of 32 bytes, summed over the global requests
    shared_requests: int = 0
    bank_conflicts: int = 0  # extra passes, summed over the shared requests

    @property
    def sectors_per_request(self) -> float:
        return self.sectors / self.global_requests if self.global_requests else 0.0


@dataclass
class Totals:
    """Of a whole run. Bytes are those asked for, so a cache would spare a GPU some of them."""

    global_read: int = 0
    global_written: int = 0
    shared_read: int = 0
    shared_written: int = 0
    tensor_memory_read: int = 0
    tensor_memory_written: int = 0
    float_operations: int = 0
    matrix_operations: int = 0

    @property
    def intensity(self) -> float:
        """Operations for each byte of global memory."""
        moved = self.global_read + self.global_written
        return (self.float_operations + self.matrix_operations) / moved if moved else 0.0


def phases_of(lanes: Values, width: int) -> Values:
    """Wide accesses of shared memory are served a half or a quarter of the warp at a time."""
    return np.asarray(lanes * max(width // WORD, 1) // WARP_SIZE)


class Profiler(Observer):
    def __init__(self, kernels_only: bool) -> None:
        self._kernels_only = kernels_only
        self._runs: dict[Instruction, Counter[str]] = defaultdict(Counter)
        self.counts: dict[Location | None, Counter[str]] = defaultdict(Counter)  # by access
        self.fewest_sectors: dict[Location | None, float] = defaultdict(float)  # if coalesced
        self.totals = Totals()

    def executed(self, group: Group, instruction: Instruction) -> None:
        if group.machine.is_host and self._kernels_only:
            return
        warps = group.warps
        self._runs[instruction].update(executions=len(warps), warp_executions=_distinct(warps))
        self.totals.float_operations += instruction.operations * len(warps)

    def happened(self, event: Event) -> None:
        if isinstance(event, Multiplied):
            self.totals.matrix_operations += event.operations

    def branched(self, group: Group, holds: Values, loc: Location | None) -> None:
        warps = group.warps
        self.counts[loc]["divergent_branches"] += len(np.intersect1d(warps[holds], warps[~holds]))

    def accessed(self, touch: Touch) -> None:
        group, allocation, access = touch.group, touch.allocation, touch.access
        if allocation.owner == "thread" or allocation.is_in_constant_bank:
            return
        if access.moves_data and not (group.machine.is_host and self._kernels_only):
            self._count_bytes(touch)
        if group.machine.is_host or access.is_bulk or allocation.naming:
            return
        offsets, ids = (each.ravel() for each in np.broadcast_arrays(touch.offsets, touch.ids))
        width = access.size * len(ids) // len(np.unique(ids))  # a vector is one request
        warps, counts = group.machine.places["warps"][ids], self.counts[access.loc]
        if not allocation.owner:
            sectors = np.unique((warps << 40) + offsets // SECTOR)
            counts.update(global_requests=_distinct(np.sort(warps)), sectors=len(sectors))
            self.fewest_sectors[access.loc] += len(ids) * access.size / SECTOR
            return
        lanes = ids % group.machine.geometry.threads % WARP_SIZE
        phases = warps * WARP_SIZE + phases_of(lanes, width)
        words = offsets // WORD + np.arange(max(access.size // WORD, 1))[:, None]
        wanted = np.unique((phases << 32) + words)
        banks, depth = np.unique((wanted >> 32) * BANKS + wanted % BANKS, return_counts=True)
        starts = np.flatnonzero(np.diff(banks // BANKS, prepend=-1))
        passes = np.maximum.reduceat(depth, starts) if starts.size else starts
        counts.update(
            shared_requests=_distinct(np.sort(warps)), bank_conflicts=int((passes - 1).sum())
        )

    def _count_bytes(self, touch: Touch) -> None:
        allocation, access, group = touch.allocation, touch.access, touch.group
        size = access.size * np.broadcast(touch.offsets, touch.ids).size
        if group.may_repeat and access.kind is READ:  # a multicast reads once for all its blocks
            size = size * len(run_starts(group.ids)) // len(group.ids)
        level = "tensor_memory" if allocation.naming else "shared" if allocation.owner else "global"
        for way, unless in (("read", WRITE), ("written", READ)):
            if access.kind is not unless:
                vars(self.totals)[f"{level}_{way}"] += size

    def lines(self) -> list[LineProfile]:
        """A line runs as often as its busiest instruction, summed over the calls that led to it."""
        busiest: dict[tuple[str, int, Location | None], Counter[str]] = defaultdict(Counter)
        for instruction, runs in self._runs.items():
            if loc := instruction.loc:
                busiest[loc.path, loc.line, loc.inlined_from] |= runs
        totals: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
        for (path, line, _), runs in busiest.items():
            totals[path, line] += runs
        for loc, counts in self.counts.items():
            if loc:
                totals[loc.path, loc.line] += counts
        return [LineProfile(path, line, **totals[path, line]) for path, line in sorted(totals)]


def _distinct(rising: Values) -> int:
    return int(np.count_nonzero(np.diff(rising, prepend=-1)))
