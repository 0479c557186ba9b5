"""Loads, stores and updates. Each is checked, shown to the observers, and then carried out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tirx.sim.core.access import Access
from tirx.sim.core.addresses import (
    PER_BLOCK_WINDOWS,
    RANK_SHIFT,
    WINDOW_SHIFT,
    rank_of,
)
from tirx.sim.core.allocation import WORD, Allocation
from tirx.sim.core.machine import Group, Touch, bits_type
from tirx.sim.core.values import NumpyType, Values, distinct, extremes, run_starts, uniform

_PER_BLOCK_END = PER_BLOCK_WINDOWS << WINDOW_SHIFT
_WRITTEN_WORD = uniform(np.uint32(0x01010101))

Update = Callable[..., Values]  # of the old elements, and of operands


def locate(
    group: Group, ids: Values, addresses: Values, access: Access, active: Values | None = None
) -> list[Touch]:
    """A touch for each allocation that is addressed. A bad address is reported and left out."""
    if active is not None:
        if active.all() and active.size <= max(ids.size, addresses.size):
            active = None
        else:
            ids, addresses, active = np.broadcast_arrays(ids, addresses, active)
            ids, addresses = ids[active], addresses[active]
    if not (addresses.size and ids.size):
        return []
    machine, (lowest, highest), owners = group.machine, extremes(addresses), None
    if machine.geometry.cluster_size > 1 and lowest < _PER_BLOCK_END:
        addresses, owners = _without_ranks(group, ids, addresses, highest)
        lowest, highest = extremes(addresses)
    allocation, base = machine.run.memory.nearest(lowest)
    size, bits = access.size, lowest if lowest == highest else _all_bits(addresses)
    is_inside = base <= lowest and highest + size <= base + allocation.size
    if is_inside and not bits & (access.align or size) - 1:
        span = lowest - base, highest - base
        return [Touch(group, allocation, access, ids, addresses - base, span, owners, active)]
    return list(_sorted_out(group, ids, addresses, owners, access, active))


def _shape_of(mask: Values | None) -> tuple[int, ...]:
    return () if mask is None else mask.shape


def _all_bits(addresses: Values) -> int:
    return int(np.bitwise_or.reduce(addresses, axis=None))


def _without_ranks(
    group: Group, ids: Values, addresses: Values, highest: int
) -> tuple[Values, Values | None]:
    """Also the blocks that are addressed, unless each is the thread's own."""
    ranks, places = rank_of(addresses), group.machine.places
    size = group.machine.geometry.cluster_size
    own = places["cluster_ranks"][ids]
    if highest < _PER_BLOCK_END and (ranks == own).all():
        return addresses - (ranks << RANK_SHIFT), None
    has_rank = (addresses < _PER_BLOCK_END) & (ranks < size)  # any other is out of bounds
    owners = places["blocks"][ids] + (ranks - own) * has_rank
    return addresses - (ranks << RANK_SHIFT) * has_rank, owners


def _sorted_out(
    group: Group,
    ids: Values,
    addresses: Values,
    owners: Values | None,
    access: Access,
    active: Values | None,
) -> Iterator[Touch]:
    ids, addresses = np.broadcast_arrays(ids, addresses)
    shape, memory = addresses.shape, group.run.memory
    bases = memory.nearest_bases(addresses)
    for base in distinct(bases.ravel()):
        allocation, offsets = memory.nearest(base)[0], addresses - base
        legal = _legal(group, ids, allocation, offsets, access, bases == base)
        if not legal.any():
            continue
        where = legal
        if active is not None:
            where = active.copy()
            where[active] = legal
        whose = None if owners is None else np.broadcast_to(owners, shape)[legal]
        offsets = offsets[legal]
        yield Touch(group, allocation, access, ids[legal], offsets, extremes(offsets), whose, where)


