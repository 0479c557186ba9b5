"""For a tensor with a layout: which thread holds each element, or which bank it is in."""

from collections.abc import Callable

import numpy as np

from tirx import ir
from tirx.debugger.naming import Naming
from tirx.debugger.pictures.grids import Cell, Grid, Picture, labels
from tirx.debugger.symbols import Symbols
from tirx.debugger.tiles import Tile
from tirx.sim.profile import BANKS, WORD

_MOST_PICTURES, _MOST_CELLS = 24, 1024


def layouts_of(symbols: Symbols, naming: Naming) -> list[Picture]:
    found: dict[object, Picture] = {}
    for var, definition in symbols.definitions.items():
        if isinstance(var, ir.Tensor) and var.shape and definition.function:
            tile = symbols.accumulators.get(var) or naming.tile(var)
            if tile and all(tile.shape) and (picture := _picture(var, tile)):
                found.setdefault((picture.name, picture.loc), picture)
    return list(found.values())[:_MOST_PICTURES]


def _picture(tensor: ir.Tensor, tile: Tile) -> Picture | None:
    about = f"{tile.dtype}{list(tile.shape)}"
    if tile.sharers > 1:

        def holder(offset: int, thread: int) -> tuple[str, int]:
            return f"{thread}·{offset // tile.dtype.itemsize}", thread

        title = "Each element's thread, and then its place among that thread's own"
        summary = f"`{tile.name}` is {about}, in the registers of several threads."
        return Picture(
            tile.name, tensor.loc, "registers", summary, [_grid(title, tile, 32, holder)]
        )
    if not (tensor.scope.startswith("shared") and (tile.swizzle or tile.iters)):
        return None

    def bank(offset: int, thread: int) -> tuple[str, int]:
        return str(offset // WORD % BANKS), offset // WORD % BANKS

    grids = [_grid("Each element's bank", tile, 8, bank)]
    if not tile.swizzle:
        return Picture(tile.name, tensor.loc, "strided", f"`{tile.name}` is {about}.", grids)
    grids.append(_grid("Each element's bank, without the swizzle", tile.swizzled(0), 8, bank))
    summary = f"`{tile.name}` is {about}, with a {tile.swizzle_bytes}-byte swizzle."
    return Picture(tile.name, tensor.loc, f"{tile.swizzle_bytes}B swizzle", summary, grids)


def _grid(title: str, tile: Tile, rows: int, show: Callable[[int, int], tuple[str, int]]) -> Grid:
    """The corner of its first matrix."""
    *leading, height, width = (1, *tile.shape)
    down, across = np.indices((min(height, rows), min(width, _MOST_CELLS // rows, 64)))
    indices = [*[0 * down] * len(leading), down, across][1:]
    offsets, threads = np.broadcast_arrays(*tile.places(indices), down)[:2]
    cells = [
        Cell(row, column, *show(int(offsets[row, column]), int(threads[row, column])))
        for row, column in np.ndindex(down.shape)
    ]
    return Grid(title, labels(down[:, 0]), labels(across[0]), cells)
