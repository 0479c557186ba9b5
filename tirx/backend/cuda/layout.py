"""The layouts that TMA and the tensor cores need: in shared memory, registers and tensor memory."""

from collections.abc import Sequence
from enum import IntEnum
from math import prod
from typing import Any, NamedTuple

from tirx import ir
from tirx.diagnostics import error
from tirx.ir.layout import COLUMN, LANE, MEMORY, Iter, StridedLayout, Swizzle, strided
from tirx.ir.operators import as_indices, integer
from tirx.script.ir_builder.builder import constant_integer

__all__ = [
    "SwizzleMode",
    "mma_atom_layout",
    "mma_atom_shape",
    "mma_shared_layout",
    "tmem_datapath_layout",
    "tmem_mma_operand_layout",
    "tmem_scale_layout",
    "wgmma_register_layout",
]

Digit = tuple[int, int, str]  # an extent, a stride and an axis

PIECE_BITS = 128  # what a swizzle moves as a whole
ATOM_ROWS = 8  # after which it repeats
CELL_BITS, LANES, COLUMNS = 32, 128, 512  # of tensor memory


class SwizzleMode(IntEnum):
    """How long the lines are whose pieces of 16 bytes are permuted."""

    SWIZZLE_NONE = 0
    SWIZZLE_32B_ATOM = 1
    SWIZZLE_64B_ATOM = 2
    SWIZZLE_128B_ATOM = 3


def from_digits(digits: Sequence[Digit]) -> StridedLayout:
    kept = [each for each in digits if each[0] != 1] or digits[-1:]
    iters = [Iter(ir.as_expr(extent), ir.as_expr(stride), axis) for extent, stride, axis in kept]
    return strided((), ()).with_iters(iters)


def _sizes(shape: Any, ranks: range = range(2, 99)) -> list[int]:
    sizes = [constant_integer(extent, "an extent") for extent in as_indices(shape)]
    if len(sizes) not in ranks:
        raise error("rank-mismatch", f"this layout is for rows and columns, not for {tuple(sizes)}")
    return sizes


def _parts(whole: int, size: int, what: str) -> int:
    if whole <= 0 or whole % size:
        raise error("bad-call", f"this layout needs a multiple of {size} {what}, not {whole}")
    return whole // size


# Shared memory


def _mode(swizzle_mode: Any) -> int:
    if (mode := integer(swizzle_mode, "a swizzle mode")) not in range(4):
        hint = "1, 2 and 3 are for lines of 32, 64 and 128 bytes"
        raise error("bad-call", f"a swizzle mode is 0 to 3, not {mode}", help=hint)
    return mode


def _per_piece(dtype: Any) -> int:
    element = ir.as_dtype(dtype)
    return PIECE_BITS // (element.bits * element.lanes)


def swizzle_for(dtype: Any, mode: int) -> Swizzle | None:
    """Mode 4 moves 32 bytes at a time in lines of 128, which only 32-bit M- or N-major takes."""
    kept = _per_piece(dtype).bit_length() - 1
    return Swizzle(kept + 1, 2, 2) if mode == 4 else Swizzle(kept, mode, 3) if mode else None


def widest_swizzle(dtype: Any, columns: int) -> int:
    """The mode with the longest lines that a row is made of."""
    return max((m for m in range(4) if columns % (_per_piece(dtype) << m) == 0), default=0)


def mma_atom_shape(dtype: Any, swizzle_mode: Any, shape: Any = None) -> list[int]:
    """The eight lines of one swizzle, with as many axes as `shape`."""
    leading = [1] * (0 if shape is None else len(shape) - 2)
    return [*leading, ATOM_ROWS, _per_piece(dtype) << _mode(swizzle_mode)]


def mma_atom_layout(dtype: Any, swizzle_mode: Any) -> StridedLayout:
    """The layout of `mma_atom_shape`."""
    dense = from_digits([(prod(mma_atom_shape(dtype, swizzle_mode)), 1, MEMORY)])
    return dense.replace(swizzle=swizzle_for(dtype, _mode(swizzle_mode)))


def mma_shared_layout(dtype: Any, swizzle_mode: Any, shape: Any) -> StridedLayout:
    """Matrices as strips one line wide, one after another. TMA and the tensor cores take it."""
    (*outer, rows, columns), (_, width) = _sizes(shape), mma_atom_shape(dtype, swizzle_mode)
    _parts(rows, ATOM_ROWS, "rows")
    strips = _parts(columns, width, "columns")
    extents = prod(outer), rows, strips, width
    strides = rows * columns, width, rows * width, 1
    plain = from_digits([(*each, MEMORY) for each in zip(extents, strides, strict=True)])
    return plain.replace(swizzle=swizzle_for(dtype, _mode(swizzle_mode)))


# Registers


class Fragment(NamedTuple):
    """Which thread and register hold each element of one instruction's matrix."""

    rows: tuple[Digit, ...]
    columns: tuple[Digit, ...]

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = (prod(extent for extent, _, _ in each) for each in self)
        return rows, columns

    @property
    def registers(self) -> int:
        return prod(extent for extent, _, axis in (*self.rows, *self.columns) if axis == MEMORY)

    def tiled(self, rows: int, columns: int) -> "Fragment":
        """So many of it, row by row."""
        count = self.registers
        down, across = (rows, columns * count, MEMORY), (columns, count, MEMORY)
        return Fragment((down, *self.rows), (across, *self.columns))

    def across_warps(self, warps: int = 4) -> "Fragment":
        return self._replace(rows=((warps, 1, "wid_in_wg" if warps <= 4 else "warpid"), *self.rows))

    def layout(self) -> StridedLayout:
        return from_digits([*self.rows, *self.columns])


