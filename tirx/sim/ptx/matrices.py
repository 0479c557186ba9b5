"""Matrices that are spread over the lanes of a warp.

Lane `4 * g + t` holds the `t`-th register-wide piece of row `g` in each tile of eight rows.
"""

from collections.abc import Callable

import numpy as np

from tirx.arith import rounding
from tirx.arith.arrays import Values
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.backend.cuda.ptx.rules import Modifiers
from tirx.sim.core.machine import Group
from tirx.sim.core.memory import Access
from tirx.sim.core.program import Program, constant
from tirx.sim.ptx.conversions import small_float
from tirx.sim.ptx.site import Site, held_as, instruction, packed, unpacked
from tirx.sim.sync import collectives
from tirx.sim.sync.rendezvous import FULL_WARP, Meeting, MeetingPlace

_HALF = np.dtype(np.uint16)

Action = Callable[[Site, Group], None]


def _by_warps(*entries: str) -> Callable[[Action], Action]:
    def register(action: Action) -> Action:
        @instruction(*entries)
        def load(program: Program, site: Site) -> None:
            def finish(group: Group, meeting: Meeting) -> None:
                collectives.whole_warps(group, site.loc)
                action(site, group)

            if site.modifiers.get("kind"):
                raise site.unsupported()
            program.meet(MeetingPlace(site.loc, finish), constant(FULL_WARP))

        return action

    return register


