"""Where the bytes of a tensor map's box are: rows in the tensor, and pieces in shared memory."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tirx.sim.core.values import Values
from tirx.sim.ptx.tensor_maps import ELEMENTS, Element, Tiling

PIECE, LINE = 16, 128  # bytes: what a swizzle moves at least, and what it permutes at most
_LINES = 8  # after which every swizzle repeats
_OUTSIDE_NAN = 0x7FF7  # in every half of a float that lies outside the tensor


@dataclass(frozen=True)
class Box:
    """What a copy needs of a map, apart from the tensor's own place and shape."""

    element: Element
    extents: tuple[int, ...]
    steps: tuple[int, ...]
    swizzle: int
    swizzle_atom: str
    nan_fill: bool
    is_four_rows: bool  # each has a coordinate of its own, as in `gather4` and `scatter4`

    @cached_property
    def rows(self) -> Values:
        """[axis, row]: how far each row is from the corner, on the axes after the first."""
        steps = np.array(self.steps[1:], np.int64)
        counts = -(-np.array(self.extents[1:], np.int64) // steps)
        indices = np.indices(tuple(counts[::-1]), np.int64).reshape(len(counts), counts.prod())
        return indices[::-1] * steps[:, None]

    @property
    def row_count(self) -> int:
        return 4 if self.is_four_rows else self.rows.shape[1]

    @property
    def row_bytes(self) -> int:
        """In the tensor."""
        return self.extents[0] * self.element.bits // 8

    @property
    def size(self) -> int:
        """The bytes that an mbarrier counts. Gaps are not among them, and what is filled is."""
        return self.row_count * self.row_bytes

    def coordinates(self, corners: Values) -> Values:
        """From an instruction's [operand, thread] to [axis, thread, row], less the first axis."""
        if self.is_four_rows:
            return corners[1:].T[None]
        return corners[1:, :, None] + self.rows[:, None]

    @cached_property
    def _patterns(self) -> Values:
        """[line, piece]: offsets from the box's start, for each line that it can start in."""
        width = self.extents[0] * self.element.shared_bits // 8
        rows = np.arange(self.row_count)[:, None] * (self.swizzle or width)
        starts = LINE * np.arange(_LINES)[:, None]
        places = starts + (rows + np.arange(0, width, PIECE)).ravel()
        if self.swizzle:
            atom = int(self.swizzle_atom[:2])
            places ^= places // LINE % (self.swizzle // atom) * atom
        return places - starts

    def pieces(self, starts: Values) -> Values:
        """[thread, piece]: the addresses in shared memory. A swizzle goes by their bits."""
        places = self._patterns[starts // LINE % _LINES]
        places += starts[:, None]
        return places

    def for_shared(self, data: Values, inside: Values | None, starts: Values) -> Values:
        """What a load makes of the tensor's bytes. `inside` masks them, in runs of one length."""
        count, element = len(data), self.element
        if self.nan_fill and inside is not None:
            halves = data.view(np.uint16).reshape(count, inside[0].size, -1)
            halves[~inside.reshape(count, -1)] = _OUTSIDE_NAN
        if element.has_gaps:
            packed = data.reshape(count, -1, 2 * element.bits)
            data = np.pad(packed, ((0, 0), (0, 0), (0, PIECE - 2 * element.bits)))
        if self.swizzle_atom == "32B_flip_8B":
            words, is_odd = data.reshape(count, -1, 2, 8), self.pieces(starts) & LINE != 0
            data = np.where(is_odd[..., None, None], words[:, :, ::-1], words)
        return data.reshape(count, -1)

    def for_tensor(self, data: Values) -> Values:
        """What a store makes of the bytes in shared memory. There, 6 bits have a byte each."""
        if self.element.bits != 6:
            return data
        bits = np.unpackbits(data[..., None], axis=-1, count=6, bitorder="little")
        return np.packbits(bits.reshape(len(data), -1), axis=-1, bitorder="little")


@lru_cache(maxsize=256)
def _interned(box: Box) -> Box:
    """One object for equal boxes, so that its patterns are worked out once."""
    return box


def box_of(tiling: Tiling, is_four_rows: bool) -> Box:
    shape = tiling.box, tiling.element_strides, tiling.swizzle, tiling.swizzle_atom
    return _interned(Box(ELEMENTS[tiling.element], *shape, tiling.nan_fill, is_four_rows))
