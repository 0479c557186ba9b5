"""A tensor's shape and layout in plain numbers: where each element is, and which one is where."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from tirx import ir
from tirx.arith import simplify
from tirx.arith.arrays import numpy_type
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.backend.cuda.ptx.families.matrix import shape_of
from tirx.backend.cuda.ptx.form import PtxOp
from tirx.driver.replay import Replay
from tirx.ir.layout import MEMORY, Swizzle, layout_of, storage_offset
from tirx.sim.core.values import NumpyType, Values
from tirx.sim.ptx.tensor_memory import COLUMN_BYTES, COLUMNS, LANES
from tirx.sim.sync.rendezvous import WARPGROUP

_BLOCK = 1 << 20  # threads: more than a block has
# For each axis of threads: how many one step is, and how many share a tensor that lies along it.
_THREADS = {
    "laneid": (1, WARP_SIZE),
    "tid_in_wg": (1, WARPGROUP),
    "wid_in_wg": (WARP_SIZE, WARPGROUP),
    "tx": (1, _BLOCK),
    "warpid": (WARP_SIZE, _BLOCK),
    "wgid": (WARPGROUP, _BLOCK),
}
# What a swizzle moves, and the row of banks within which it does.
PIECE_BYTES, LINE_BYTES = 16, 128
_LARGEST_TABLE = 1 << 24

Index = tuple[int, ...]


@dataclass(frozen=True)
class Tile:
    name: str
    dtype: NumpyType
    shape: Index
    iters: tuple[tuple[int, int, str], ...] = ()  # extents, strides and axes; none if it is dense
    shifts: tuple[tuple[str, int], ...] = ()
    swizzle: Swizzle | None = None

    def along(self, indices: Sequence[Values | int]) -> dict[str, Values]:
        flat = np.zeros((), np.int64)
        for extent, index in zip(self.shape, indices, strict=True):
            flat = flat * extent + index
        found = {MEMORY: flat * (not self.iters)}
        for at, (extent, stride, axis) in reversed(list(enumerate(self.iters))):
            flat, digit = np.divmod(flat, max(extent, 1)) if at else (flat, flat)
            found[axis] = found.get(axis, 0) + digit * stride
        for axis, shift in self.shifts:
            found[axis] = found.get(axis, flat * 0) + shift
        if self.swizzle:
            found[MEMORY] = self.swizzle.apply(found[MEMORY])
        return found

    def places(self, indices: Sequence[Values | int]) -> tuple[Values, Values]:
        """Each element's offset in bytes, and its thread among the `sharers`."""
        along = self.along(indices)
        offsets = along[MEMORY] * self.bits // 8
        if self.is_in_tensor_memory:
            columns, within = np.divmod(along.get("TCol", offsets) * self.bits // 8, 4)
            offsets = columns * COLUMN_BYTES + 4 * along.get("TLane", 0) + within
        steps = (along[axis] * step for axis, (step, _) in _THREADS.items() if axis in along)
        return offsets, sum(steps, offsets * 0)

    @property
    def bits(self) -> int:
        """That an element is stored in."""
        return 4 if self.dtype.name.startswith("float4") else 8 * self.dtype.itemsize

    @property
    def is_in_tensor_memory(self) -> bool:
        return any(axis in ("TLane", "TCol") for _, _, axis in self.iters)

    @property
    def sharers(self) -> int:
        """How many threads hold it together. They start at a multiple of that."""
        return max((_THREADS[a][1] for _, _, a in self.iters if a in _THREADS), default=1)

    @property
    def swizzle_bytes(self) -> int:
        return PIECE_BYTES << self.swizzle.bits if self.swizzle else 0

    def swizzled(self, width: int) -> "Tile":
        """As TMA and the tensor cores do it, with lines of `width` bytes. 0 is for none."""
        kept, bits = (8 * PIECE_BYTES // self.bits).bit_length() - 1, width.bit_length() - 5
        distance = (LINE_BYTES // PIECE_BYTES).bit_length() - 1
        return replace(self, swizzle=Swizzle(kept, bits, distance) if width else None)

    @cached_property
    def _table(self) -> tuple[Values, Values]:
        """Each element's thread and offset as one number, rising, and the elements' numbers."""
        offsets, holders = self.places(list(np.indices(self.shape, sparse=True)))
        keys = (holders << 40 | offsets).ravel()
        order = np.argsort(keys, kind="stable")
        return keys[order], order

    def index_at(self, offset: int, rank: int = 0) -> Index | None:
        """The element that has a byte. `rank` is the number in its block of the thread."""
        start, count = offset - offset % self.dtype.itemsize, prod(self.shape)
        number = 8 * offset // self.bits
        if self.iters or self.swizzle:
            if not 0 < count <= _LARGEST_TABLE:
                return None
            keys, order = self._table
            at = int(np.searchsorted(keys, key := rank % self.sharers << 40 | start))
            number = int(order[at]) if at < count and keys[at] == key else -1
        if not 0 <= number < count:
            return None
        return tuple(map(int, np.unravel_index(number, self.shape)))

    def describe(self, index: Sequence[int | range]) -> str:
        """As it would be written: `A[3, 0:16]`."""
        parts = (f"{at.start}:{at.stop}" if isinstance(at, range) else str(at) for at in index)
        return f"{self.name}[{', '.join(parts)}]" if index else self.name


TENSOR_MEMORY = Tile(
    "tensor_memory",
    np.dtype(np.float32),
    (LANES, COLUMNS),
    ((LANES, 1, "TLane"), (COLUMNS, 1, "TCol")),
)


def tile_of(
    replay: Replay, tensor: ir.Tensor, name: str, number: Callable[[ir.Expr], int | None]
) -> Tile | None:
    """None if `number` cannot tell one of its extents or strides."""

    def numbers(exprs: Sequence[ir.Expr]) -> list[int]:
        found = [int(e.value) if isinstance(e, ir.IntImm) else number(e) for e in exprs]
        return [each for each in found if each is not None]

    dtype, shape = numpy_type(tensor.dtype), tuple(numbers(tensor.shape))
    if len(shape) < len(tensor.shape):
        return None
    if tensor.layout is None and tensor not in replay.placements:
        return Tile(name, dtype, shape)
    placement = replay.placements.get(tensor)
    layout = placement.layout if placement else layout_of(tensor.ty)
    parts = layout.extents, layout.strides, (layout.offset, *layout.shifts)
    extents, strides, shifts = known = [numbers(each) for each in parts]
    if sum(map(len, known)) < sum(map(len, parts)):
        return None
    iters = tuple(zip(extents, strides, layout.axes, strict=True))
    moved = tuple(zip((MEMORY, *layout.shift_axes), shifts, strict=True))
    return Tile(name, dtype, shape, iters, moved, layout.swizzle)


def accumulators(module: ir.IRModule) -> dict[ir.Tensor, Tile]:
    """The plain local arrays that tensor cores sum into, as the matrices that those see."""
    found = {}
    for call in ir.find(module, ir.Call):
        form = call.op.form if isinstance(call.op, PtxOp) else None
        if not (form and form.entry.mnemonic.startswith(("mma.", "wgmma.mma_async"))):
            continue
        given = zip(form.arguments, call.args, strict=False)
        places = [a for (_, o), a in given if o.slot.name == "d" and isinstance(a, ir.AddressOf)]
        tensor, (rows, columns, _) = places[0].tensor, shape_of(form.modifiers)
        is_whole = all(isinstance(extent, ir.IntImm) for extent in tensor.shape)
        if rows >= 16 and tensor.layout is None and is_whole and _are_consecutive(places):
            warps, count = rows // 16, prod(map(int, tensor.shape)) // len(places)
            if len(places) == columns // 2:  # a register is an element
                of_rows = (2, 2, MEMORY), (8, 4, "laneid")
                iters = (
                    (count, len(places), MEMORY),
                    *[(warps, 1, "wid_in_wg")] * (warps > 1),
                    *of_rows,
                    *((columns // 8, 4, MEMORY), (4, 1, "laneid"), (2, 1, MEMORY)),
                )
                shape = (count,) * (count > 1) + (rows, columns)
                found[tensor] = Tile(tensor.name, numpy_type(tensor.dtype), shape, iters)
    return found


def _are_consecutive(places: list[ir.AddressOf]) -> bool:
    if any(each.tensor is not places[0].tensor for each in places):
        return False
    first, *others = (storage_offset(each.tensor.ty, each.indices) for each in places)
    steps = (simplify(each - first) for each in others)
    return all(isinstance(s, ir.IntImm) and s.value == at for at, s in enumerate(steps, 1))
