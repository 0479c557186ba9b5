"""Loads and stores of elements that are half a byte. Their addresses count half bytes."""

import numpy as np

from tirx.sim.core import memory
from tirx.sim.core.access import Access
from tirx.sim.core.machine import Group
from tirx.sim.core.values import Values


def load(group: Group, nibbles: Values, active: Values | None, access: Access) -> Values:
    both = np.asarray(memory.load(group, nibbles >> 1, access, active)).view(np.uint8)
    return np.asarray(both >> 4 * (nibbles & 1) & 0x0F, np.uint8).view(access.dtype)


def store(
    group: Group, nibbles: Values, active: Values | None, values: Values, access: Access
) -> None:
    """Each counts as a write of its whole byte, which races even with a write of the same bits."""
    shape = np.broadcast_shapes(nibbles.shape, values.shape, group.ids.shape)

    def by_thread(each: Values) -> Values:
        return np.broadcast_to(each, shape).reshape(-1, len(group.ids)).T

    nibbles, codes = by_thread(nibbles), by_thread(np.asarray(values).view(np.uint8) & 0x0F)
    for half in (0, 1):  # in turn, since one thread's vector may have both halves of a byte
        chosen = nibbles & 1 == half
        if active is not None:
            chosen &= by_thread(active)
        if chosen.any():
            touched = memory.footprint(group, nibbles >> 1, access, chosen)
            kept = touched.read().view(np.uint8) & (0xF0, 0x0F)[half]
            touched.write(kept | codes << 4 * half)
