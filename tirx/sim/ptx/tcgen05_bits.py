"""What `tcgen05` reads, together with which of it nothing has written.

Its shapes are fixed, so kernels copy, multiply and load rows that they never filled, and drop what
comes of them. Such bits are therefore carried along, and reported once a thread uses them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tirx.sim.core import memory
from tirx.sim.core.access import Access
from tirx.sim.core.machine import Group, Touch
from tirx.sim.core.program import Value
from tirx.sim.core.values import Values
from tirx.sim.ptx.site import Site
from tirx.sim.sanitizers import Sanitizer
from tirx.sim.sanitizers.undefined import Undefined


@dataclass(frozen=True)
class Bits:
    values: Values
    unwritten: Values | None = None  # like `values`, with ones for undefined bits, if there are any
    origin: int = 0  # of those, as `Undefined` numbers them

    @property
    def is_blank(self) -> Values:
        """Along the first axis, whether all is unwritten and still has the ones it started with."""
        ones = self.values & (0 if self.unwritten is None else self.unwritten)
        return np.asarray(~(~ones).reshape(len(ones), -1).any(axis=1))


def ones_where(mask: Values, dtype: type[np.unsignedinteger]) -> Values:
    return np.where(mask, ~dtype(0), dtype(0))


def rearranged(move: Callable[..., Values], *sources: Bits) -> Bits:
    """`move` only picks and places bits."""
    values = move(*(each.values for each in sources))
    if all(each.unwritten is None for each in sources):
        return Bits(values)
    masks = (np.zeros_like(s.values) if s.unwritten is None else s.unwritten for s in sources)
    return Bits(values, move(*masks), max(each.origin for each in sources))


def merged(is_first: Values, first: Bits, second: Bits) -> Bits:
    def choose(a: Values, b: Values) -> Values:
        return np.where(is_first, a, b)

    return rearranged(choose, first, second)


def _rows(table: Values, touch: Touch) -> Values:
    """A table with an entry for each byte of an allocation, as the touch's pieces index it."""
    return table.reshape(-1, touch.unit)


def unwritten_at(
    group: Group, addresses: Values, access: Access, active: Values | None
) -> tuple[Values | None, int]:
    """Bytes of ones for what is unwritten in some pieces, if anything is, and its origin."""
    sanitizer, found, origin = group.run.sanitizer, None, 0
    if not isinstance(sanitizer, Sanitizer):
        return None, 0
    for touch in memory.locate(group, group.ids[:, None], addresses, access, active):
        if (written := _rows(touch.allocation.written, touch).take(touch.pieces, axis=0)).all():
            continue
        if not sanitizer.follows_values:
            _report_if_blank(touch, written)
            continue
        if found is None:
            found = np.zeros((*addresses.shape, access.size), np.uint8)
        found[... if touch.where is None else touch.where] = ones_where(written == 0, np.uint8)
        origin = _origin(touch, written == 0)
    return found, origin


def _first_unwritten(touch: Touch, is_unwritten: Values) -> str:
    at, byte = divmod(int(np.argmax(is_unwritten)), touch.unit)
    thread, offset = (each.flat[at] for each in np.broadcast_arrays(touch.ids, touch.offsets))
    who, element = (
        touch.group.machine.describe(int(thread)),
        touch.allocation.describe(offset + byte),
    )
    return f"{who} {touch.access.verb} `{element}` before anything has been written to it"


def _report_if_blank(touch: Touch, written: Values) -> None:
    """A run that does not follow values can be sure only of an operand that is wholly unwritten."""
    if not written.any():
        message = _first_unwritten(touch, written == 0)
        touch.group.run.report("uninitialized-read", touch.access.loc, message)


def _origin(touch: Touch, is_unwritten: Values) -> int:
    """Bits that were carried here keep their origin. Any others are first read now."""
    undefined = Undefined.of(touch.group)
    if (held := undefined.in_memory.get(touch.allocation)) is not None:
        origins = _rows(held, touch)[touch.pieces]
        if origins[is_unwritten].all():
            return int(origins[is_unwritten].max())
        is_unwritten = is_unwritten & (origins == 0)
    message = _first_unwritten(touch, is_unwritten)
    return undefined.origin(touch.access.loc, False, lambda thread: message)


@dataclass(frozen=True)
class Pieces:
    """A footprint, with what was unwritten in it before. Its data is uint32, of `shape`."""

    footprint: memory.Footprint
    shape: tuple[int, ...]
    unwritten: Values | None
    origin: int

    def read(self) -> Bits:
        masks = None if self.unwritten is None else self._shaped(self.unwritten)
        return Bits(self._shaped(self.footprint.read()), masks, self.origin)

    def _shaped(self, data: Values) -> Values:
        return data.view(np.uint32).reshape(self.shape)

    def write(self, bits: Bits) -> None:
        footprint = self.footprint
        footprint.write(self._in_bytes(bits.values).view(footprint.dtype)[..., 0])
        if bits.unwritten is None:
            return
        is_unwritten = self._in_bytes(bits.unwritten) != 0
        for touch in footprint.touches:
            allocation, in_memory = touch.allocation, Undefined.of(touch.group).in_memory
            if allocation not in in_memory:
                in_memory[allocation] = np.zeros(len(allocation.written), np.int16)
            chosen = is_unwritten if touch.where is None else is_unwritten[touch.where]
            _rows(allocation.written, touch)[touch.pieces] = ~chosen
            _rows(in_memory[allocation], touch)[touch.pieces] = chosen * bits.origin

    def _in_bytes(self, data: Values) -> Values:
        return np.ascontiguousarray(data).view(np.uint8).reshape(*self.footprint.shape, -1)


def from_registers(group: Group, sources: list[Value], values: Values) -> Bits:
    """`values` have just been read from `sources`, and are [register, thread]."""
    undefined = group.machine.tracker
    if not (isinstance(undefined, Undefined) and undefined.is_active):
        return Bits(values)
    origins = np.zeros(values.shape, np.int16)
    for source, row in zip(sources, origins, strict=True):
        undefined.discard()
        source(group)
        row[:] = undefined.current[group.ids]
    undefined.discard()
    return Bits(values, ones_where(origins != 0, np.uint32), int(origins.max()))


def to_registers(group: Group, site: Site, name: str, bits: Bits) -> None:
    """`bits` is [register, thread]."""
    if bits.unwritten is None:
        site.write_lanes(group, name, bits.values)
        return
    undefined = Undefined.of(group)
    for store, row, mask in zip(site.results[name], bits.values, bits.unwritten, strict=True):
        undefined.take(group.ids, (mask != 0) * bits.origin)
        store(group, row)
        undefined.discard()
