"""An address is 64 bits: the number of a window above, and a byte offset below.

Each global or local allocation has a window of its own. Shared memory has one for all, laid out as
on a GPU, since PTX passes its low 32 bits around alone and descriptors keep only 18 of them. In a
window that each block has a copy of, the bits from 24 up are the block's rank in its cluster.
"""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from tirx.sim.core.values import Values

WINDOW_SHIFT, RANK_SHIFT = 44, 24
SHARED_WINDOW = 1
PER_BLOCK_WINDOWS = 1 << 12  # those below this number
_RANK = 0xFF << RANK_SHIFT
_DESCRIBABLE, _TILE_ALIGNMENT = 1 << 18, 1024

Key = TypeVar("Key")


def window_base(number: int) -> int:
    """The address of byte 0. It is in the middle, so that a negative offset is recognised."""
    return (2 * number + 1) << WINDOW_SHIFT - 1


SHARED_BASE = window_base(SHARED_WINDOW)


def to_shared(addresses: Values) -> Values:
    return addresses.astype(np.uint32)


def from_shared(addresses: Values) -> Values:
    return to_shared(addresses).astype(np.int64) + SHARED_BASE


def rank_of(addresses: Values) -> Values:
    return addresses >> RANK_SHIFT & 0xFF


def in_block(addresses: Values, ranks: Values) -> Values:
    """The same places in the blocks that have these ranks in the cluster."""
    return addresses.astype(np.int64) & ~_RANK | ranks.astype(np.int64) << RANK_SHIFT & _RANK


def shared_layout(sizes: Mapping[Key, int]) -> dict[Key, int]:
    """Where each allocation starts. They are as far apart as fits, so that an overrun shows."""
    rounded = {key: size + -size % _TILE_ALIGNMENT for key, size in sizes.items()}
    spare = (_DESCRIBABLE - sum(rounded.values())) // (len(sizes) + 1)
    gap, starts, end = max(spare - spare % _TILE_ALIGNMENT, _TILE_ALIGNMENT), {}, 0
    for key, size in rounded.items():
        starts[key], end = end + gap, end + gap + size
    return starts
