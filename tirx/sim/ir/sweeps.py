"""Reads that sweep a tile, as `tile[y, j]` does for each `j` in turn.

Only an index that all threads share changes, so each read is the first one moved along, and its
addresses need not be worked out and checked again.
"""

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from tirx.sim.core import memory
from tirx.sim.core.access import Access
from tirx.sim.core.machine import Component, Group, Machine, Touch
from tirx.sim.core.values import Values, row_major, uniform

_KEPT = 8
_ZERO = uniform(np.int64(0))


class _Moved(Touch):
    """It makes no array of its own until an observer asks for one."""

    def __init__(self, start: Touch, group: Group, access: Access, distance: int) -> None:
        span = start.span[0] + distance, start.span[1] + distance
        super().__init__(
            group, start.allocation, access, group.ids, start.offsets, span, start.owners
        )
        self._start, self._distance = start, distance

    @cached_property
    def offsets(self) -> Values:
        return self._offsets + self._distance

    @property
    def parted_pieces(self) -> tuple[Values, int]:
        return self._start.pieces, self._distance // self.unit


class Sweeps(Component):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        # An array that has been read from a register never changes, so it is known by its `id`.
        self.starts: dict[Hashable, tuple[list[Values], Touch | None]] = {}

    def touch(
        self, group: Group, base: Values, indices: list[Values], shape: list[Values], access: Access
    ) -> Touch | None:
        """That of a legal read by all threads, whose other indices have been seen before."""
        varying = tuple(id(index) * index.ndim for index in indices)
        if base.ndim or all(varying) or not any(varying) or not group.is_everyone:
            return None
        shared = [_ZERO if index.ndim else index for index in indices]
        if (distance := row_major(_ZERO, shared, shape, access.size)) is None:
            return None
        key = int(base), access.size, varying, *map(int, shape)
        is_new = key not in self.starts
        _, start = self.starts.pop(key, (None, None))
        if not is_new and start is None:
            own = [index if index.ndim else _ZERO for index in indices]
            if (addresses := row_major(base, own, shape, access.size)) is not None:
                start = memory.plain_touch(group, group.ids, addresses, access)
        self.starts[key] = indices, start
        if len(self.starts) > _KEPT:
            del self.starts[next(iter(self.starts))]
        if start is None or start.span[1] + distance + access.size > start.allocation.size:
            return None
        return _Moved(start, group, access, int(distance))
