"""Matrices in shared memory, as the descriptors of `wgmma` and `tcgen05` lay them out.

A matrix is read in pieces of 16 bytes. Eight lines of one swizzle width (of one piece, with no
swizzle) make an atom, and a descriptor gives the start and the two strides from atom to atom.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from tirx.diagnostics import Location
from tirx.sim.core.machine import Group
from tirx.sim.core.values import Values
from tirx.sim.ptx.elements import BITS, numbers

Format = Literal["wgmma", "tcgen05"]

PIECE = np.dtype("V16")
_ADDRESS_MASK = 2**18 - 1
# By bits 61 to 63: the bytes in a line, and in the unit that the swizzle moves.
_SWIZZLES = {0: (16, 16), 1: (128, 32), 2: (128, 16), 4: (64, 16), 6: (32, 16)}


class BadDescriptor(ValueError):
    """The message goes on from "the descriptor ..."."""


@dataclass(frozen=True)
class Descriptor:
    """The fields, in bytes."""

    start: int
    leading: int
    stride: int
    width: int  # of a line
    unit: int
    base_offset: int  # in lines of 128 bytes: where the swizzle's pattern starts
    is_absolute: bool  # `leading` is the address where a row goes on after the end of its line

    @staticmethod
    def decode(bits: int, format: Format) -> "Descriptor":
        start, leading, stride = ((bits >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
        mode, is_absolute = bits >> 61, bool(bits >> 52 & 1)
        if format == "wgmma":  # it has neither bit 61 nor bit 52
            mode, is_absolute = mode & 6, False
        elif (version := bits >> 46 & 7) != 1:
            raise BadDescriptor(f"has {version:#05b} in bits 46 to 48, and `tcgen05` needs 0b001")
        if mode not in _SWIZZLES:
            raise BadDescriptor(f"has swizzle mode {mode}, and the modes are 0, 1, 2, 4 and 6")
        return Descriptor(start, leading, stride, *_SWIZZLES[mode], bits >> 49 & 7, is_absolute)

    def swizzled(self, offsets: Values) -> Values:
        lines = (offsets >> 7) - self.base_offset
        moved: Values = offsets ^ lines % (self.width // self.unit) * self.unit
        return moved & _ADDRESS_MASK


@dataclass(frozen=True)
class SharedMatrix:
    """An operand of `rows` (M or N) by `depth` (K) elements."""

    format: Format
    element: str
    rows: int
    depth: int
    is_transposed: bool = False  # MN-major: a piece runs along M or N, and not along K
    is_padded: bool = False  # a piece is sixteen elements of 4 or 6 bits, and then a gap

    @property
    def per_piece(self) -> int:
        return 16 if self.is_padded else 128 // BITS[self.element]

    def offsets(self, group: Group, descriptors: Values, loc: Location | None) -> Values:
        """[thread, piece]: where each thread's matrix is in its block's shared memory."""
        descriptors = group.spread(descriptors)
        distinct, which = np.unique(descriptors, return_inverse=True)
        patterns = []
        for bits in distinct:
            try:
                patterns.append(pattern(self, int(bits)))
            except BadDescriptor as problem:
                who, _ = group.first(descriptors == bits)
                message = f"the matrix descriptor that {who} gives, {int(bits):#018x}, {problem}"
                group.machine.run.halt("ptx-operand", loc, message)
        return np.array(patterns)[which]

    def swizzle(self, descriptors: Values) -> int:
        """That of the first, once `offsets` has accepted it."""
        width = Descriptor.decode(int(descriptors.flat[0]), self.format).width
        return width if width > PIECE.itemsize else 0

    def row(self, descriptor: int, row: int) -> Values:
        """The offset of each element of a row, or of each byte where those are narrower."""
        pieces, bits = pattern(self, descriptor), BITS[self.element]
        if self.is_transposed:
            piece, within = divmod(row, self.per_piece)
            return pieces.reshape(self.depth, -1)[:, piece] + within * bits // 8
        starts = np.arange(0, self.per_piece * bits // 8, max(bits // 8, 1))
        return np.ravel(pieces.reshape(self.rows, -1)[row, :, None] + starts)

    def values(self, pieces: Values) -> Values:
        """From what is at `offsets` to float32 [thread, row, k]."""
        data = np.ascontiguousarray(pieces).view(np.uint8)
        if self.is_padded:
            data = data.reshape(len(data), -1, 16)[..., : 2 * BITS[self.element]]
        elements = numbers(data, self.element)
        if self.is_transposed:
            return elements.reshape(len(data), self.depth, -1)[..., : self.rows].swapaxes(1, 2)
        return elements.reshape(len(data), self.rows, self.depth)


@lru_cache(maxsize=4096)
def pattern(matrix: SharedMatrix, bits: int) -> Values:
    """The offset of each piece: row by row, or k by k if the matrix is transposed."""
    descriptor = Descriptor.decode(bits, matrix.format)
    if descriptor.is_absolute and (
        matrix.is_transposed
        or descriptor.base_offset
        or (descriptor.width, descriptor.unit) != (128, 16)
    ):
        raise BadDescriptor(
            "has an absolute leading address, which needs a K-major matrix, "
            "the 128-byte swizzle and no base offset"
        )
    layout = _mn_major if matrix.is_transposed else _k_major
    return descriptor.swizzled(layout(matrix, descriptor)).ravel()


def _k_major(matrix: SharedMatrix, d: Descriptor) -> Values:
    if d.unit == 32:
        raise BadDescriptor("swizzles units of 32 bytes, which needs an MN-major matrix")
    row, byte = np.arange(matrix.rows)[:, None], 16 * np.arange(matrix.depth // matrix.per_piece)
    if d.is_absolute:
        room = 128 - d.start % 128
        along = np.where(byte < room, d.start + byte, d.leading + byte - room)
    else:
        along = d.start + byte // d.width * d.leading + byte % d.width
    offsets: Values = row // 8 * d.stride + row % 8 * d.width + along
    return offsets


def _mn_major(matrix: SharedMatrix, d: Descriptor) -> Values:
    k, byte = np.arange(matrix.depth)[:, None], 16 * np.arange(-(-matrix.rows // matrix.per_piece))
    down, across = (d.leading, d.stride) if d.width == 16 else (d.stride, d.leading)
    lines = 4 if d.unit == 32 else 8
    along = d.start + byte // d.width * across + byte % d.width
    return k // lines * down + k % lines * d.width + along
