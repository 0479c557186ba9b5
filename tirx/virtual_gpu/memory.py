"""The simulated GPU's memory.

Each block has a window of the simulator's addresses to itself, for as long as it lives. So a
pointer means the same in every launch, even one kept in a tensor, and an overrun meets nothing.
"""

from collections import deque
from dataclasses import dataclass
from itertools import count

import numpy as np

from tirx.sim.core.addresses import WINDOW_SHIFT, window_base
from tirx.sim.core.allocation import Allocation, fresh_bytes, host_bytes
from tirx.sim.core.space import AddressSpace

# Above the windows of a module's own variables, and above every address of the host.
_FIRST_WINDOW, _LAST_WINDOW = 1 << 14, 1 << 18
# More is left as the system gives it, so that a large workspace costs only what is used.
LARGEST_POISONED = 256 << 20


def is_on_device(address: int) -> bool:
    return _FIRST_WINDOW <= address >> WINDOW_SHIFT < _LAST_WINDOW


@dataclass
class Block:
    host_address: int
    size: int
    owner: object = None  # what keeps the host's memory alive, if we have to


class DeviceMemory:
    def __init__(self) -> None:
        self.blocks: dict[int, Block] = {}  # by address
        self._unused, self._freed = count(_FIRST_WINDOW), deque[int]()

    @property
    def used_bytes(self) -> int:
        return sum(block.size for block in list(self.blocks.values()))

    def map(self, block: Block) -> int:
        """An address is used again only once all have been, so that a dangling pointer shows."""
        window = next(self._unused)
        address = window_base(window) if window < _LAST_WINDOW else self._freed.popleft()
        self.blocks[address] = block
        return address

    def allocate(self, size: int) -> int:
        """What has not been written reads as NaN, or as -1."""
        data = fresh_bytes(size) if size <= LARGEST_POISONED else np.empty(size, np.uint8)
        return self.map(Block(data.ctypes.data, size, data))

    def free(self, address: int) -> None:
        if self.blocks.pop(address, None):
            self._freed.append(address)

    def on_host(self, address: int, size: int = 0) -> int:
        """Where the bytes at a host or device address really are."""
        if not is_on_device(address):
            return address
        base = window_base(address >> WINDOW_SHIFT)
        block = self.blocks.get(base)
        if block is None or not 0 <= address - base <= block.size - size:
            raise IndexError(f"the simulated GPU has no {size:,} bytes at {address:#x}")
        return block.host_address + address - base


class ModuleSpace(AddressSpace):
    """A module's variables, and the device's blocks as one launch sees them."""

    def __init__(self, memory: DeviceMemory) -> None:
        super().__init__()
        self._memory, self._reached = memory, dict[int, Allocation]()

    def name(self, address: int, name: str, itemsize: int) -> None:
        """Findings call a block by the first parameter that leads to it."""
        if (base := window_base(address >> WINDOW_SHIFT)) not in self._reached:
            self._reach(base, name, itemsize)

    def _reach(self, base: int, name: str, itemsize: int) -> None:
        if block := self._memory.blocks.get(base):
            data = host_bytes(block.host_address, block.size)
            self._reached[base] = Allocation(name, data, block.size, itemsize=itemsize)

    def nearest(self, address: int) -> tuple[Allocation, int]:
        if is_on_device(address):
            if (base := window_base(address >> WINDOW_SHIFT)) not in self._reached:
                self._reach(base, "global memory", 1)
            if base in self._reached:
                return self._reached[base], base
        return super().nearest(address)

    def end_launch(self) -> None:
        self.end_blocks()
        self._reached.clear()
