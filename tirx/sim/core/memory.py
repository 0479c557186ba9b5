"""Memory. An address is 64 bits: an allocation's number above, a byte offset below.

The low 32 bits of a shared address hold both as well, since PTX passes those around alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from math import prod
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tirx.arith.arrays import Values
from tirx.diagnostics import Location
from tirx.sim.core.pages import Pages
from tirx.sim.core.values import any_of
from tirx.sim.sanitizers.shadow import Shadow

if TYPE_CHECKING:
    from tirx.sim.core.machine import Group

_OFFSET_BITS, _SHARED_BITS = 44, 20
_SHARED_NUMBERS = 1 << 32 - _SHARED_BITS
_UNWRITTEN = 0xFF  # NaN as any float and -1 as any integer, so that reading it shows
ACCESS_COST = 15  # steps, for working out and checking an address


def unwritten(dtype: np.dtype[Any]) -> Values:
    return np.True_ if dtype.kind == "b" else fresh_bytes(dtype.itemsize).view(dtype)[0]


def fresh_bytes(size: int) -> Values:
    return np.full(size, _UNWRITTEN, np.uint8)


def _base(number: int) -> int:
    """The address of byte 0. It is in the middle, so that a negative offset is recognised."""
    short = (2 * number + 1) << _SHARED_BITS - 1 if number < _SHARED_NUMBERS else 0
    return ((2 * number + 1) << _OFFSET_BITS - 1) + short


def to_shared(addresses: Values) -> Values:
    return addresses.astype(np.uint32)


def from_shared(addresses: Values) -> Values:
    short = to_shared(addresses).astype(np.int64)
    return ((2 * (short >> _SHARED_BITS) + 1) << _OFFSET_BITS - 1) + short


@dataclass(frozen=True)
class Part:
    """A tensor that is a piece of an allocation, as those of a pool are."""

    name: str
    start: int  # in bytes
    size: int
    itemsize: int
    shape: tuple[int, ...] | None


@dataclass(eq=False)
class Allocation:
    """`size` bytes for everyone, or for each block or thread, their copies `pitch` bytes apart."""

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
    pages: Pages | None = None  # if `data` holds only what has been touched
    shadow: Shadow | None = None
    _views: dict[np.dtype[Any], Values] = field(default_factory=dict)

    @cached_property
    def pitch(self) -> int:
        return pitch_for(self.size)

    def view(self, dtype: np.dtype[Any]) -> Values:
        if dtype not in self._views:
            whole = len(self.data) // dtype.itemsize * dtype.itemsize
            self._views[dtype] = self.data[:whole].view(dtype)
        return self._views[dtype]

    def describe(self, offset: int) -> str:
        """The element that holds a byte of one copy."""
        inside = (part for part in self.parts if 0 <= offset - part.start < part.size)
        part = next(inside, Part(self.name, 0, self.size, self.itemsize, self.shape))
        index, shape = (offset - part.start) // part.itemsize, part.shape
        if shape is None or not 0 <= index < prod(shape):
            return f"{part.name}[{index}]"
        return part.name + (str([*map(int, np.unravel_index(index, shape))]) if shape else "")


def pitch_for(size: int) -> int:
    return size + -size % 16


@dataclass(frozen=True)
class Access:
    """What an instruction does with memory."""

    verb: str
    dtype: np.dtype[Any]
    loc: Location | None
    lanes: int = 0  # a vector of this many elements at each address; the lanes are the first axis
    align: int = 0  # if that is not its whole size
    is_atomic: bool = False  # or volatile: two such accesses never race
    may_be_unwritten: bool = False
    stage: Literal["", "starts", "lands"] = ""  # of an asynchronous copy
    is_bulk: bool = False  # the copy engine makes it, and not the lanes of a warp

    @cached_property
    def size(self) -> int:
        return self.dtype.itemsize * max(self.lanes, 1)


_Touch = tuple[Allocation, Values, Values]  # indices of elements, and a mask of whose or None


class Memory:
    def __init__(self) -> None:
        self.allocations: dict[int, Allocation] = {}
        self._numbers: dict[object, int] = {}
        self._unused = {True: count(1), False: count(_SHARED_NUMBERS)}

    def address(self, key: object, is_shared: bool) -> Values:
        """Where the allocation that goes by `key` is, or will be."""
        if key not in self._numbers:
            self._numbers[key] = next(self._unused[is_shared])
        return np.int64(_base(self._numbers[key]))

    def place(self, key: object, allocation: Allocation) -> Values:
        """Give `allocation` an address. It replaces the last one placed under `key`."""
        address = self.address(key, allocation.owner == "block")
        self.allocations[self._numbers[key]] = allocation
        return address

    def split(self, address: int) -> tuple[Allocation, int]:
        number = address >> _OFFSET_BITS
        allocation = self.allocations.get(number) or Allocation("", fresh_bytes(0), 0)
        return allocation, address - _base(number)

    def describe(self, address: int) -> str:
        allocation, offset = self.split(address)
        return allocation.describe(offset)

    def end_launch(self) -> None:
        """A launch's own memory goes, and all that it did comes before whatever follows."""
        self.allocations = {n: each for n, each in self.allocations.items() if not each.owner}
        for allocation in self.allocations.values():
            if allocation.shadow:
                allocation.shadow.forget_accesses()

    def private_bytes(self, group: Group) -> list[Values]:
        private = (each for each in self.allocations.values() if each.owner == "thread")
        held = (
            each for each in private if each.size and len(each.data) > group.ids[-1] * each.pitch
        )
        return [each.data.reshape(-1, each.pitch)[group.ids] for each in held]

    def _plain(
        self, group: Group, address: Values, access: Access, active: Values
    ) -> tuple[Values, int] | None:
        """An array and an index, if the host uses one legal element that is already written.

        There is then nothing to report or to record. That is nearly every access of a CPU kernel.
        """
        machine, size = group.machine, access.size
        if not machine.is_host or machine.run.profiler or access.lanes or access.stage:
            return None
        if address.ndim or active is not None:
            return None
        allocation, offset = self.split(int(address))
        index, crooked = divmod(offset, size)
        if crooked or allocation.pages or not 0 <= index < allocation.size // size:
            return None
        if allocation.is_fresh and machine.run.sanitize:
            shadow = allocation.shadow
            if not (shadow and shadow.unit == size and shadow.is_written(index)):
                return None
        return allocation.view(access.dtype), index

    def check(self, group: Group, addresses: Values, access: Access, active: Values = None) -> None:
        """Report a bad address, but touch nothing."""
        for _ in self._legal_offsets(group, addresses, access, active):
            pass

    def _legal_offsets(
        self, group: Group, addresses: Values, access: Access, active: Values
    ) -> Iterator[tuple[Allocation, Values, Values]]:
        """Each allocation that is addressed. A bad address is reported and masked out."""
        numbers = addresses >> _OFFSET_BITS
        first = numbers.flat[0] if numbers.ndim else numbers
        several = numbers.ndim and (numbers != first).any()
        for number in map(int, np.unique(numbers) if several else (first,)):
            mask = active
            if several:
                mask = numbers == number if mask is None else mask & (numbers == number)
            allocation = self.allocations.get(number) or self.split(0)[0]
            offsets = addresses - _base(number)
            mask = _legal(group, allocation, offsets, access, mask)
            if group.machine.run.profiler:
                group.machine.run.profiler.accessed(group, allocation, offsets, mask, access)
            yield allocation, offsets, mask

    def _locate(
        self, group: Group, addresses: Values, access: Access, active: Values
    ) -> Iterator[_Touch]:
        for allocation, offsets, mask in self._legal_offsets(group, addresses, access, active):
            if allocation.pages:
                offsets = allocation.pages.stored_at(offsets)
            if allocation.owner:
                owners = group.blocks if allocation.owner == "block" else group.ids
                offsets = offsets + owners * allocation.pitch
            indices = offsets >> access.dtype.itemsize.bit_length() - 1
            if access.lanes:
                indices = indices + np.arange(access.lanes)[:, None]
            if mask is None:
                yield allocation, indices, None
            else:
                indices, mask, _ = np.broadcast_arrays(indices, mask, group.ids)
                yield allocation, indices[mask], mask

    def load(
        self, group: Group, addresses: Values, access: Access, active: Values = None
    ) -> Values:
        if plain := self._plain(group, addresses, access, active):
            elements, index = plain
            return elements[index]
        result = None
        for allocation, indices, mask in self._locate(group, addresses, access, active):
            if shadow := _shadow(group, allocation, access):
                shadow.read(group, *_flat(group, indices, mask), access)
            values = allocation.view(access.dtype)[indices]
            if mask is None:
                return values
            if result is None:
                result = np.zeros(mask.shape, access.dtype)
            result[mask] = values
        return result

    def store(
        self, group: Group, addresses: Values, values: Values, access: Access, active: Values = None
    ) -> None:
        """A copy that `starts` only claims the memory."""
        if not values.ndim and (plain := self._plain(group, addresses, access, active)):
            elements, index = plain
            elements[index] = values
            group.machine.run.changes += 1
            return
        for allocation, indices, mask in self._locate(group, addresses, access, active):
            shadow, stored = _shadow(group, allocation, access), values
            if mask is not None:
                stored = np.broadcast_to(values, mask.shape)[mask]
            elif indices.shape != values.shape and (values.ndim or shadow):
                indices, stored = np.broadcast_arrays(indices, values)
            elements = allocation.view(access.dtype)
            if shadow:
                at, ids = _flat(group, indices, mask)
                each = stored if mask is not None else group.spread(stored)
                shadow.write(group, at, ids, access, each.ravel())
            if access.stage != "starts":
                elements[indices] = stored
            group.machine.run.changes += allocation.owner != "thread"

    def update(
        self,
        group: Group,
        addresses: Values,
        update: Callable[..., Values],
        operands: list[Values],
        access: Access,
        active: Values = None,
    ) -> Values:
        """Replace each element by `update(old, *operands)` atomically, and give the old ones."""
        old = np.zeros((access.lanes,) * bool(access.lanes) + group.ids.shape, access.dtype)
        for allocation, indices, mask in self._locate(
            group, group.spread(addresses), access, active
        ):
            at, ids = _flat(group, indices, mask)
            if shadow := _shadow(group, allocation, access):
                shadow.update(group, at, ids, access)
            who = np.ones(old.shape, bool) if mask is None else mask
            elements = allocation.view(access.dtype)
            values = [np.broadcast_to(each, old.shape)[who] for each in operands]
            old[who] = seen = _in_turn(elements, at, update, values)
            group.machine.run.changes += seen.tobytes() != elements[at].tobytes()
        return old


