"""Memory. An address is 64 bits: an allocation's number above, a byte offset below."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tirx.arith.arrays import Values
from tirx.diagnostics import Location

if TYPE_CHECKING:
    from tirx.sim.machine import Group

_OFFSET_BITS = 48
_ORIGIN = 1 << _OFFSET_BITS - 1  # offset 0, in the middle so that a negative one is recognised
_UNWRITTEN = 0xFF  # NaN as any float and -1 as any integer, so that reading it shows


def unwritten(dtype: np.dtype[Any]) -> Values:
    return (
        np.True_
        if dtype.kind == "b"
        else np.full(dtype.itemsize, _UNWRITTEN, np.uint8).view(dtype)[0]
    )


def fresh_bytes(count: int) -> Values:
    return np.full(count, _UNWRITTEN, np.uint8)


@dataclass
class Allocation:
    """`size` bytes for everyone, or for each block or thread, their copies `pitch` bytes apart."""

    name: str
    data: Values  # bytes
    size: int
    owner: str = ""  # "block", "thread", or "" for everyone
    pitch: int = 0
    _views: dict[np.dtype[Any], Values] = field(default_factory=dict)

    def view(self, dtype: np.dtype[Any]) -> Values:
        if dtype not in self._views:
            whole = len(self.data) // dtype.itemsize * dtype.itemsize
            self._views[dtype] = self.data[:whole].view(dtype)
        return self._views[dtype]


@dataclass(frozen=True)
class Access:
    """What an instruction does with memory, for its findings."""

    verb: str
    dtype: np.dtype[Any]
    loc: Location | None


class Memory:
    def __init__(self) -> None:
        self.allocations: dict[int, Allocation] = {}
        self._numbers: dict[object, int] = {}

    def place(self, key: object, allocation: Allocation) -> Values:
        """Give `allocation` an address. It replaces the last one placed under `key`."""
        number = self._numbers.setdefault(key, len(self._numbers) + 1)
        self.allocations[number] = allocation
        return np.int64((number << _OFFSET_BITS) + _ORIGIN)

    def split(self, address: int) -> tuple[Allocation | None, int]:
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        return self.allocations.get(number), offset - _ORIGIN

    def locate(
        self, group: Group, addresses: Values, access: Access, active: Values = None
    ) -> Iterator[tuple[Values, Values, Values]]:
        """For each allocation touched: its elements, indices into them, and whose those are.

        The last is a mask over `addresses`, or None for all. A bad address is reported and skipped.
        """
        numbers = addresses >> _OFFSET_BITS
        first = numbers.flat[0] if numbers.ndim else numbers
        several = numbers.ndim and (numbers != first).any()
        for number in np.unique(numbers) if several else (first,):
            mask = active
            if several:
                mask = numbers == number if mask is None else mask & (numbers == number)
            allocation = self.allocations.get(int(number)) or Allocation(
                "nothing", fresh_bytes(0), 0
            )
            offsets = addresses - ((int(number) << _OFFSET_BITS) + _ORIGIN)
            mask = _legal(group, allocation, offsets, access, mask)
            if allocation.owner:
                owners = group.blocks if allocation.owner == "block" else group.ids
                offsets = offsets + owners * allocation.pitch
            indices = offsets >> access.dtype.itemsize.bit_length() - 1
            if mask is None:
                yield allocation.view(access.dtype), indices, None
            else:
                indices, mask, _ = np.broadcast_arrays(indices, mask, group.ids)
                yield allocation.view(access.dtype), indices[mask], mask

    def load(
        self, group: Group, addresses: Values, access: Access, active: Values = None
    ) -> Values:
        result = None
        for elements, indices, mask in self.locate(group, addresses, access, active):
            if mask is None:
                return elements[indices]
            if result is None:
                result = np.zeros(mask.shape, access.dtype)
            result[mask] = elements[indices]
        return result

    def store(
        self, group: Group, addresses: Values, values: Values, access: Access, active: Values = None
    ) -> None:
        for elements, indices, mask in self.locate(group, addresses, access, active):
            if mask is not None:
                elements[indices] = np.broadcast_to(values, mask.shape)[mask]
            elif indices.shape == values.shape or not values.ndim:
                elements[indices] = values
            else:
                indices, each = np.broadcast_arrays(indices, values)
                elements[indices] = each


def _legal(
    group: Group, allocation: Allocation, offsets: Values, access: Access, mask: Values
) -> Values:
    """`mask` without the accesses that are outside `allocation` or misaligned."""
    size = access.dtype.itemsize
    outside = (offsets < 0) | (offsets > allocation.size - size)
    for code, bad in (("out-of-bounds", outside), ("misaligned", offsets & (size - 1) != 0)):
        if (failing := bad if mask is None else bad & mask).any():
            who, (offset,) = group.first(failing, offsets)
            message = f"{who} {access.verb} {size} bytes at byte {offset} of `{allocation.name}`"
            reason = (
                f"which has {allocation.size}" if bad is outside else f"not a multiple of {size}"
            )
            group.machine.run.report(code, access.loc, f"{message}, {reason}")
            mask = ~bad if mask is None else mask & ~bad
    return mask
