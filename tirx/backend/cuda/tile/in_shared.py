"""Tiles in shared memory, as TMA writes them and as a descriptor leads the tensor cores to them.

The hardware swizzles an address by its own bits. So a tile has to be regular before its swizzle,
and the storage has to start where the swizzle's pattern does.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tirx import ir
from tirx.backend.cuda import descriptors
from tirx.backend.cuda import layout as layouts
from tirx.backend.cuda.layout import ATOM_ROWS, PIECE_BITS
from tirx.backend.cuda.script import cvta_generic_to_shared
from tirx.backend.cuda.tile.matrices import Operand
from tirx.backend.cuda.tile.operands import Tiles
from tirx.ir import UINT32, UINT64, Expr
from tirx.ir.layout import MEMORY, add, layout_of
from tirx.script.ir_builder import storage
from tirx.script.ir_builder.builder import named

WIDE_ATOMS = 4  # the swizzle mode that moves 32 bytes at a time


def swizzle_mode(tensor: ir.Tensor) -> int | None:
    """None for a swizzle that the hardware does not have."""
    swizzle = layout_of(tensor.ty).swizzle
    if not swizzle or not swizzle.bits:
        return 0
    return next((m for m in range(1, 5) if swizzle == layouts.swizzle_for(tensor.dtype, m)), None)


def line_bits(mode: int) -> int:
    return PIECE_BITS << min(mode, 3)


class SharedTile(Operand):
    SCOPE = "shared"

    def __init__(self, tiles: Tiles, tensor: Expr, atom: Sequence[int]) -> None:
        super().__init__(tiles, tensor, atom)
        if (mode := swizzle_mode(self.tensor)) is None:
            raise self.misplaced("have a swizzle that the hardware has, or none", self.advice())
        self.mode = mode

    def advice(self, mode: int | None = None) -> str:
        """A layout for the whole tensor that TMA and the tensor cores both take."""
        whole, shape = self.whole, tuple(int(n) for n in self.whole.shape if not n.CHILDREN)
        if len(shape) != len(whole.shape) or len(shape) < 2 or shape[-2] % ATOM_ROWS:
            return ""
        widest = layouts.widest_swizzle(whole.dtype, shape[-1])
        if (mode or 0) > widest or shape[-1] * whole.dtype.bits % PIECE_BITS:
            return ""
        mode = widest if mode is None else mode
        return f'T.cuda.layout.mma_shared_layout("{whole.dtype}", {mode}, {shape})'

    def require_aligned(self, size: int) -> None:
        """Each instruction's share starts at a multiple of `size` bytes."""
        lines = 4 if self.mode == WIDE_ATOMS else ATOM_ROWS
        needed = max(size, lines * line_bits(self.mode) // 8 if self.mode else 0)
        chain = self.tiles.context.views_under(self.tensor)
        is_allocation = chain[-1] not in self.tiles.context.around.views
        if max(PIECE_BITS // 8 * is_allocation, *(each.ty.align for each in chain)) < needed:
            hint = f"give it `align={needed}`"
            raise self.tiles.wrong(f"{self.name} has to be aligned to {needed} bytes", hint)
        if not self.is_aligned(MEMORY, 8 * size):
            message = f"each part of {self.name} has to start at a multiple of {size} bytes"
            raise self.tiles.wrong(message, f"its layout is `{self.layout}`")

    def pointer(self, at: Sequence[Expr]) -> Expr:
        """To where one instruction's share starts before the swizzle."""
        distance = self.in_units(add(self.shift(MEMORY), self.start(at, MEMORY)), 8)
        if isinstance(distance, ir.IntImm) and not distance.value:
            return self.whole.data
        return storage.ptr_byte_offset(self.whole.data, distance)


class SharedMatrix(SharedTile):
    """Rows (M or N) by K. In memory a line runs along K or, if it `is_transposed`, the rows."""

    def __init__(
        self,
        tiles: Tiles,
        tensor: Expr,
        atom: Sequence[int],
        family: descriptors.Family,
        is_transposed: bool = False,
        role: str = "",
    ) -> None:
        super().__init__(tiles, tensor, atom)
        self._family, self._is_transposed, self._role = family, is_transposed, role
        if (strides := self._strides(is_transposed)) is None:
            if role and self._strides(not is_transposed):
                major = "k" if is_transposed else "mn"
                message = f"the lines of {self.name} in memory run the other way"
                raise tiles.wrong(message, f'write `{role}_major="{major}"`')
            raise self.misplaced("be in blocks of 8 lines that a descriptor can walk", self._advice)
        self.require_aligned(PIECE_BITS // 8)
        address = cvta_generic_to_shared(self.whole.data)
        if not ir.structural_equal(shift := self.shift(MEMORY), ir.as_expr(0)):
            address = address + UINT32(self.in_units(shift, 8))
        first = descriptors.matrix_descriptor(family, address, *strides, self.mode)
        self._first = named(f"{self.whole.name or role}_descriptor", first)

    @cached_property
    def _advice(self) -> str:
        if not self._needs_wide_atoms(self._is_transposed):
            return self.advice()
        plain = self.advice(3)
        return plain and f"T.ComposeLayout(3, 2, 2, {plain}.tile_layout)"

    def _needs_wide_atoms(self, is_transposed: bool) -> bool:
        return is_transposed and self.bits == 32 and self._family == "tcgen05"

    def _strides(self, is_transposed: bool) -> tuple[int, int] | None:
        """The descriptor's leading offset and its stride, in pieces, if there are any that fit."""
        if (self.mode == WIDE_ATOMS) != self._needs_wide_atoms(is_transposed):
            return None
        bits = self.within(MEMORY) * self.bits
        bits = bits.swapaxes(-1, -2) if is_transposed else bits
        first, (count, length) = bits.reshape(-1, *bits.shape[-2:])[0], bits.shape[-2:]
        width, group = line_bits(self.mode), 4 if self.mode == WIDE_ATOMS else ATOM_ROWS
        down = int(first[group, 0]) if count > group else 0
        across = int(first[0, width // self.bits]) if length * self.bits > width else PIECE_BITS
        line, along = np.arange(count)[:, None], np.arange(length) * self.bits
        walk = line // group * down + line % group * width + along // width * across + along % width
        fields = [divmod(each, PIECE_BITS) for each in (across, down)]
        if np.any(bits != walk) or any(rest or not 0 <= n < 1 << 14 for n, rest in fields):
            return None
        leading, stride = (n for n, _ in fields)
        return (stride, leading) if is_transposed and not self.mode else (leading, stride)

    def at(self, *repeat: Expr) -> Expr:
        """One instruction's descriptor. Its low bits are the address, in pieces."""
        pieces = self.in_units(self.start(repeat, MEMORY), PIECE_BITS)
        if isinstance(pieces, ir.IntImm) and not pieces.value:
            return self._first
        return self._first + UINT64(pieces)
