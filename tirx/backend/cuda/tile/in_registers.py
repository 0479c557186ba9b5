"""A matrix that a warp or a warpgroup holds in its registers."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values
from tirx.backend.cuda.layout import Fragment, from_digits
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.backend.cuda.tile.matrices import Operand, positions
from tirx.backend.cuda.tile.operands import Tiles
from tirx.ir import Expr, Tensor
from tirx.ir.layout import MEMORY, add, storage_size
from tirx.script.ir_builder.builder import emit, named

# How many threads one step is, along each axis.
_THREADS = dict.fromkeys(("laneid", "tid_in_wg", "tx"), 1) | {"wgid": 4 * WARP_SIZE}
_THREADS |= dict.fromkeys(("wid_in_wg", "warpid"), WARP_SIZE)


class Registers(Operand):
    """It has to be laid out as `fragment`. `advice` is a layout to suggest if it is not."""

    SCOPE = "local"

    def __init__(
        self,
        tiles: Tiles,
        tensor: Expr,
        fragment: Fragment,
        warps: Sequence[ir.Var] = (),
        advice: object = None,
        atom: Sequence[int] = (),
    ) -> None:
        super().__init__(tiles, tensor, atom or fragment.shape, warps)
        if self.bits != 32:
            hint = 'view it as words, with `.view("uint32")`'
            raise tiles.wrong(f"{self.name} has to be of 32-bit words, not {tensor.dtype}", hint)
        count = self.shape[0] if warps else 1
        repeats = prod(self.repeats), fragment.registers, MEMORY
        wanted = from_digits([(count, 1, "warpid"), repeats, *fragment.rows, *fragment.columns])
        slots, registers = self.within(MEMORY), positions(fragment.layout(), self.atom, MEMORY)
        self._slots = np.zeros(fragment.registers, np.int64)
        self._slots[registers] = slots[(0,) * (slots.ndim - len(self.atom))]
        starts = self.starts(MEMORY)
        fits = (
            not self.layout.swizzle
            and np.array_equal(self._threads(self.layout), self._threads(wanted))
            and np.all(slots == self._slots[registers])
            and (not warps or np.all(starts == starts[0]))
            and len(set(self._slots)) == len(self._slots)
        )
        if not fits:
            raise self.misplaced(
                "be spread over threads as the instruction has it", advice or wanted
            )
        size = storage_size(self.tensor.ty, ir.INT32)
        own = Tensor(f"{self.whole.name}_own", self.tensor.ty.replace(shape=(size,), layout=None))
        self._own = emit(ir.DeclTensor(own, self.whole.data)).tensor
        self._warps = [ir.as_expr(0)] * len(warps)

    def _threads(self, layout: ir.StridedLayout) -> Values:
        steps = {axis: _THREADS.get(axis, -1) for axis in layout.axes if axis != MEMORY}
        return sum(positions(layout, self.shape, axis) * step for axis, step in steps.items())

    def at(self, *repeat: Expr) -> list[Expr]:
        """This thread's registers for one instruction, in the instruction's order."""
        first = add(self.start([*self._warps, *repeat], MEMORY), self.shift(MEMORY))
        if first.CHILDREN:
            first = named("first", first)
        return [self._own[add(first, ir.as_expr(int(slot)))] for slot in self._slots]