def _gathered(elements: Values, tiles_down: int) -> Values:
    """From [register, thread, element] to [warp, row, column]. Registers go down, then across."""
    registers, _, width = elements.shape
    tiles = elements.reshape(registers // tiles_down, tiles_down, -1, 8, 4 * width)
    return tiles.transpose(2, 1, 3, 0, 4).reshape(tiles.shape[2], 8 * tiles_down, -1)


def _scattered(matrices: Values, width: int) -> Values:
    """The reverse, for matrices that are one tile across."""
    warps, rows, _ = matrices.shape
    tiles = matrices.reshape(warps, rows // 8, WARP_SIZE, width)
    return tiles.transpose(1, 0, 2, 3).reshape(rows // 8, -1, width)


def _transposed(matrices: Values) -> Values:
    """Each 8x8 tile."""
    return matrices.reshape(len(matrices), -1, 8, 8).swapaxes(2, 3).reshape(matrices.shape)


def _rows(site: Site, group: Group) -> tuple[Group, Values]:
    """The lanes that give the address of a row, and those addresses."""
    some = group.where(collectives.lanes_of(group) < 8 * int(site.modifiers["count"][1:]))
    return some, some.spread(site.source("addr")(some))


@_by_warps("ldmatrix")
def _load(site: Site, group: Group) -> None:
    rows = group.machine.run.memory.load(*_rows(site, group), Access("reads", _HALF, site.loc, 8))
    matrices = rows.T.reshape(len(group.ids) // WARP_SIZE, -1, 8)
    matrices = _transposed(matrices) if site.modifiers["trans"] else matrices
    site.write(group, "d", packed(_scattered(matrices, 2)))


@_by_warps("stmatrix")
def _store(site: Site, group: Group) -> None:
    registers = site.source("value")(group)
    matrices = _gathered(unpacked(registers, _HALF), len(registers))
    rows = (_transposed(matrices) if site.modifiers["trans"] else matrices).reshape(-1, 8).T
    group.machine.run.memory.store(*_rows(site, group), rows, Access("writes", _HALF, site.loc, 8))


@_by_warps("movmatrix")
def _move(site: Site, group: Group) -> None:
    matrices = _gathered(unpacked(group.spread(site.source("a")(group))[None], _HALF), 1)
    site.write(group, "d", packed(_scattered(_transposed(matrices), 2))[0])


def _numbers(registers: Values, ptx_type: str) -> Values:
    """The elements of each register, along a new last axis, in a type that holds any product."""
    if ptx_type in ("b1", "u4", "s4"):
        bits = int(ptx_type[1])
        fields = registers.astype(np.int64)[..., None] >> np.arange(0, 32, bits) & 2**bits - 1
        return fields - 16 * (fields >= 8) * (ptx_type == "s4")
    if ptx_type == "tf32":
        registers, ptx_type = registers & 0xFFFFE000, "f32"
    elements = unpacked(
        registers, small_float(ptx_type) if ptx_type[0] == "e" else held_as(ptx_type)
    )
    return elements.astype(np.int64 if ptx_type[0] in "su" else np.float64)


def _registers(m: Modifiers, elements: Values) -> Values:
    """From [thread, element] to the registers of `d`."""
    if m["dtype"] == "s32":
        return (np.clip(elements, -(2**31), 2**31 - 1) if m.get("satfinite") else elements).T
    rounded = elements.astype(held_as(m["dtype"]))
    return (packed(rounded.reshape(len(rounded), -1, 2)) if m["dtype"] == "f16" else rounded).T


def _by_thread(elements: Values) -> Values:
    return elements.swapaxes(0, 1).reshape(elements.shape[1], -1)


def _dense(site: Site, group: Group, halves: Values) -> Values:
    """Put the stored half of a sparse `a` in its places.

    The metadata has four bits for every group of four units: two indices. A unit is a 16-bit
    element, or a byte of narrower ones; a tf32 element is two units.
    """
    m, (warps, rows, stored) = site.modifiers, halves.shape
    is_wide = m["atype"] in ("f16", "bf16", "tf32")
    units = np.repeat(halves, 2, axis=2) if m["atype"] == "tf32" else halves
    units = units.reshape(warps, rows, -1, 2 if m["atype"] in ("s4", "u4") else 1)
    count = units.shape[2]
    givers = count // 8  # lanes of each four whose metadata is used
    first = int(site.source("selector")(group).max()) * givers % 4
    words = group.spread(site.source("metadata")(group)).reshape(warps, 8, 4)[..., first:][
        ..., :givers
    ]
    # The upper eight rows have the high half of each word, or for narrow types every other word.
    parts = unpacked(words, _HALF) if is_wide else words.reshape(warps, 8, -1, 2)
    width = 16 if is_wide else 32
    fields = parts.transpose(0, 3, 1, 2).astype(np.int64)[..., None] >> np.arange(0, width, 2) & 3
    places = fields.reshape(warps, rows, count) + np.arange(count) // 2 * 4
    dense = np.zeros((warps, rows, 2 * count, units.shape[3]), halves.dtype)
    np.put_along_axis(dense, places[..., None], units, axis=2)
    return dense[:, :, ::2, 0] if m["atype"] == "tf32" else dense.reshape(warps, rows, 2 * stored)


@_by_warps(
    "mma",
    "mma_double",
    "mma_small",
    "mma_int",
    "mma_bits",
    "mma_sparse",
    "mma_sparse_small",
    "mma_sparse_int",
)
def _multiply(site: Site, group: Group) -> None:
    """The ISA leaves the order and precision of the sum open; here it is rounded once."""
    m = site.modifiers
    tiles = 2 if m["shape"].startswith("m16") else 1
    a, b, c = (_numbers(site.source(name)(group), m[f"{name}type"]) for name in "abc")
    a, b = _gathered(a, tiles), _gathered(b, 1).swapaxes(1, 2)
    a = _dense(site, group, a) if "sparse" in m else a
    total = _gathered(_by_thread(c).reshape(-1, tiles, 2).swapaxes(0, 1), tiles)
    if m["dtype"] == "f64":  # this one is a chain of fused multiply-adds
        for k in range(a.shape[2]):
            total = rounding.fma(a[:, :, k, None], b[:, None, k], total, m["rnd"] or "rn")
    else:
        total = total + (a @ (1 - b) + (1 - a) @ b if m.get("op") == "xor" else a @ b)
    site.write(group, "d", _registers(m, _by_thread(_scattered(total, 2))))


@_by_warps("mma_quads")
def _multiply_quads(site: Site, group: Group) -> None:
    """Four products, each in lanes `4q` to `4q + 3` and the sixteen above them."""
    m, lane = site.modifiers, collectives.lanes_of(group)[:, None]
    which = np.arange(len(lane))[:, None] // WARP_SIZE * 4 + lane % 16 // 4
    upper, four, eight = lane // 16 * 4, np.arange(4), np.arange(8)

    def matrix(name: str, place: tuple[Values, Values], columns: int) -> Values:
        made = np.zeros((len(lane) // 8, 8, columns))
        made[(which, *place)] = _by_thread(_numbers(site.source(name)(group), m[f"{name}type"]))
        return made

    def accumulator(ptx_type: str) -> tuple[Values, Values]:
        if ptx_type == "f16":
            return lane % 4 + upper, eight
        return (lane & 1) + (eight & 2) + upper, (eight & 4) + (lane & 2) + (eight & 1)

    along, across = (lane % 4 + upper, four), (four + upper, lane % 4)
    a = matrix("a", along if m["alayout"] == "row" else across, 4)
    b = matrix("b", along if m["blayout"] == "col" else across, 4)
    total = a @ b.swapaxes(1, 2) + matrix("c", accumulator(m["ctype"]), 8)
    site.write(group, "d", _registers(m, total[(which, *accumulator(m["dtype"]))]))
