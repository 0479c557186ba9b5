"""Lets a small array stand for a very large tensor of which little is touched."""

import numpy as np

from tirx.sim.core.values import Values

_PAGE_BITS = 8  # an access is aligned and at most 32 bytes wide, so it stays within a page


class OutOfPages(Exception):
    """More of the tensor has been touched than the array holds."""


class Pages:
    """Each page of the tensor gets the next free one of the array when it is first touched."""

    def __init__(self, room: int) -> None:
        self._capacity = room >> _PAGE_BITS
        self._slots: dict[int, int] = {}

    def stored_at(self, offsets: Values) -> Values:
        """From byte offsets in the tensor to those in the array."""
        pages, which = np.unique(offsets >> _PAGE_BITS, return_inverse=True)
        slots = [self._slots.setdefault(page, len(self._slots)) for page in pages.tolist()]
        if len(self._slots) > self._capacity:
            raise OutOfPages
        within = offsets & (1 << _PAGE_BITS) - 1
        stored: Values = (np.array(slots)[which.reshape(offsets.shape)] << _PAGE_BITS) + within
        return stored

    def offset_of(self, stored: int) -> int:
        slot, within = divmod(stored, 1 << _PAGE_BITS)
        return (list(self._slots)[slot] << _PAGE_BITS) + within
