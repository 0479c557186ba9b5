"""For each family of instructions, what each thread gives each instruction of a tile."""

import re
from typing import Any

from tirx import ir
from tirx.backend.cuda.ptx.form import Form
from tirx.backend.cuda.ptx.registers import type_bits
from tirx.backend.cuda.tile.operands import Issue, Tiles
from tirx.ir import Expr


def registers(tiles: Tiles, form: Form, issue: Issue, *operands: Expr) -> None:
    """Arithmetic and conversion. An operand's last axis counts its registers."""
    given = [(each, slot.lanes or 1) for each, slot in zip(operands, _slots(form), strict=True)]
    tensors = [pair for at, pair in enumerate(given) if not at or isinstance(pair[0], ir.Tensor)]
    shape = tiles.agree(*((t, tiles.repeats(t, tiles.group, (n,), "local")) for t, n in tensors))
    with tiles.each(shape) as at:
        issue(*(tiles.element(t, *tiles.group, *at, i) for t, n in given for i in range(n)))


def _slots(form: Form) -> list[Any]:
    return [operand for operand in form.operands if operand.slot.kind != "text"]


def load_or_store(tiles: Tiles, form: Form, issue: Issue, dst: Expr, src: Expr) -> None:
    is_load = form.entry.mnemonic.startswith("ld")
    held, memory = (dst, src) if is_load else (src, dst)
    words = next(operand for operand in form.operands if operand.slot.kind == "reg")
    count = words.lanes or 1
    if memory.dtype.bits != type_bits(words.type):
        hint = f'view it as words, as in `{memory}.view("uint{type_bits(words.type)}")`'
        raise tiles.wrong(
            f"`{memory}` holds {memory.dtype}, which is not the size of `.{words.type}`", hint
        )
    shape = tiles.agree(
        (held, tiles.repeats(held, tiles.group, (count,), "local")),
        (memory, tiles.repeats(memory, tiles.group, (count,))),
    )
    with tiles.each(shape) as at:
        values = tiles.elements(held, *tiles.group, *at, count=count)
        address = tiles.run(memory, *tiles.group, *at, count=count)
        issue(*((*values, address) if is_load else (address, *values)))


def async_copy(
    tiles: Tiles, form: Form, issue: Issue, dst: Expr, src: Expr, *, chunk_bytes: Expr
) -> None:
    size = chunk_bytes
    counts = {tensor: max(int(size) // tensor.dtype.bytes, 1) for tensor in (dst, src)}
    shape = tiles.agree(
        (dst, tiles.repeats(dst, tiles.group, (counts[dst],), "shared")),
        (src, tiles.repeats(src, tiles.group, (counts[src],), "global")),
    )
    with tiles.each(shape) as at:
        issue(*(tiles.run(t, *tiles.group, *at, count=counts[t]) for t in (dst, src)), size)


def matrix_move(tiles: Tiles, form: Form, issue: Issue, dst: Expr, src: Expr) -> None:
    """`ldmatrix` and `stmatrix`, on 8 rows of 4 words for each matrix."""
    is_load = form.entry.mnemonic.startswith("ld")
    held, memory = (dst, src) if is_load else (src, dst)
    count = next(operand for operand in form.operands if operand.slot.kind == "reg").lanes or 1
    warps, lane = tiles.whole_warps()
    if "m8n8" not in form.tokens:
        raise tiles.wrong("only the `.m8n8` shape can be tiled")
    if memory.dtype.bits != 32:
        raise tiles.wrong(
            f"`{memory}` has to be of 32-bit words", f'write `{memory}.view("uint32")`'
        )
    shape = tiles.agree(
        (held, tiles.repeats(held, warps, (count, 8, 4), "local")),
        (memory, tiles.repeats(memory, warps, (count, 8, 4), "shared")),
    )
    with tiles.each(shape) as at:
        values = [tiles.element(held, *warps, *at, i, lane // 4, lane % 4) for i in range(count)]
        row = tiles.run(memory, *warps, *at, lane // 8 % count, lane % 8, count=4)
        issue(*((*values, row) if is_load else (row, *values)))


def multiply(tiles: Tiles, form: Form, issue: Issue, d: Expr, a: Expr, b: Expr, c: Expr) -> None:
    """`mma.sync`: D and C are (M, N, 16, 8), A is (M, K, 16, words) and B is (N, K, 8, words)."""
    warps, lane = tiles.whole_warps()
    if not re.search(r"\.m16n8k", form.opcode) or "f64" in form.tokens:
        raise tiles.wrong("only the `.m16n8` shapes on 32-bit registers can be tiled")
    sums, rows, columns = (operand.lanes or 1 for operand in form.operands[:3])
    per_row = sums // 2  # two registers, or one that holds two halves
    shapes = [
        tiles.repeats(d, warps, (16, 4 * per_row), "local"),
        tiles.repeats(a, warps, (16, 2 * rows), "local"),
        tiles.repeats(b, warps, (8, 4 * columns), "local"),
    ]
    if isinstance(c, ir.Tensor):
        tiles.agree((d, shapes[0]), (c, tiles.repeats(c, warps, (16, 4 * per_row), "local")))
    match shapes:
        case [(m, n), (a_m, k), (b_n, b_k)] if (m, n, k) == (a_m, b_n, b_k):
            pass
        case _:
            message = "the repeats have to be (M, N), (M, K) and (N, K), not {}, {} and {}"
            raise tiles.wrong(message.format(*shapes))
    row, word = lane // 4, lane % 4

    def step(i: Expr, j: Expr, at: Any, addend: Expr) -> None:
        places = [(row + 8 * (r // per_row), word * per_row + r % per_row) for r in range(sums)]
        issue(
            *(tiles.element(d, *warps, i, j, *place) for place in places),
            *(
                tiles.element(a, *warps, i, at, row + r % 2 * 8, word + r // 2 * 4)
                for r in range(rows)
            ),
            *(tiles.element(b, *warps, j, at, row, word + r * 4) for r in range(columns)),
            *(tiles.element(addend, *warps, i, j, *place) for place in places),
        )

    with tiles.each((m, n), "mn") as (i, j):
        step(i, j, 0, c)
        if k > 1:
            with tiles.each((k - 1,), "k") as (before,):
                step(i, j, before + 1, d)
