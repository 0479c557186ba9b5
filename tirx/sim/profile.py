"""Counts, for each source line, what decides a kernel's speed on a GPU."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Location
from tirx.sim.core.machine import Group, Instruction, Observer, Touch
from tirx.sim.core.values import Values

_SECTOR, _BANKS, _WORD = 32, 32, 4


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


class Profiler(Observer):
    def __init__(self, kernels_only: bool) -> None:
        self._kernels_only = kernels_only
        self._runs: dict[Instruction, Counter[str]] = defaultdict(Counter)
        self.counts: dict[Location | None, Counter[str]] = defaultdict(Counter)  # by access
        self.fewest_sectors: dict[Location | None, float] = defaultdict(float)  # if coalesced

    def executed(self, group: Group, instruction: Instruction) -> None:
        if group.machine.is_host and self._kernels_only:
            return
        warps = group.warps
        self._runs[instruction].update(executions=len(warps), warp_executions=_distinct(warps))

    def branched(self, group: Group, holds: Values, loc: Location | None) -> None:
        warps = group.warps
        self.counts[loc]["divergent_branches"] += len(np.intersect1d(warps[holds], warps[~holds]))

    def accessed(self, touch: Touch) -> None:
        group, allocation, access = touch.group, touch.allocation, touch.access
        if group.machine.is_host or allocation.owner == "thread" or allocation.is_in_constant_bank:
            return
        if access.is_bulk or allocation.naming:
            return
        offsets, ids = (each.ravel() for each in np.broadcast_arrays(touch.offsets, touch.ids))
        width = access.size * len(ids) // len(np.unique(ids))  # a vector is one request
        warps, counts = group.machine.places["warps"][ids], self.counts[access.loc]
        if not allocation.owner:
            sectors = np.unique((warps << 40) + offsets // _SECTOR)
            counts.update(global_requests=_distinct(np.sort(warps)), sectors=len(sectors))
            self.fewest_sectors[access.loc] += len(ids) * access.size / _SECTOR
            return
        # Wide accesses are served a half or a quarter of the warp at a time.
        lanes = ids % group.machine.geometry.threads % WARP_SIZE
        phases = warps * WARP_SIZE + lanes * max(width // _WORD, 1) // WARP_SIZE
        words = offsets // _WORD + np.arange(max(access.size // _WORD, 1))[:, None]
        wanted = np.unique((phases << 32) + words)
        banks, depth = np.unique((wanted >> 32) * _BANKS + wanted % _BANKS, return_counts=True)
        starts = np.flatnonzero(np.diff(banks // _BANKS, prepend=-1))
        passes = np.maximum.reduceat(depth, starts) if starts.size else starts
        counts.update(
            shared_requests=_distinct(np.sort(warps)), bank_conflicts=int((passes - 1).sum())
        )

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
