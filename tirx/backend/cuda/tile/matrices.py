"""Operands whose layout an instruction dictates, checked element by element."""

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np

from tirx import ir
from tirx.arith import simplify
from tirx.arith.arrays import Values
from tirx.backend.cuda.tile.operands import Tiles
from tirx.diagnostics import TirxError
from tirx.ir import Expr, Tensor
from tirx.ir.layout import MEMORY, StridedLayout, add, digits, layout_of, mul, row_major_strides
from tirx.ir.operators import as_indices
from tirx.script.ir_builder import views


def positions(layout: StridedLayout, shape: Sequence[int], axis: str) -> Values:
    """Of each element along `axis`, from the first element's, and before any swizzle."""
    found = np.zeros((), np.int64)
    for extent, stride, own in layout.iters:
        found = np.add.outer(found, np.arange(int(extent)) * (int(stride) if own == axis else 0))
    return found.reshape(shape)


class Operand:
    """A tensor whose last axes are one instruction's `atom`, and whose others are `repeats`."""

    SCOPE = ""

    def __init__(
        self, tiles: Tiles, tensor: Expr, atom: Sequence[int], leading: Sequence[ir.Var] = ()
    ) -> None:
        self.tiles, self.atom = tiles, tuple(atom)
        self.repeats = tiles.shape_between(tensor, leading, atom, self.SCOPE)
        assert isinstance(tensor, Tensor)
        self.tensor, self.layout = tensor, layout_of(tensor.ty)
        self.shape, self.bits = tuple(map(int, tensor.shape)), tensor.dtype.bits
        self.name = tiles.name_of(tensor)
        if tensor.dtype.lanes > 1:
            raise tiles.wrong(f"{self.name} has to hold plain numbers, not {tensor.dtype}")
        if not all(isinstance(n, ir.IntImm) for n in (*self.layout.extents, *self.layout.strides)):
            raise tiles.wrong(f"the strides of {self.name} have to be constant")

    @cached_property
    def whole(self) -> Tensor:
        """The tensor that it is a part of, as that was declared."""
        return self.tiles.context.views_under(self.tensor)[-1]

    def starts(self, axis: str) -> Values:
        """Where each instruction's share is along `axis`, less the `shift`."""
        return positions(self.layout, self.shape, axis)[(..., *[slice(1)] * len(self.atom))]

    def within(self, axis: str) -> Values:
        """Where each element is along `axis`, from the start of its instruction's share."""
        return positions(self.layout, self.shape, axis) - self.starts(axis)

    def shift(self, axis: str) -> Expr:
        """Where its first element is along `axis`."""
        shifts = dict(zip(self.layout.shift_axes, self.layout.shifts, strict=True))
        return self.layout.offset if axis == MEMORY else shifts.get(axis, ir.as_expr(0))

    def start(self, at: Sequence[Expr], axis: str) -> Expr:
        """`starts(axis)` at some indices."""
        table, total = self.starts(axis).reshape(self.shape[: len(at)]), ir.as_expr(0)
        steps = [
            int(np.moveaxis(table, i, -1).flat[1]) if n > 1 else 0
            for i, n in enumerate(table.shape)
        ]
        if np.array_equal(np.tensordot(steps, np.indices(table.shape), 1) if at else 0, table):
            for index, step in zip(at, steps, strict=True):
                total = add(total, mul(index, ir.as_expr(step)))
            return total
        flat = total
        for index, size in zip(at, row_major_strides(self.tensor.shape), strict=False):
            flat = add(flat, mul(index, size))
        for digit, each in zip(digits(flat, self.layout.extents), self.layout.iters, strict=True):
            total = add(total, mul(digit, each.stride)) if each.axis == axis else total
        return simplify(total)

    def is_aligned(self, axis: str, bits: int) -> bool:
        """Whether each instruction's share starts at a multiple of `bits`."""
        elements = bits // np.gcd(bits, self.bits).item()
        is_regular = not np.any(self.starts(axis) % elements)
        return is_regular and self.tiles.context.is_multiple(self.shift(axis), elements)

    def in_units(self, elements: Expr, bits: int) -> Expr:
        """A count of elements, as one of `bits`."""
        if self.bits % bits == 0:
            return mul(elements, ir.as_expr(self.bits // bits))
        return simplify(elements * self.bits // bits)

    def misplaced(self, needed: str, layout: object) -> TirxError:
        hint = f"a layout that works is `{layout}`" if layout else ""
        return self.tiles.wrong(f"{self.name} has to {needed}", hint)


def is_matrix(tensor: Expr) -> bool:
    return isinstance(tensor, Tensor) and len(tensor.shape) == 2


def in_tiles(tiles: Tiles, matrix: Expr, rows: int, columns: int) -> Expr:
    """A matrix as (down, across, rows, columns). Any other operand is left as it is."""
    if not is_matrix(matrix):
        return matrix
    assert isinstance(matrix, Tensor)
    height, width = tiles.shape_between(matrix, (), ())
    if height % rows or width % columns:
        message = f"{tiles.name_of(matrix)} is {height} by {width}"
        raise tiles.wrong(f"{message}, which is not whole tiles of {rows} by {columns}")
    return tiles.noting(
        views.rearrange(matrix, "(i r) (j c) -> i j r c", r=rows, c=columns), matrix
    )


def reshaped(tiles: Tiles, tensor: Tensor, *shape: int) -> Tensor:
    assert prod(shape) == prod(map(int, tensor.shape))
    return tiles.noting(views.view(tensor, *as_indices(shape)), tensor)
