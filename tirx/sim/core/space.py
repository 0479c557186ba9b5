"""Which allocation is at which address."""

from bisect import bisect_right
from collections.abc import Callable
from copy import copy
from itertools import count

import numpy as np

from tirx.sim.core.addresses import (
    PER_BLOCK_WINDOWS,
    SHARED_BASE,
    SHARED_WINDOW,
    WINDOW_SHIFT,
    in_block,
    window_base,
)
from tirx.sim.core.allocation import Allocation, fresh_bytes
from tirx.sim.core.values import Values, uniform

NOWHERE = Allocation("", fresh_bytes(0), 0)


class AddressSpace:
    def __init__(self) -> None:
        self._at: dict[int, Allocation] = {}  # by the address of its first byte
        self._windows: dict[object, int] = {}
        self._unused = {True: count(SHARED_WINDOW + 1), False: count(PER_BLOCK_WINDOWS)}
        self._shared: list[int] = []  # the shared allocations' addresses, rising
        self._borders: list[int] = []  # halfway between those

    @property
    def allocations(self) -> list[Allocation]:
        return list(self._at.values())

    def address(self, key: object, is_per_block: bool = False) -> Values:
        """Where the allocation that goes by `key` is, or will be, if it is not shared."""
        if key not in self._windows:
            self._windows[key] = next(self._unused[is_per_block])
        return uniform(np.int64(window_base(self._windows[key])))

    def place(self, key: object, allocation: Allocation) -> Values:
        """Give `allocation` a window. It replaces the last one placed under `key`."""
        address = self.address(key, allocation.owner == "block")
        self._at[int(address)] = allocation
        return address

    def place_shared(self, start: int, allocation: Allocation) -> Values:
        """`start` comes from `shared_layout`. The address is that in the cluster's first block."""
        self._at[SHARED_BASE + start] = allocation
        self._shared = sorted({*self._shared, SHARED_BASE + start})
        ends = [address + self._at[address].size for address in self._shared]
        self._borders = [(a + b) // 2 for a, b in zip(ends, self._shared[1:], strict=False)]
        return uniform(np.int64(SHARED_BASE + start))

    def with_copies(self, copy_of: Callable[[Allocation], Allocation]) -> "AddressSpace":
        """One in which the same addresses lead to other allocations."""
        made = copy(self)
        made._at = {address: copy_of(each) for address, each in self._at.items()}
        return made

    def end_blocks(self) -> None:
        """The memory of blocks and threads goes."""
        self._at = {address: each for address, each in self._at.items() if not each.owner}
        self._shared, self._borders = [], []

    def nearest(self, address: int) -> tuple[Allocation, int]:
        """The allocation that an address with no rank is meant for, and where that starts."""
        base = window_base(address >> WINDOW_SHIFT)
        if base == SHARED_BASE and self._shared:
            base = self._shared[bisect_right(self._borders, address)]
        return self._at.get(base, NOWHERE), base

    def nearest_bases(self, addresses: Values) -> Values:
        bases: Values = (2 * (addresses >> WINDOW_SHIFT) + 1) << WINDOW_SHIFT - 1
        if not self._shared:
            return bases
        shared = np.take(self._shared, np.searchsorted(self._borders, addresses, side="right"))
        return np.where(bases == SHARED_BASE, shared, bases)

    def split(self, address: int) -> tuple[Allocation, int]:
        """An allocation, and an offset in one copy of it."""
        window = address >> WINDOW_SHIFT
        if window < PER_BLOCK_WINDOWS and address >= window_base(window):
            address = int(in_block(np.asarray(address), np.asarray(0)))
        allocation, base = self.nearest(address)
        return allocation, address - base

    def describe(self, address: int) -> str:
        allocation, offset = self.split(address)
        return allocation.describe(offset)