def _legal(
    group: Group, ids: Values, allocation: Allocation, offsets: Values, access: Access, mask: Values
) -> Values:
    """`mask` without the accesses that are outside `allocation` or misaligned."""
    size, align, name = access.size, access.align or access.size, allocation.name
    outside = (offsets < 0) | (offsets > allocation.size - size)
    for code, bad in (("out-of-bounds", outside), ("misaligned", offsets & (align - 1) != 0)):
        if not (failing := bad & mask).any():
            continue
        at = np.argmax(failing)
        who, offset = group.machine.describe(int(ids.flat[at])), int(offsets.flat[at])
        count, place = allocation.size // allocation.itemsize, f"`{allocation.describe(offset)}`"
        rank, blocks = (offset + (1 << RANK_SHIFT - 1)) >> RANK_SHIFT, group.machine.geometry
        if code == "misaligned":
            place += f", which is at byte {offset}, not at a multiple of {align}"
        elif allocation.owner == "block" and 0 < rank < 32:
            place = f"rank {rank} of its cluster, which has {blocks.cluster_size}"
        elif not name:
            place = "an address that is in no tensor"
        elif not allocation.naming:
            if allocation.tensor is not None and allocation.tensor.dtype.is_packed:
                count *= 2
            place += f", and `{name}` has {count} element{'s' * (count != 1)}"
        message = f"{who} {access.verb} {size} byte{'s' * (size > 1)} at {place}"
        group.run.report(code, access.loc, message)
        mask = mask & ~bad
    return mask


def _observe(touch: Touch, sanitize: bool = True) -> None:
    run = touch.group.run
    for observer in run.observers:
        observer.accessed(touch)
    if run.sanitizer and sanitize:
        run.sanitizer.accessed(touch)


def _fetch(touch: Touch, pieces: Values, further: int = 0) -> Values:
    """An element of the access's whole size for each of `pieces`."""
    bits = touch.data[further:].take(pieces)
    return bits if touch.unit == touch.access.size else _joined(bits)


def _joined(parts: Values) -> Values:
    """The last axis as one element."""
    return np.ascontiguousarray(parts).view(bits_type(parts.shape[-1] * parts.itemsize))[..., 0]


def _split(bits: Values, dtype: NumpyType) -> Values:
    """Each element as a last axis."""
    return np.asarray(bits, order="C")[..., None].view(dtype)


def _put(touch: Touch, pieces: Values, bits: Values) -> None:
    if touch.unit != touch.access.size:
        bits = _split(bits, bits_type(touch.unit))
    if bits.ndim > pieces.ndim or bits.size > pieces.size:
        pieces, bits = np.broadcast_arrays(pieces, bits)
    touch.data[pieces] = bits
    touch.group.run.changes += touch.allocation.owner != "thread"


def _direct(group: Group, address: Values, access: Access, is_read: bool) -> Values | None:
    """A view of every thread's element, if the group uses one legal place that cannot race.

    There is then nothing to report. That is nearly every access of a CPU kernel or a local array.
    """
    machine, run, size = group.machine, group.run, access.size
    if address.ndim or access.lanes or machine.tracker or machine.shows_locals:
        return None
    allocation, base = run.memory.nearest(int(address))
    offset, is_watched = int(address) - base, allocation.is_fresh and run.sanitizer
    if offset % size or not 0 <= offset <= allocation.size - size:
        return None
    if machine.is_host and not (allocation.pages or run.observers):
        part = slice(offset, offset + size)
    elif allocation.owner == "thread" and size == WORD:
        part = slice(offset * machine.size, (offset + WORD) * machine.size)
    else:
        return None
    if is_watched and group.is_everyone:
        if not is_read:
            allocation.written[part] = 1
        elif b"\0" in allocation.written[part].tobytes():
            return None
    elif is_watched:
        written = allocation.written[part].view(np.uint32)
        if not is_read:
            group.put(written, _WRITTEN_WORD)
        elif b"\0" in group.pick(written).tobytes():
            return None
    return allocation.data[part].view(access.dtype)


def local_words(group: Group, address: int, count: int, is_read: bool) -> Values | None:
    """`_direct`, for some consecutive words of a local array: a view as [word, thread]."""
    machine, run = group.machine, group.run
    if machine.is_host or machine.tracker or machine.shows_locals:
        return None
    allocation, base = run.memory.nearest(address)
    offset, size = address - base, count * WORD
    if allocation.owner != "thread" or offset % WORD or not 0 <= offset <= allocation.size - size:
        return None
    part = slice(offset * machine.size, (offset + size) * machine.size)
    if allocation.is_fresh and run.sanitizer:
        written = allocation.written[part].view(np.uint32).reshape(count, -1)
        if not is_read:
            group.put(written, _WRITTEN_WORD)
        elif not (group.pick(written) == _WRITTEN_WORD).all():
            return None
    return allocation.data[part].view(np.uint32).reshape(count, -1)


