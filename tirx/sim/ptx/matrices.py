"""A warp's matrix instructions: `ldmatrix`, `stmatrix`, `movmatrix` and `mma.sync`."""

from collections.abc import Callable
from math import prod

import numpy as np

from tirx.arith import rounding
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.backend.cuda.ptx.families.matrix import shape_of
from tirx.sim.core import memory
from tirx.sim.core.access import WRITE, Access
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Program
from tirx.sim.core.values import Values
from tirx.sim.ptx.elements import BITS, codes_in, decoded, numbers
from tirx.sim.ptx.fragments import (
    accumulator_elements,
    accumulator_registers,
    dense,
    gathered,
    product,
    scattered,
)
from tirx.sim.ptx.products import Multiplied
from tirx.sim.ptx.site import Site, instruction
from tirx.sim.sync import collectives

_ROW = np.dtype("V16")

Action = Callable[[Site, Group], None]


def _by_warps(*entries: str) -> Callable[[Action], Action]:
    def register(action: Action) -> Action:
        @instruction(*entries)
        def load(program: Program, site: Site) -> None:
            touches_memory = site.form.touches_memory
            collectives.by_warps(
                program, site.loc, lambda group: action(site, group), touches_memory
            )

        return action

    return register


def _rows(site: Site, group: Group, each: int = 8) -> tuple[Group, Values]:
    """The lanes that give the address of a row, and those addresses. A matrix has `each` rows."""
    count = each * int(site.modifiers["count"][1:])
    some = group if count == WARP_SIZE else group.where(group.lanes < count)
    return some, some.spread(site.source("addr")(some))


def _tiles(rows: Values, dtype: type, *shape: int) -> Values:
    return np.ascontiguousarray(rows).view(dtype).reshape(-1, *shape)


def _transposed(rows: Values) -> Values:
    """Each 8x8 tile of 16-bit elements."""
    return _tiles(rows, np.uint16, 8, 8).swapaxes(1, 2)


