"""Where the bytes of a tensor map's box are: rows in the tensor, and pieces in shared memory."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from tirx.backend.cuda.tiling import ELEMENTS, Element, Tiling
from tirx.sim.core.values import Values
from tirx.sim.ptx.conversions import tf32_bits

PIECE, LINE = 16, 128  # bytes: what a swizzle moves at least, and what it permutes at most
_LINES = 8  # after which every swizzle repeats
_OUTSIDE_NAN = 0x7FF7  # in every half of a float that lies outside the tensor


@dataclass(frozen=True)
class Box:
    """What a copy needs of a map, apart from the tensor's own place and shape."""

    element: Element
    counts: tuple[int, ...]
    steps: tuple[int, ...]
    swizzle: int
    swizzle_atom: str
    nan_fill: bool
    window: tuple[tuple[int, ...], ...]  # the corners, for im2col
    is_four_rows: bool  # each has a coordinate of its own, as in `gather4` and `scatter4`

    @property
    def row_count(self) -> int:
        return 4 if self.is_four_rows else prod(self.counts[1:])

    @property
    def row_bytes(self) -> int:
        """In the tensor."""
        return self.counts[0] * self.element.bits // 8

    @property
    def _width(self) -> int:
        """The bytes of a row in shared memory. With a swizzle, the next row starts a span on."""
        return self.counts[0] * self.element.shared_bits // 8

    @property
    def size(self) -> int:
        """The bytes that an mbarrier counts. Gaps are not among them, and what is filled is."""
        return self.row_count * self.row_bytes

    def coordinates(self, corners: Values, dims: Values) -> Values:
        """[axis, thread, row] from [axis, thread]. All three leave out the first axis."""
        if self.is_four_rows:
            return corners.T[None]
        if self.window:
            return self._pixels(corners[..., None], dims[..., None])
        return corners[..., None] + self._rows[:, None]

    @cached_property
    def _rows(self) -> Values:
        """[axis, row]: how far each row is from the corner."""
        indices = np.indices(self.counts[:0:-1], np.int64).reshape(-1, self.row_count)
        return indices[::-1] * np.array(self.steps[1:], np.int64)[:, None]

    def _pixels(self, corners: Values, dims: Values) -> Values:
        """From the corner to the window's end, then on from its start, image after image."""
        carried, axes = np.arange(self.row_count), []
        for corner, extent, step, lower, upper in zip(
            corners, dims, self.steps[1:], *self.window, strict=False
        ):
            in_first, in_others = (-((start - extent - upper) // step) for start in (corner, lower))
            turns, places = np.divmod(carried - in_first, in_others)
            axes.append(np.where(turns < 0, corner + carried * step, lower + places * step))
            carried = np.maximum(turns + 1, 0)
        return np.array([*axes, corners[-1] + carried])

    @cached_property
    def _patterns(self) -> Values:
        """[line, piece]: offsets from the box's start, for each line that it can start in."""
        rows = np.arange(self.row_count)[:, None] * (self.swizzle or self._width)
        starts = LINE * np.arange(_LINES)[:, None]
        places = starts + (rows + np.arange(0, self._width, PIECE)).ravel()
        if self.swizzle:
            atom = int(self.swizzle_atom[:2])
            places ^= places // LINE % (self.swizzle // atom) * atom
        return places - starts

    def pieces(self, starts: Values) -> Values:
        """[thread, piece]: the addresses in shared memory. A swizzle goes by their bits."""
        places: Values = self._patterns[starts // LINE % _LINES]
        places += starts[:, None]
        return places

    def over_pieces(self, inside: Values) -> Values:
        """A mask of runs of the tensor's rows, with at least one run for each of `pieces`."""
        runs = inside.shape[-1]
        count = max(runs, self._width // PIECE)
        return inside[..., np.arange(count) * runs // count]

    def for_shared(self, data: Values, inside: Values | None, starts: Values) -> Values:
        """What a load makes of the tensor's bytes. `inside` masks them, in runs of one length."""
        count, element = len(data), self.element
        if element.name.startswith("tf32"):
            data = tf32_bits(data.view(np.float32), "rn").view(np.uint8)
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
    element, steps = ELEMENTS[tiling.element], tiling.element_strides
    modes = tiling.swizzle, tiling.swizzle_atom, tiling.nan_fill, tiling.im2col
    return _interned(Box(element, tiling.counts, steps, *modes, is_four_rows))