def _shadow(group: Group, allocation: Allocation, access: Access) -> Shadow | None:
    machine = group.machine
    may_race = not (allocation.is_constant or machine.is_host or allocation.owner == "thread")
    if not (machine.run.sanitize and allocation.size and (may_race or allocation.is_fresh)):
        return None
    if allocation.shadow is None:
        allocation.shadow = Shadow(allocation, access.dtype.itemsize)
    return allocation.shadow


def _flat(group: Group, indices: Values, mask: Values) -> tuple[Values, Values]:
    """An index and a thread for each element that is accessed."""
    if mask is not None:
        return indices, np.broadcast_to(group.ids, mask.shape)[mask]
    indices = group.spread(indices)
    if indices.ndim == 1:
        return indices, group.ids
    return indices.ravel(), np.tile(group.ids, len(indices))


def _legal(
    group: Group, allocation: Allocation, offsets: Values, access: Access, mask: Values
) -> Values:
    """`mask` without the accesses that are outside `allocation` or misaligned."""
    size, align, name = access.size, access.align or access.size, allocation.name
    outside = (offsets < 0) | (offsets > allocation.size - size)
    crooked = offsets & (align - 1) != 0
    if not any_of(outside | crooked):
        return mask
    for code, bad in (("out-of-bounds", outside), ("misaligned", crooked)):
        if (failing := bad if mask is None else bad & mask).any():
            who, (offset,) = group.first(failing, offsets)
            count = allocation.size // allocation.itemsize
            place = f"`{allocation.describe(offset)}`"
            if code == "misaligned":
                place += f", which is at byte {offset}, not at a multiple of {align}"
            elif allocation.name:
                place += f", and `{name}` has {count} element{'s' * (count != 1)}"
            else:
                place = "an address that is in no tensor"
            message = f"{who} {access.verb} {size} byte{'s' * (size > 1)} at {place}"
            group.machine.run.report(code, access.loc, message)
            mask = ~bad if mask is None else mask & ~bad
    return mask


def _in_turn(
    elements: Values, indices: Values, update: Callable[..., Values], values: list[Values]
) -> Values:
    """Apply `update` as if one thread at a time, and give what each saw."""
    order = np.argsort(indices, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
    old, starts = np.empty(len(order), elements.dtype), np.flatnonzero(turns == 0)
    if isinstance(update, np.ufunc) and len(starts) < turns.max(initial=0):
        for threads in np.split(order, starts[1:]):  # few elements, so go element by element
            at = indices[threads[0]]
            running = update.accumulate(
                np.append(elements[at], values[0][threads]), dtype=old.dtype
            )
            old[threads], elements[at] = running[:-1], running[-1]
        return old
    # The first thread at every element goes in one step, then the second, and so on.
    queue = order[np.argsort(turns, kind="stable")]
    for threads in np.split(queue, np.cumsum(np.bincount(turns))[:-1]):
        old[threads] = seen = elements[indices[threads]]
        elements[indices[threads]] = update(seen, *(each[threads] for each in values))
    return old
