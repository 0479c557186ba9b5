"""`tcgen05.ld`, `tcgen05.st` and `tcgen05.cp` over tiles."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values
from tirx.backend.cuda import ops
from tirx.backend.cuda.layout import CELL_BITS, Digit, Fragment, from_digits, quad_fragment
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.backend.cuda.ptx.form import Form
from tirx.backend.cuda.tile.in_registers import Registers
from tirx.backend.cuda.tile.in_shared import SharedMatrix
from tirx.backend.cuda.tile.in_tensor_memory import LANE_SHIFT, Cells
from tirx.backend.cuda.tile.matrices import in_tiles, is_matrix
from tirx.backend.cuda.tile.operands import Issue, Tiles
from tirx.diagnostics import error
from tirx.ir import Expr, Tensor
from tirx.ir.layout import COLUMN, LANE, MEMORY
from tirx.script.ir_builder import views

# By the rows of a `tcgen05.cp` and its multicast: the lanes that they go to, and their copies.
_COPIES: dict[tuple[int, str], tuple[list[Digit], list[int]]] = {
    (128, ""): ([(128, 1, LANE)], [0]),
    (4, ""): ([(4, 32, LANE)], [0]),
    (64, "warpx2::02_13"): ([(64, 1, LANE)], [0, 64]),
    (64, "warpx2::01_23"): ([(2, 64, LANE), (32, 1, LANE)], [0, 32]),
    (32, "warpx4"): ([(32, 1, LANE)], [0, 32, 64, 96]),
}


def _fragment(shape: str, count: int) -> Fragment:
    """What the registers of one `tcgen05.ld` or `tcgen05.st` hold."""
    in_turn = count, 1, MEMORY
    if shape == "16x64b":
        return Fragment(((2, 1, "laneid"), (8, 4, "laneid")), (in_turn, (2, 2, "laneid")))
    if shape in ("16x128b", "16x256b"):
        run = 1 if shape == "16x128b" else 2
        return quad_fragment(4 * run * count, run)
    return Fragment(((WARP_SIZE, 1, "laneid"),), (in_turn,))


def _by_warps(tiles: Tiles, matrix: Expr, warps: int, rows: int, columns: int) -> Expr:
    """A matrix as (warp, down, across, rows, columns). Any other operand is left as it is."""
    if not is_matrix(matrix):
        return matrix
    tiled = in_tiles(tiles, matrix, rows, columns)
    assert isinstance(tiled, Tensor)
    if int(tiled.shape[0]) % warps:
        message = f"{tiles.name_of(matrix)} does not have {rows} rows for each of {warps} warps"
        raise tiles.wrong(message)
    return tiles.noting(views.rearrange(tiled, "(w i) j r c -> w i j r c", w=warps), tiled)


def load_or_store(
    tiles: Tiles, form: Form, issue: Issue, *operands: Expr, imm_half_splitoff: int | None = None
) -> None:
    """Registers and then tensor memory for a load, and the other way round for a store."""
    is_load, shape = form.entry.mnemonic.startswith("tcgen05.ld"), form.modifiers["shape"]
    held, *memories = operands if is_load else (operands[-1], *operands[:-1])
    if (shape == "16x32bx2") != (imm_half_splitoff is not None):
        raise error("bad-call", "`imm_half_splitoff=` goes with `.16x32bx2`, which needs it")
    warps, _ = tiles.whole_warps()
    fragment = _fragment(shape, int(form.modifiers["count"][1:]))
    (rows, columns), advice = fragment.shape, None
    if warps and is_matrix(held):
        count, (height, width) = tiles.axes[0].extent, tiles.shape_between(held, (), ())
        held, *memories = (_by_warps(tiles, t, count, rows, columns) for t in (held, *memories))
        repeated = fragment.tiled(height // rows // count, width // columns)
        advice = repeated.across_warps(count).layout()
    halves = (2, 16, columns) if shape == "16x32bx2" else ()
    registers = Registers(tiles, held, fragment, warps, advice, halves)

    rows = 16 if halves else rows
    is_packed = any(token.endswith("pack::16b") for token in form.tokens)
    atom, bits = ((rows, columns, 2), 16) if is_packed else ((rows, columns), CELL_BITS)
    wanted = from_digits([(rows, 1, LANE), (prod(atom[1:]), CELL_BITS // bits, COLUMN)])
    parts = []
    for memory in memories:
        tiles.shape_between(memory, (), (), "tmem")
        if memory.dtype.bits != bits:
            hint = 'view it as cells, with `.view("uint32")`' * (not is_packed)
            message = f"{tiles.name_of(memory)} has to have elements of {bits} bits"
            raise tiles.wrong(f"{message}, not {memory.dtype}", hint)
        parts.append(Cells(tiles, memory, atom, wanted, warps=warps))
        _require_own_lanes(tiles, parts[-1], warps, rows)
    repeats = tiles.agree(*((each.tensor, each.repeats) for each in (registers, *parts)))
    if imm_half_splitoff is not None:
        _require_apart(tiles, parts[0], parts[1], imm_half_splitoff)
    with tiles.each(repeats) as at:
        where = [parts[0].at(*warps, *at), *[imm_half_splitoff] * len(parts[1:])]
        values = registers.at(*at)
        issue(*((*values, *where) if is_load else (*where, *values)))


def _require_own_lanes(tiles: Tiles, cells: Cells, warps: Sequence[ir.Var], rows: int) -> None:
    """A warp reaches only its quarter of the lanes. Where that cannot be told, a run finds out."""
    context = tiles.context

    def allocated(load: ir.Node) -> ir.Node:  # what `tcgen05.alloc` gives starts at lane 0
        is_answer = isinstance(load, ir.TensorLoad) and load.tensor.scope.startswith("shared")
        return ir.const(0, load.dtype) if is_answer and isinstance(load, Expr) else load

    base = context.values(ir.rewrite(context.written_out(cells.base), allocated, ir.TensorLoad))
    shift = context.values(cells.shift(LANE))
    if base is None or shift is None:
        return
    warp = context.values(ir.Call(ops.WARP_ID, (), ir.INT32))[context.active]
    first = np.broadcast_to((base >> LANE_SHIFT) + shift, context.active.shape)[context.active]
    starts = cells.starts(LANE).reshape(cells.shape[0] if warps else 1, -1)
    own = context.values(tiles.axes[0].index)[context.active] if warps else 0 * warp
    lanes = first[:, None] + starts[own]
    if (wrong := np.argwhere((lanes // WARP_SIZE != warp[:, None] % 4) | (lanes % rows != 0))).size:
        thread, part = wrong[0]
        low, lane = warp[thread] % 4 * WARP_SIZE, lanes[thread, part]
        message = f"warp {warp[thread]} reaches lanes {low} to {low + WARP_SIZE - 1} in steps of "
        message += f"{rows}, and its part of {cells.name} starts at lane {lane}"
        if warps:
            raise tiles.wrong(message)
        hint = 'write `scope="warpgroup"`, or have each warp take its own lanes'
        raise error("thread-scope", f"in {tiles.name}, {message}", context.loc, help=hint)


def _require_apart(tiles: Tiles, low: Cells, high: Cells, distance: int) -> None:
    def addresses(cells: Cells) -> Values:
        lane, column = (cells.starts(axis) + int(cells.shift(axis)) for axis in (LANE, COLUMN))
        return (lane << LANE_SHIFT) + column * cells.bits // CELL_BITS

    if low.base is not high.base or np.any(addresses(high) - addresses(low) != distance):
        message = f"{high.name} has to be `imm_half_splitoff` after {low.name}, in one tensor"
        raise tiles.wrong(message, "that is 65536 for each lane, and 1 for each column")


def copy(tiles: Tiles, form: Form, issue: Issue, dst: Expr, src: Expr) -> None:
    """From shared memory, in rows of 32-bit words."""
    rows, bits = map(int, form.modifiers["shape"].removesuffix("b").split("x"))
    atom, (lanes, copies) = (rows, bits // CELL_BITS), _COPIES[rows, form.modifiers["multicast"]]
    for tensor in (dst, src):
        tiles.shape_between(tensor, (), ())
        if tensor.dtype.bits != CELL_BITS:
            hint = 'view it as words, with `.view("uint32")`'
            raise tiles.wrong(f"{tiles.name_of(tensor)} has to be of 32-bit words", hint)
    replicas = ((len(copies), copies[1], LANE),) if copies[1:] else ()
    wanted = from_digits([*lanes, (atom[1], 1, COLUMN)]).replace(replicas=replicas)
    target = Cells(tiles, in_tiles(tiles, dst, *atom), atom, wanted, align=4 * CELL_BITS)
    stated = [0]
    for count, step, _ in target.layout.replicas:
        stated = [lane + copy * step for lane in stated for copy in range(count)]
    if sorted(stated) != copies:
        raise target.misplaced(f"say that it has copies at lanes {copies}", wanted)
    source = SharedMatrix(tiles, in_tiles(tiles, src, *atom), atom, "tcgen05")
    with tiles.each(tiles.agree((dst, target.repeats), (src, source.repeats))) as at:
        issue(target.at(*at), source.at(*at))
