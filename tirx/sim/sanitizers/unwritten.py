"""Finds reads of memory that nothing has written."""

import numpy as np

from tirx.sim.core.allocation import WORD, Allocation
from tirx.sim.core.machine import Group, Touch, bits_type
from tirx.sim.core.values import Values


def _marks(touch: Touch) -> tuple[Values, Values]:
    """Which bytes are written, as `touch.pieces` index them; and a piece that is wholly so."""
    dtype = bits_type(touch.unit)
    return touch.allocation.written.view(dtype), np.ones(touch.unit, np.uint8).view(dtype)


def mark(touch: Touch) -> None:
    written, whole = _marks(touch)
    written[touch.pieces] = whole[0]


def forget_local(group: Group, allocation: Allocation) -> None:
    """A local array is declared again, as in a loop."""
    rows = allocation.written[: len(allocation.data)].reshape(-1, group.machine.size, WORD)
    rows[:, slice(None) if group.is_everyone else group.ids] = 0


def check(touch: Touch) -> None:
    allocation, access = touch.allocation, touch.access
    if allocation.owner == "block" and _is_span_written(touch):
        return
    found = np.atleast_1d(_marks(touch)[0].take(touch.pieces))
    if (marks := found.reshape(-1).view(np.uint8)).all():
        return
    shape = np.broadcast_shapes(touch.offsets.shape, touch.ids.shape)
    at, byte = divmod(int(np.argmin(marks)), access.size)
    thread, offset = (np.broadcast_to(each, shape).flat[at] for each in (touch.ids, touch.offsets))
    who, element = (
        touch.group.machine.describe(int(thread)),
        allocation.describe(int(offset) + byte),
    )
    message = f"{who} {access.verb} `{element}` before anything has been written to it"
    touch.group.run.report("uninitialized-read", access.loc, message)


def _is_span_written(touch: Touch) -> bool:
    """In all blocks. That is quicker to see than each piece, where the span is short."""
    allocation, (first, last) = touch.allocation, touch.span
    written = allocation.written.reshape(-1, allocation.pitch)[:, first : last + touch.unit]
    return written.size < 32 * touch.ids.size and bool(written.min())