def check(group: Group, addresses: Values, access: Access, active: Values | None = None) -> None:
    """Report a bad address, but touch nothing."""
    for touch in locate(group, group.ids, addresses, access, active):
        _observe(touch, sanitize=False)


def load(group: Group, addresses: Values, access: Access, active: Values | None = None) -> Values:
    if active is None and (direct := _direct(group, addresses, access, True)) is not None:
        return direct[0] if group.machine.is_host else group.pick(direct)
    touches = locate(group, group.ids, addresses, access, active)
    if len(touches) == 1 and touches[0].where is None:
        return read(touches[0])
    shape = np.broadcast_shapes(group.ids.shape, addresses.shape, _shape_of(active))
    bits = np.zeros(shape, bits_type(access.size))
    for touch in touches:
        _observe(touch)
        bits[touch.where] = _fetch(touch, touch.pieces)
    return _as_values(bits, access)


def read(touch: Touch) -> Values:
    """`load`, for an access that is all in one touch."""
    _observe(touch)
    return _as_values(_fetch(touch, *touch.parted_pieces), touch.access)


def _as_values(bits: Values, access: Access) -> Values:
    if access.lanes:
        return _split(np.atleast_1d(bits), access.dtype).T
    return bits.view(access.dtype) if bits.ndim else _split(bits, access.dtype)[0]


def store(
    group: Group, addresses: Values, values: Values, access: Access, active: Values | None = None
) -> None:
    if active is None and values.ndim < 2 - group.machine.is_host:
        if (direct := _direct(group, addresses, access, False)) is not None:
            group.put(direct, values)
            group.run.changes += group.machine.is_host
            return
    values = np.asarray(values, access.dtype)
    if access.lanes:
        values = np.broadcast_to(values, (access.lanes, len(group.ids)))
    bits = _joined(values.T) if access.lanes else values.view(bits_type(access.size))
    for touch in locate(group, group.ids, addresses, access, active):
        where = touch.where
        touch.stored = bits if where is None else np.broadcast_to(bits, where.shape)[where]
        _observe(touch)
        _put(touch, touch.pieces, touch.stored)


def update(
    group: Group,
    addresses: Values,
    function: Update,
    operands: list[Values],
    access: Access,
    active: Values | None = None,
) -> Values:
    """Replace each element by `function(old, *operands)` atomically, and give the old ones."""
    lanes, count = max(access.lanes, 1), len(group.ids)
    old = np.zeros((count, lanes), access.dtype)
    columns = [np.broadcast_to(each, (lanes, count)).T for each in operands]
    for touch in locate(group, group.ids, group.spread(addresses), access, active):
        _observe(touch)
        who = slice(None) if touch.where is None else touch.where
        old[who] = _update(touch, touch.pieces, function, [c[who] for c in columns], access.dtype)
    return old.T if access.lanes else old[:, 0]


def _update(
    touch: Touch, pieces: Values, function: Update, operands: list[Values], dtype: NumpyType
) -> Values:
    """`operands` and the result have a row of elements for each piece."""
    if touch.allocation.owner == "thread":  # no other thread can get in between
        old = _split(_fetch(touch, pieces), dtype)
        _put(touch, pieces, _joined(function(old, *operands).astype(dtype)))
        return old
    width, elements = touch.unit // dtype.itemsize, touch.allocation.view(dtype)
    at = (pieces.reshape(-1, 1) * width + np.arange(width)).ravel()
    old = _in_turn(elements, at, function, [each.ravel() for each in operands])
    if old.tobytes() != elements[at].tobytes():
        touch.group.run.changes += 1
    elif not touch.access.is_blind:  # as when a lock is taken
        touch.group.machine.wants_to_yield = True
    return old.reshape(-1, width)


