"""A piece of memory, with the names that findings give to its bytes."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Literal

import numpy as np

from tirx import ir
from tirx.sim.core.pages import Pages
from tirx.sim.core.values import NumpyType, Values, uniform

WORD = 4  # local memory has each thread's first word, then each thread's second, and so on
_WIDEST_PIECE = 128
_UNWRITTEN = 0xFF  # NaN as any float and -1 as any integer, so that reading it shows


def host_bytes(address: int, size: int) -> Values:
    """Memory of this process, in place."""
    return np.asarray((ctypes.c_uint8 * size).from_address(address))


def fresh_bytes(size: int) -> Values:
    return np.full(size, _UNWRITTEN, np.uint8)


def unwritten(dtype: NumpyType) -> Values:
    return uniform(np.True_ if dtype.kind == "b" else fresh_bytes(dtype.itemsize).view(dtype)[0])


@dataclass(frozen=True)
class Part:
    """A tensor that is a piece of an allocation, as those of a pool are."""

    name: str
    start: int  # in bytes
    size: int
    itemsize: int
    shape: tuple[int, ...] | None
    tensor: ir.Tensor | None = field(default=None, compare=False)


@dataclass(eq=False)
class Allocation:
    """`size` bytes for everyone, or for each block or thread."""

    name: str
    data: Values  # bytes
    size: int
    owner: Literal["", "block", "thread"] = ""
    itemsize: int = 1  # with `shape`, for naming an element in a finding
    shape: tuple[int, ...] | None = None
    is_fresh: bool = False  # it starts unwritten
    is_constant: bool = False  # nothing writes it, so nothing races on it
    is_in_constant_bank: bool = False  # as a kernel's parameters are: no read of it is a request
    parts: tuple[Part, ...] = ()
    naming: Callable[[int], str] | None = None  # in place of all those, the words for a byte
    has_proxies: bool = True  # asynchronous work needs a fence to see what threads wrote
    pages: Pages | None = None  # if `data` holds only what has been touched
    tensor: ir.Tensor | None = None  # that it was made for
    _views: dict[NumpyType, Values] = field(default_factory=dict)

    @staticmethod
    def per_block(blocks: int, name: str, size: int) -> "Allocation":
        data = fresh_bytes(blocks * (size + -size % _WIDEST_PIECE))
        return Allocation(name, data, size, "block", is_fresh=True)

    @staticmethod
    def per_thread(threads: int, name: str, size: int) -> "Allocation":
        data = fresh_bytes(threads * (size + -size % WORD))
        return Allocation(name, data, size, "thread", is_fresh=True)

    @cached_property
    def pitch(self) -> int:
        """From one block's copy to the next."""
        return self.size + -self.size % _WIDEST_PIECE

    @cached_property
    def written(self) -> Values:
        """For each byte of `data`, 1 once the sanitizer has seen it written."""
        return np.zeros(len(self.data) + -len(self.data) % _WIDEST_PIECE, np.uint8)

    def view(self, dtype: NumpyType) -> Values:
        if dtype not in self._views:
            whole = len(self.data) // dtype.itemsize * dtype.itemsize
            self._views[dtype] = self.data[:whole].view(dtype)
        return self._views[dtype]

    def describe(self, offset: int) -> str:
        """The element that holds a byte of one copy."""
        if self.naming:
            return self.naming(offset)
        inside = (part for part in self.parts if 0 <= offset - part.start < part.size)
        part = next(inside, Part(self.name, 0, self.size, self.itemsize, self.shape, self.tensor))
        index, shape = (offset - part.start) // part.itemsize, part.shape
        if part.tensor is not None and part.tensor.dtype.is_packed:
            index *= 2  # the first of the two
        if shape is None or not 0 <= index < prod(shape):
            return f"{part.name}[{index}]"
        return part.name + (str([*map(int, np.unravel_index(index, shape))]) if shape else "")
