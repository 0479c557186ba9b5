"""Finds reads of memory that nothing has written."""

from functools import cache

import numpy as np

from tirx.sim.core.allocation import WORD, Allocation
from tirx.sim.core.machine import Group, Touch, bits_type
from tirx.sim.core.values import Values, all_of
from tirx.sim.sanitizers.undefined import Undefined


def mark(touch: Touch) -> None:
    touch.allocation.written.view(bits_type(touch.unit))[touch.pieces] = _written(touch.unit)


@cache
def _written(size: int) -> np.generic:
    """A piece that has a mark for each of its bytes."""
    piece: np.generic = np.ones(size, np.uint8).view(bits_type(size))[0]
    return piece


def forget_local(group: Group, allocation: Allocation) -> None:
    """A local array is declared again, as in a loop."""
    rows = allocation.written[: len(allocation.data)].reshape(-1, group.machine.size, WORD)
    rows[:, slice(None) if group.is_everyone else group.ids] = 0


def check(touch: Touch, follows_values: bool) -> None:
    """With `follows_values`, what a thread loads from shared memory is reported once it matters."""
    allocation, access, machine = touch.allocation, touch.access, touch.group.machine
    if allocation.owner == "block" and _is_span_written(touch):
        return
    found = np.atleast_1d(allocation.written.view(bits_type(touch.unit)).take(touch.pieces))
    if all_of(written := found.reshape(-1).view(np.uint8).reshape(-1, access.size)):
        return
    ids, offsets = (each.ravel() for each in np.broadcast_arrays(touch.ids, touch.offsets))
    is_unwritten = np.broadcast_to(~written.all(axis=1), ids.shape)
    ids, firsts = (
        ids[is_unwritten],
        np.broadcast_to(written.argmin(axis=1), ids.shape)[is_unwritten],
    )
    offsets = offsets[is_unwritten] + firsts

    def describe(thread: int) -> str:
        at = np.argmax(ids == thread)
        who, element = machine.describe(int(ids[at])), allocation.describe(int(offsets[at]))
        return f"{who} {access.verb} `{element}` before anything has been written to it"

    marks = np.zeros(len(ids), np.int16)
    if follows_values:
        undefined = Undefined.of(machine)
        if (held := undefined.in_memory.get(allocation)) is not None:
            marks = held.reshape(-1, touch.unit)[touch.pieces].reshape(len(written), -1).max(axis=1)
            marks = marks[is_unwritten]
        if access.goes_to_registers and allocation.owner == "block" and not marks.all():
            marks[marks == 0] = undefined.origin(access.loc, False, describe)
        undefined.take(ids, marks)
    if not marks.all():
        machine.run.report("uninitialized-read", access.loc, describe(int(ids[marks.argmin()])))


def _is_span_written(touch: Touch) -> bool:
    """In all blocks. That is quicker to see than each piece, where the span is short."""
    allocation, (first, last) = touch.allocation, touch.span
    written: Values = allocation.written.reshape(-1, allocation.pitch)[:, first : last + touch.unit]
    return written.size < 32 * touch.ids.size and all_of(written)
