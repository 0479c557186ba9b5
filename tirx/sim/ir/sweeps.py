"""Reads that sweep a tile, as `tile[y, j]` does for each `j` in turn.

Only an index that all threads share changes, so each read is the first one moved along, and its
addresses need not be worked out and checked again.
"""

from collections.abc import Hashable
from typing import NamedTuple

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

    @property
    def offsets(self) -> Values:
        return self._offsets + self._distance

    @property
    def parted_pieces(self) -> tuple[Values, int]:
        return self._start.pieces, self._distance // self.unit


class _Start(NamedTuple):
    touch: Touch
    offset: int  # the part of its addresses that is due to the shared indices
    indices: list[Values]  # held, so that no other array gets the `id` of one


class Sweeps(Component):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.starts: dict[Hashable, _Start] = {}

    def touch(
        self, group: Group, base: Values, indices: list[Values], shape: list[Values], access: Access
    ) -> Touch | None:
        """That of a legal read by all threads, where some of the indices vary and some do not."""
        # An array that has been read from a register never changes, so it is known by its `id`.
        varying = tuple(id(index) if index.ndim else 0 for index in indices)
        if base.ndim or all(varying) or not any(varying) or not group.is_everyone:
            return None
        shared = [_ZERO if index.ndim else index for index in indices]
        if (offset := row_major(_ZERO, shared, shape, access.size)) is None:
            return None
        key = int(base), access.size, varying, *map(int, shape)
        if start := self.starts.get(key):
            distance, first = int(offset) - start.offset, start.touch
            if 0 <= distance <= first.allocation.size - first.span[1] - access.size:
                return _Moved(first, group, access, distance)
        if (addresses := row_major(base, indices, shape, access.size)) is None:
            return None
        touches = memory.locate(group, group.ids, addresses, access)
        if len(touches) != 1 or touches[0].where is not None:
            return None
        self.starts[key] = _Start(touches[0], int(offset), indices)
        if len(self.starts) > _KEPT:
            del self.starts[next(iter(self.starts))]
        return touches[0]