def _registers(group: Group, rows: Values) -> Values:
    """From rows of 16 bytes, warp by warp, to a register for every eight."""
    words = _tiles(rows, np.uint32, 4)
    return scattered(words.reshape(len(group.ids) // WARP_SIZE, -1, 4))


@_by_warps("ldmatrix", "ldmatrix_bytes")
def _load(site: Site, group: Group) -> None:
    m, is_square = site.modifiers, site.modifiers["shape"] == "m16n16"
    some, addresses = _rows(site, group, 16 if is_square else 8)
    rows = memory.load(some, addresses, Access("reads", _ROW, site.loc))
    if packing := m.get("packing"):  # sixteen elements, and then a gap
        bits = int(packing[1])
        rows = codes_in(_tiles(rows, np.uint8, 16)[:, : 2 * bits], bits).astype(np.uint8)
    if m["trans"]:
        rows = _tiles(rows, np.uint8, 16, 16).swapaxes(1, 2) if is_square else _transposed(rows)
    site.write(group, "d", _registers(group, rows))


@_by_warps("stmatrix", "stmatrix_bytes")
def _store(site: Site, group: Group) -> None:
    registers = site.source("value")(group)
    rows = gathered(registers, len(registers))
    if site.modifiers["type"] == "b8":  # a register has two columns of rows `g` and `g + 8`
        rows = _tiles(rows, np.uint8, 8, 4, 2, 2).transpose(0, 2, 4, 3, 1)
    elif site.modifiers["trans"]:
        rows = _transposed(rows)
    pieces = np.ravel(rows).view(_ROW)
    memory.store(*_rows(site, group), pieces, Access("writes", _ROW, site.loc, kind=WRITE))


@_by_warps("movmatrix")
def _move(site: Site, group: Group) -> None:
    rows = _transposed(group.spread(site.source("a")(group)))
    site.write(group, "d", _registers(group, rows)[0])


def _tell(site: Site, group: Group, threads: int = WARP_SIZE) -> None:
    """`threads` make one product."""
    operations = 2 * prod(shape_of(site.modifiers)) * len(group.ids) // threads
    group.run.tell(Multiplied(group.machine, group, operations))


def _operand(site: Site, group: Group, name: str, tiles_down: int) -> Values:
    """[warp, row, k] of `a`, or [warp, column, k] of `b`, as float64."""
    m, words = site.modifiers, gathered(site.source(name)(group), tiles_down)
    element = m[f"{name}type"]
    if element == "f64":
        return words
    if m.get("kind", "").endswith("f8f6f4") and BITS[element] < 8:  # a byte each
        codes = words.view(np.uint8)
        matrix = decoded(codes >> 2 & 15 if element == "e2m1" else codes & 63, element)
    else:
        matrix = numbers(words, element)
    matrix = matrix.astype(np.float64)
    return _scaled(site, group, name, matrix) if "stype" in m else matrix


def _scaled(site: Site, group: Group, name: str, matrix: Values) -> Values:
    """Of each four lanes, one has the scales of column `g`, and two of rows `g` and `g + 8`."""
    m, (warps, rows, _) = site.modifiers, matrix.shape
    count = int(m["scales"][-2]) if m["scales"] else 2 if m["kind"] == "kind::mxf4" else 1
    byte, lane = site.source(f"{name}_from")(group).astype(np.int64)
    words = group.spread(site.source(f"{name}_scale")(group))
    tiles, quads = rows // 8, np.arange(0, len(words), 4)
    givers = quads + (lane[quads] * tiles + np.arange(tiles)[:, None]) % 4
    codes = words[givers][..., None] >> 8 * (byte[givers][..., None] + np.arange(count)) & 0xFF
    scales = decoded(codes, m["stype"]).reshape(tiles, warps, 8, count).swapaxes(0, 1)
    blocks = matrix.reshape(warps, rows, count, -1) * scales.reshape(warps, rows, count, 1)
    return blocks.reshape(matrix.shape)


@_by_warps(
    "mma",
    "mma_small",
    "mma_int",
    "mma_bits",
    "mma_scaled",
    "mma_sparse",
    "mma_sparse_small",
    "mma_sparse_int",
)
def _multiply(site: Site, group: Group) -> None:
    """The ISA leaves the order and precision of the sum open; here it is rounded once."""
    _tell(site, group)
    m = site.modifiers
    tiles = 2 if m["shape"].startswith("m16") else 1
    a, b = _operand(site, group, "a", tiles), _operand(site, group, "b", 1)
    if "sparse" in m:
        metadata = group.spread(site.source("metadata")(group))
        a = dense(a, m["atype"], metadata, int(site.source("selector")(group).max()))
    if m.get("op") == "xor":
        total = product(a, 1 - b, tiles) + product(1 - a, b, tiles)
    else:
        total = product(a, b, tiles)
    total += accumulator_elements(site.source("c")(group), m["ctype"])
    site.write(group, "d", accumulator_registers(total, m["dtype"], bool(m.get("satfinite"))))


@_by_warps("mma_double")
def _multiply_doubles(site: Site, group: Group) -> None:
    """A chain of fused multiply-adds."""
    _tell(site, group)
    m, c = site.modifiers, site.source("c")(group)
    tiles = len(c) // 2
    a, b = _operand(site, group, "a", tiles), _operand(site, group, "b", 1)
    total = c.reshape(tiles, 2, -1, 8, 4)  # [tile, column of the pair, warp, g, t]
    of_row = a.reshape(len(a), tiles, 1, 8, 1, -1).transpose(5, 1, 2, 0, 3, 4)
    of_column = b.reshape(len(b), 1, 4, 2, -1).transpose(4, 3, 0, 1, 2)
    for left, right in zip(of_row, of_column, strict=True):
        total = rounding.fma(left, right, total, m["rnd"] or "rn")
    site.write(group, "d", total.reshape(c.shape))


@_by_warps("mma_quads")
def _multiply_quads(site: Site, group: Group) -> None:
    """Four products, each in lanes `4q` to `4q + 3` and the sixteen above them."""
    _tell(site, group, threads=8)
    m, lane = site.modifiers, group.lanes[:, None]
    which = np.arange(len(lane))[:, None] // WARP_SIZE * 4 + lane % 16 // 4
    upper, four, eight = lane // 16 * 4, np.arange(4), np.arange(8)

    def matrix(name: str, place: tuple[Values, Values], columns: int) -> Values:
        made = np.zeros((len(lane) // 8, 8, columns))
        made[(which, *place)] = accumulator_elements(site.source(name)(group), m[f"{name}type"]).T
        return made

    def accumulator(ptx_type: str) -> tuple[Values, Values]:
        if ptx_type == "f16":
            return lane % 4 + upper, eight
        return (lane & 1) + (eight & 2) + upper, (eight & 4) + (lane & 2) + (eight & 1)

    along, across = (lane % 4 + upper, four), (four + upper, lane % 4)
    a = matrix("a", along if m["alayout"] == "row" else across, 4)
    b = matrix("b", along if m["blayout"] == "col" else across, 4)
    total = a @ b.swapaxes(1, 2) + matrix("c", accumulator(m["ctype"]), 8)
    elements = total[(which, *accumulator(m["dtype"]))].T
    site.write(group, "d", accumulator_registers(elements, m["dtype"]))
