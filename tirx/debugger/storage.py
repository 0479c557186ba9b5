"""What a name in a stopped kernel can stand for: a register, or some elements of a tensor."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from tirx import ir
from tirx.debugger.moment import MBarrier, Moment
from tirx.debugger.movements import key_of
from tirx.debugger.tiles import Tile
from tirx.diagnostics import error
from tirx.ir.layout import MEMORY
from tirx.sim.core.allocation import Allocation
from tirx.sim.core.values import Values

Axis = Values | range  # an index for each thread, or one that is left open


class Place(NamedTuple):
    """Some bytes of a register or of an allocation, in any run."""

    key: Hashable  # a variable, or what an allocation goes by
    owner: int  # a thread, a block, or 0 for global memory
    offset: int
    size: int


@dataclass(frozen=True, eq=False)
class Scalar:
    name: str
    var: ir.Var
    moment: Moment
    threads: Values
    values: Values

    @property
    def is_unset(self) -> bool:
        written = self.moment.register((self.var, "written"), self.threads)
        return written is not None and not written[0]

    @property
    def place(self) -> Place:
        return Place(self.var, int(self.threads[0]), 0, self.values[..., 0].nbytes)


@dataclass(frozen=True, eq=False)
class Region:
    """Elements of a tensor, as each of some threads sees it."""

    tile: Tile
    moment: Moment
    threads: Values
    allocation: Allocation
    owners: Values
    starts: Values  # the tensor's offset in its allocation
    index: tuple[Axis, ...]
    tensor: ir.Tensor | None = None

    @staticmethod
    def whole(
        tile: Tile, moment: Moment, threads: Values, addresses: Values, tensor: ir.Tensor | None
    ) -> "Region":
        index = tuple(map(range, tile.shape))
        return Region(tile, moment, threads, *moment.locate(addresses, threads), index, tensor)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.index if isinstance(axis, range))

    @property
    def is_whole(self) -> bool:
        return self.shape == self.tile.shape

    @property
    def name(self) -> str:
        if self.is_whole:
            return self.tile.name
        return self.tile.describe([a if isinstance(a, range) else int(a[0]) for a in self.index])

    def seen_as(self, tile: Tile) -> "Region":
        """All of the same storage, in another layout."""
        return replace(self, tile=tile, index=tuple(map(range, tile.shape)))

    def __getitem__(self, keys: tuple[Values | int | slice, ...]) -> "Region":
        open_axes = [at for at, axis in enumerate(self.index) if isinstance(axis, range)]
        if len(keys) > len(open_axes):
            message = f"`{self.name}` takes {len(open_axes)} indices at most, not {len(keys)}"
            raise error("rank-mismatch", message)
        index = list(self.index)
        for at, key in zip(open_axes, keys, strict=False):
            axis = index[at]
            assert isinstance(axis, range)
            if isinstance(key, slice):
                index[at] = axis[key]
                continue
            key = np.broadcast_to(key, self.threads.shape).astype(np.int64)
            if (outside := (key < 0) | (key >= len(axis))).any():
                message = (
                    f"`{self.name}` has shape {self.shape}, so it has no index {key[outside][0]}"
                )
                raise error("out-of-bounds", message)
            index[at] = axis.start + key
        return replace(self, index=tuple(index))

    def _indices(self) -> list[Values]:
        who = slice(1) if self.shape else slice(None)
        grid = iter(np.ix_(*(axis for axis in self.index if isinstance(axis, range))))
        return [next(grid) if isinstance(axis, range) else axis[who] for axis in self.index]

    def locations(self) -> tuple[Values, Values]:
        """Owners and offsets: of each thread's element, or else of all the first thread's."""
        who = slice(1) if self.shape else slice(None)
        offsets, holders = self.tile.places(self._indices())
        owners = self.owners[who]
        if (sharers := self.tile.sharers) > 1 and self.allocation.owner == "thread":
            owners = owners - owners % self.moment.launch.geometry.threads % sharers + holders
        owners, offsets = np.broadcast_arrays(owners, self.starts[who] + offsets)
        return owners, offsets

    def read(self) -> tuple[Values, Values]:
        """The elements, and which of them nothing has written."""
        values, unwritten = self.moment.read(self.allocation, *self.locations(), self.tile.dtype)
        if self.tile.bits == 4:
            along = self.tile.along(self._indices())
            codes = values.view(np.uint8) >> along.get("TCol", along[MEMORY]) % 2 * 4 & 0x0F
            values = codes.astype(np.uint8).view(self.tile.dtype)
        return values, unwritten

    @property
    def place(self) -> Place:
        """Of the first element."""
        owner, offset = (int(each.flat[0]) for each in self.locations())
        return Place(key_of(self.allocation), owner, offset, self.tile.dtype.itemsize)

    @property
    def mbarrier(self) -> MBarrier | None:
        """The one that an element is."""
        _, owner, offset, size = self.place
        for (block, address), state in self.moment.mbarriers.items() if size == 8 else ():
            if block == owner and self.moment.memory.split(address) == (self.allocation, offset):
                return state
        return None

    def unswizzled(self) -> "Region":
        """A tile with no layout of its own is swizzled if TMA or a tensor core takes it to be."""
        tile, start = self.tile, int(self.starts[0])
        if tile.iters or tile.swizzle or self.allocation.owner != "block":
            return self
        inside = range(start, start + prod(tile.shape) * tile.dtype.itemsize)
        key = key_of(self.allocation)
        found = [each for each in self.moment.swizzles if each.key is key and each.start in inside]
        if not found:
            return self
        width = max(found, key=lambda each: each.is_write).width
        # A swizzle goes by the bits of the whole offset.
        moved = replace(tile, shifts=((MEMORY, start // tile.dtype.itemsize),))
        return replace(self, tile=moved.swizzled(width), starts=self.starts - start)
