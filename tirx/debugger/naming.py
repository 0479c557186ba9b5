"""Which element of which tensor a byte is, by the names and the layouts that the user gave."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tirx import ir
from tirx.arith import evaluate
from tirx.arith.arrays import numpy_type
from tirx.debugger.symbols import Symbols
from tirx.debugger.tiles import TENSOR_MEMORY, Index, Tile, tile_of
from tirx.driver.arguments import bind
from tirx.sim.core.allocation import Allocation


class Holder(NamedTuple):
    """A tensor, and where it starts in its allocation."""

    tile: Tile
    start: int
    is_users: bool


class Naming:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols, replay = symbols, symbols.replay
        values = bind(replay.module, replay.args).values
        self._sizes = {var: value for var, value in values.items() if isinstance(value, int)}
        self.tile = cache(self._tile)
        # Passes make a tensor anew, but keep its name and its place.
        self._declared = {(each.name, each.loc): each for each in symbols.definitions}

    def _tile(self, tensor: ir.Tensor) -> Tile | None:
        name = self._symbols.name_of(tensor)
        return tile_of(self._symbols.replay, tensor, name, lambda e: evaluate(e, self._sizes))

    def holder(self, allocation: Allocation, offset: int) -> Holder:
        if allocation.naming:
            return Holder(TENSOR_MEMORY, 0, True)
        symbols = self._symbols
        parts = [(p.tensor, p.start) for p in allocation.parts if 0 <= offset - p.start < p.size]
        parts.sort(key=lambda part: not symbols.is_users(part[0]))
        for tensor, start in (*parts, (allocation.tensor, 0)):
            if tensor is not None and tensor not in symbols.definitions:
                declared = self._declared.get((tensor.name, tensor.loc))
                tensor = declared if isinstance(declared, ir.Tensor) else tensor
            if tensor is not None and (tile := self.tile(tensor)):
                return Holder(tile, start, allocation.owner != "thread" or symbols.is_users(tensor))
        is_users = allocation.owner != "thread" or symbols.is_users(allocation.tensor)
        return Holder(_flat(allocation), 0, is_users)

    def element(self, allocation: Allocation, offset: int, rank: int) -> tuple[Holder, Index]:
        """Padding has no index, so it is named by its place in the allocation."""
        holder = self.holder(allocation, offset)
        if (index := holder.tile.index_at(offset - holder.start, rank)) is not None:
            return holder, index
        flat = _flat(allocation)
        return Holder(flat, 0, holder.is_users), (offset // flat.dtype.itemsize,)


def _flat(allocation: Allocation) -> Tile:
    tensor = allocation.tensor
    dtype = np.dtype(np.uint8) if tensor is None else numpy_type(tensor.dtype)
    return Tile(allocation.name, dtype, (allocation.size // dtype.itemsize,))
