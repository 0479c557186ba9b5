"""Matrices that are spread over the registers of a warp.

A register holds a tile of eight rows: lane `4 * g + t` has the `t`-th piece of row `g`.
"""

import numpy as np

from tirx.sim.core.values import Values
from tirx.sim.ptx.elements import BITS
from tirx.sim.ptx.site import packed, unpacked

_CACHED_SUMS = 2**17  # so many are still in the cache when they are put in their places


def _by_quads(registers: Values) -> Values:
    """Four lanes' registers as one element, which NumPy moves several times as fast."""
    return np.ascontiguousarray(registers).view(f"V{4 * registers.itemsize}")


def gathered(registers: Values, tiles_down: int) -> Values:
    """From [register, thread] to [warp, row, piece]. Registers go down, then across."""
    tiles = _by_quads(registers).reshape(len(registers) // tiles_down, tiles_down, -1, 8)
    rows = np.ascontiguousarray(tiles.transpose(2, 1, 3, 0))
    return rows.view(registers.dtype).reshape(len(rows), 8 * tiles_down, -1)


def scattered(matrices: Values) -> Values:
    """The reverse."""
    warps, rows, _ = matrices.shape
    tiles = _by_quads(matrices).reshape(warps, rows // 8, 8, -1).transpose(3, 1, 0, 2)
    return np.ascontiguousarray(tiles).view(matrices.dtype).reshape(-1, 32 * warps)


def product(a: Values, b: Values, tiles_down: int) -> Values:
    """`a @ b.T` of [matrix, row, k] and [matrix, column, k], as an accumulator's [element, thread].

    A warp has `tiles_down` tiles of rows. A lane has two columns side by side in each tile, so
    with each tile's even columns put first, the four lanes of a row stay together.
    """
    (count, rows, depth), columns = a.shape, b.shape[1]
    elements = np.empty((columns // 8, tiles_down, 2, count, 4 * rows // tiles_down), a.dtype)
    quads, step = _by_quads(elements), max(_CACHED_SUMS // (rows * columns), 1)
    for start in range(0, count, step):
        some = slice(start, start + step)
        evens_first = b[some].reshape(-1, 4, 2, depth).swapaxes(1, 2).reshape(-1, columns, depth)
        sums = a[some] @ evens_first.swapaxes(1, 2)
        tiles = _by_quads(sums).reshape(len(sums), -1, tiles_down, 8, columns // 8, 2)
        into = quads[:, :, :, some].reshape(columns // 8, tiles_down, 2, len(sums), -1, 8)
        into[...] = tiles.transpose(4, 2, 5, 0, 1, 3)
    return elements.reshape(columns // 4 * tiles_down, -1)


def accumulator_elements(registers: Values, ptx_type: str) -> Values:
    """From [register, thread] to [element, thread]."""
    if ptx_type == "f16":
        halves = unpacked(registers, np.dtype(np.float16))
        return halves.swapaxes(1, 2).reshape(2 * len(registers), -1)
    return registers.view(np.int32) if ptx_type == "s32" else registers


def accumulator_registers(elements: Values, ptx_type: str, saturates: bool = False) -> Values:
    """The reverse, from a wider type."""
    if ptx_type == "s32":
        return (np.clip(elements, -(2**31), 2**31 - 1) if saturates else elements).astype(np.int64)
    rounded = elements.astype(f"f{int(ptx_type[1:]) // 8}", copy=False)
    if ptx_type == "f16":
        return packed(rounded.reshape(len(rounded) // 2, 2, -1).swapaxes(1, 2))
    return rounded


def dense(halves: Values, element: str, metadata: Values, selector: int) -> Values:
    """A sparse [warp, row, k] in full, by the metadata that the lanes hold."""
    warps, rows, stored = halves.shape
    is_wide = BITS[element] >= 16
    count = 2 * stored if element == "tf32" else stored // 2 if element in ("s4", "u4") else stored
    givers = count // 8  # lanes of each four whose metadata is used
    first = selector * givers % 4
    words = metadata.reshape(warps, 8, 4)[..., first : first + givers]
    # The upper eight rows have the high half of each word, or for narrow types every other word.
    parts = unpacked(words, np.dtype(np.uint16)) if is_wide else words.reshape(warps, 8, -1, 2)
    width = 16 if is_wide else 32
    fields = parts.transpose(0, 3, 1, 2).astype(np.int64)[..., None] >> np.arange(0, width, 2) & 3
    return expanded(halves, element, fields.reshape(warps, rows, count))


def expanded(halves: Values, element: str, indices: Values) -> Values:
    """Put the stored half of sparse rows in its places, among zeros.

    Two of every four units are stored, and each has an index from 0 to 3. A unit is one element or
    a pair, as the number of indices says; a tf32 element is two units.
    """
    *rows, count = indices.shape
    units = np.repeat(halves, 2, axis=-1) if element == "tf32" else halves
    units = units.reshape(*rows, count, -1)
    places = indices + np.arange(count) // 2 * 4
    whole = np.zeros((*rows, 2 * count, units.shape[-1]), halves.dtype)
    np.put_along_axis(whole, places[..., None], units, axis=-2)
    return whole[..., ::2, 0] if element == "tf32" else whole.reshape(*rows, -1)