def _in_turn(elements: Values, indices: Values, function: Update, values: list[Values]) -> Values:
    """Apply `function` as if one thread at a time, and give what each saw."""
    order = np.argsort(indices, kind="stable")
    starts = run_starts(indices[order])
    turns = np.arange(len(order)) - starts.repeat(np.diff(starts, append=len(order)))
    old = np.empty(len(order), elements.dtype)
    if isinstance(function, np.ufunc) and len(starts) < turns.max(initial=0):
        for threads in np.split(order, starts[1:]):  # few elements, so go element by element
            at = indices[threads[0]]
            running = function.accumulate(
                np.append(elements[at], values[0][threads]), dtype=old.dtype
            )
            old[threads], elements[at] = running[:-1], running[-1]
        return old
    # The first thread at every element goes in one step, then the second, and so on.
    queue = order[np.argsort(turns, kind="stable")]
    for threads in np.split(queue, np.cumsum(np.bincount(turns))[:-1]):
        old[threads] = seen = elements[indices[threads]]
        elements[indices[threads]] = function(seen, *(each[threads] for each in values))
    return old


@dataclass(frozen=True)
class Footprint:
    """A row of pieces for each thread. It has been checked, and the data may move at any time.

    `chosen` masks the threads, and values then have a row for each that it picks.
    """

    touches: list[Touch]
    shape: tuple[int, int]
    dtype: NumpyType

    def _parts(self, chosen: Values | None) -> Iterator[tuple[Touch, Values, Values | slice]]:
        """Each touch with its chosen pieces, and their places among the values."""
        is_all = chosen is None or chosen.all()
        for touch in self.touches:
            if touch.where is None:
                yield touch, touch.pieces if is_all else touch.pieces[chosen], slice(None)
            elif is_all:
                yield touch, touch.pieces, touch.where
            else:
                rows = touch.where.nonzero()[0]
                yield touch, touch.pieces[np.asarray(chosen)[rows]], touch.where[chosen]

    def _shape(self, chosen: Values | None) -> tuple[int, int]:
        return self.shape if chosen is None else (int(chosen.sum()), self.shape[1])

    def read(self, chosen: Values | None = None) -> Values:
        """Zeros, where a piece is inactive or illegal."""
        bits = None
        for touch, pieces, places in self._parts(chosen):
            if isinstance(places, slice):
                return _fetch(touch, pieces).view(self.dtype)
            if bits is None:
                bits = np.zeros(places.shape, bits_type(self.dtype.itemsize))
            bits[places] = _fetch(touch, pieces)
        return np.zeros(self._shape(chosen), self.dtype) if bits is None else bits.view(self.dtype)

    def write(self, values: Values, chosen: Values | None = None) -> None:
        bits = np.asarray(values).view(bits_type(self.dtype.itemsize))
        bits = np.broadcast_to(bits, self._shape(chosen))
        for touch, pieces, places in self._parts(chosen):
            _put(touch, pieces, bits[places])

    def forget(self) -> None:
        """The pieces count as unwritten again."""
        for touch in self.touches:
            touch.allocation.written.reshape(-1, touch.unit)[touch.pieces] = 0

    def update(
        self, function: Update, values: Values, dtype: NumpyType, chosen: Values | None = None
    ) -> None:
        """`values` are pieces, and `function` sees their elements, as `dtype`."""
        elements = _split(np.broadcast_to(values, self._shape(chosen)), dtype)
        for touch, pieces, places in self._parts(chosen):
            _update(touch, pieces, function, [elements[places]], dtype)


def footprint(
    group: Group,
    addresses: Values,
    access: Access,
    active: Values | None = None,
    agents: Values | None = None,
) -> Footprint:
    """`addresses` has a row for each thread. `agents` make the access in the threads' place."""
    ids = group.ids[:, None]
    rows, count = np.broadcast_shapes(ids.shape, addresses.shape, _shape_of(active))
    touches = locate(group, ids, np.broadcast_to(addresses, (rows, count)), access, active)
    for touch in touches:
        touch.has_rows = True
        if agents is not None:
            where = touch.where
            touch.agents = agents[:, None] if where is None else agents[where.nonzero()[0]]
        _observe(touch)
    return Footprint(touches, (rows, count), access.dtype)