def quad_fragment(columns: int, run: int) -> Fragment:
    """Sixteen rows. Four lanes share two of them, each taking `run` elements in turn."""
    turns = _parts(columns, 4 * run, "columns")
    rows = (2, run, MEMORY), (8, 4, "laneid")
    return Fragment(rows, ((turns, 2 * run, MEMORY), (4, 1, "laneid"), (run, 1, MEMORY)))


def wgmma_register_layout(operand: str, shape: Any, dtype: Any = "float32") -> StridedLayout:
    """Over a warpgroup, for the accumulator ("D") of `wgmma`, or for its "A"."""
    (rows, columns), bits = _sizes(shape, range(2, 3)), ir.as_dtype(dtype).bits
    run = 2 if _role(operand) == "D" else max(32 // bits, 1)
    return quad_fragment(columns, run).across_warps().tiled(_parts(rows, 64, "rows"), 1).layout()


def _role(operand: object) -> str:
    if operand not in ("A", "D"):
        raise error("bad-call", f'the operand is "A" or "D", not {operand!r}')
    return str(operand)


# Tensor memory

# The ISA's layouts: each one's rows, and whether they take only 16 of every 32 lanes.
_DATAPATHS = {"A": (128, False), "B": (64, False), "C": (64, True), "D": (128, False)}
_DATAPATHS |= {"E": (64, False), "F": (64, True), "G": (32, False)}
# By M, the blocks that work together, and `.ws`.
_DATAPATH_OF = {(256, 2, False): "A", (128, 2, False): "B", (128, 1, False): "D"}
_DATAPATH_OF |= {(128, 1, True): "D", (64, 1, True): "E", (64, 1, False): "F", (32, 1, True): "G"}


def _lanes(datapath: str, rows: int) -> tuple[list[Digit], int]:
    """The digits of its rows, and how many times they fit in the lanes."""
    if datapath not in _DATAPATHS:
        raise error("bad-call", f'a datapath is "A" to "G", not {datapath!r}')
    wanted, is_half = _DATAPATHS[datapath]
    if rows != wanted:
        raise error("bad-call", f"datapath {datapath} has {wanted} rows in a block, not {rows}")
    return ([(4, 32, LANE), (16, 1, LANE)], 1) if is_half else ([(rows, 1, LANE)], LANES // rows)


def _accumulator(datapath: str, rows: int, columns: int, step: int, sets: int = 1) -> list[Digit]:
    lanes, folds = _lanes(datapath, rows)
    width = _parts(columns, sets * folds, "columns")
    return [*lanes, (sets, width * step, COLUMN), (folds, rows, LANE), (width, step, COLUMN)]


def tmem_datapath_layout(datapath: str, rows: int, cols: int, sub_slab: int = 0) -> StridedLayout:
    """One of the ISA's layouts "A" to "G". `sub_slab=1` is the lanes that "C" or "F" leaves."""
    rows, cols = _sizes((rows, cols))
    layout = from_digits(_accumulator(datapath, rows, cols, step=1))
    if sub_slab not in range(1 + _DATAPATHS[datapath][1]):
        raise error("bad-call", f"datapath {datapath} has no `sub_slab` {sub_slab}")
    return layout.shifted(ir.as_expr(16), LANE) if sub_slab else layout


def tmem_mma_operand_layout(
    operand: str,
    shape: Any,
    dtype: Any,
    *,
    M: int,
    cta_group: int,
    ws: bool = False,
    sparse: bool = False,
    group: Sequence[int] | None = None,
) -> StridedLayout:
    """A block's "A" or "D" of a `tcgen05.mma`. `group=(s, 2, n)` is for `s` products along N."""
    (*banks, rows, columns), (m, blocks) = _sizes(shape, range(2, 4)), _sizes((M, cta_group))
    if (datapath := _DATAPATH_OF.get((m, blocks, bool(ws)), "")) == "B" and sparse:
        datapath = "C"
    if not datapath:
        name = f"tcgen05.mma{'.ws' if ws else ''}.cta_group::{blocks}"
        raise error("bad-call", f"`{name}` has no M of {m}")
    lanes, folds = _lanes(datapath, rows)
    is_a = _role(operand) == "A"
    step = 1 if is_a else max(CELL_BITS // ir.as_dtype(dtype).bits, 1)  # each sum has a cell
    if banks not in ([], [folds]):
        raise error("bad-call", f"datapath {datapath} has {folds} banks of lanes, not {banks[0]}")
    if banks:
        return from_digits([(folds, rows, LANE), *lanes, (columns, step, COLUMN)])
    if is_a:
        copies = ((folds, rows, LANE),) if folds > 1 else ()
        return from_digits([*lanes, (columns, 1, COLUMN)]).replace(replicas=copies)
    if group is not None and (len(group) != 3 or group[1] != folds or prod(group) != columns):
        raise error("bad-call", f"`group` is (s, {folds}, n), whose product is {columns}")
    return from_digits(_accumulator(datapath, rows, columns, step, group[0] if group else 1))


def tmem_scale_layout(shape: Any) -> StridedLayout:
    """For the scale factors of a product: a row's are side by side, four to a cell."""
    rows, count = _sizes(shape, range(2, 3))
    bands, per_cell = _parts(rows, 32, "rows"), min(count, 4)
    cells = _parts(count, per_cell, "factors in a row")
    down = (bands, 4, COLUMN), (32, 1, LANE)
    across = (cells, 4 * bands, COLUMN), (per_cell, 1, COLUMN)
    return from_digits([*down, *across]).replace(replicas=((4, 32, LANE),))
