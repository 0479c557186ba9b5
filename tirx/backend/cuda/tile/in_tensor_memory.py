"""A matrix in tensor memory, whose address has a lane in its upper half and a column below."""

from collections.abc import Sequence

import numpy as np

from tirx import ir
from tirx.arith import simplify
from tirx.backend.cuda.layout import CELL_BITS, COLUMNS, LANES
from tirx.backend.cuda.tile.matrices import Operand, positions
from tirx.backend.cuda.tile.operands import Tiles
from tirx.ir import UINT32, Expr
from tirx.ir.layout import COLUMN, LANE, StridedLayout, add, mul

LANE_SHIFT = 16


class Cells(Operand):
    """Each instruction's share has to be laid out as `wanted`. `advice` says how to get that."""

    SCOPE = "tmem"

    def __init__(
        self,
        tiles: Tiles,
        tensor: Expr,
        atom: Sequence[int],
        wanted: StridedLayout,
        advice: object = None,
        warps: Sequence[ir.Var] = (),
        align: int = CELL_BITS,
    ) -> None:
        super().__init__(tiles, tensor, atom, warps)
        for axis in (LANE, COLUMN):
            if np.any(self.within(axis) != positions(wanted, atom, axis)):
                needed = "be in the lanes and columns where the instruction has it"
                raise self.misplaced(needed, advice or wanted)
        if not self.is_aligned(COLUMN, align):
            unit = "a cell" if align == CELL_BITS else f"a multiple of {align} bits"
            raise tiles.wrong(f"each part of {self.name} has to start at {unit}")
        for axis, size, most in ((LANE, 1, LANES), (COLUMN, self.bits, COLUMNS * CELL_BITS)):
            shift = self.shift(axis)
            last = positions(self.layout, self.shape, axis).max()
            if (last + (shift.value if isinstance(shift, ir.IntImm) else 0) + 1) * size > most:
                raise tiles.wrong(f"{self.name} is beyond {LANES} lanes of {COLUMNS} columns")
        match tiles.context.around.views.get(self.whole):
            case ir.Call(args=(base,)):
                self.base: Expr = base
            case _:
                raise tiles.wrong(f"{self.name} has to come from `T.cuda.decl_tmem`")

    def _position(self, at: Sequence[Expr], axis: str) -> Expr:
        return add(self.shift(axis), self.start(at, axis))

    def at(self, *repeat: Expr) -> Expr:
        """The address of the cell where one instruction's share starts."""
        lanes = mul(self._position(repeat, LANE), ir.as_expr(1 << LANE_SHIFT))
        distance = add(lanes, self.in_units(self._position(repeat, COLUMN), CELL_BITS))
        if isinstance(distance, ir.IntImm) and not distance.value:
            return self.base
        return self.base + UINT32(distance)

    def byte_at(self, *repeat: Expr) -> Expr:
        """Which byte of that cell it starts at."""
        return simplify(self.in_units(self._position(repeat, COLUMN), 8) % (CELL_BITS // 8))
