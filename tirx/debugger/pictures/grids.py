"""A table of coloured cells: the one form in which matrices, layouts and banks are drawn."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from tirx.debugger.inspection import element_texts
from tirx.debugger.storage import Region
from tirx.diagnostics import Location
from tirx.sim.core.values import Values

LANES_IN_A_ROW = 8
_MOST_ROWS, _MOST_COLUMNS = 32, 64
_FOLDED = 16  # elements of a vector in each row


class Cell(NamedTuple):
    row: int
    column: int
    text: str
    shade: float | None  # a number for a hue, or a share from 0 to 1 for heat
    is_bad: bool = False


@dataclass(frozen=True)
class Grid:
    title: str
    rows: list[str]
    columns: list[str]
    cells: list[Cell]
    palette: Literal["hue", "heat"] = "hue"


@dataclass(frozen=True)
class Picture:
    """Of one layout, or of one access."""

    name: str
    loc: Location | None
    brief: str
    summary: str
    grids: list[Grid] = field(default_factory=list)
    is_bad: bool = False


def labels(numbers: object) -> list[str]:
    return [str(each) for each in np.asarray(numbers).tolist()]


def _corner(region: Region) -> Region:
    """Its first rows and columns. Of several matrices, the first."""
    region = region.unswizzled()
    while len(region.shape) > 2:
        region = region[(0,)]
    limits = (_MOST_ROWS, _MOST_COLUMNS) if len(region.shape) > 1 else (_MOST_ROWS * _FOLDED,)
    return region[tuple(map(slice, limits))]


def matrix_of(region: Region) -> Grid:
    shown = _corner(region)
    (values, is_unwritten), texts = shown.read(), element_texts(shown)
    *_, down, across = range(1), *(axis for axis in shown.index if isinstance(axis, range))
    title = shown.name if shown.shape == region.shape else f"{shown.name}; a slice shows the rest"
    rows, columns = labels(down), labels(across)
    if len(shown.shape) == 1:
        rows, columns = labels(across[::_FOLDED]), [f"+{at}" for at in range(len(across))[:_FOLDED]]
    numbers = np.zeros(values.shape) if values.itemsize > 8 else values.astype(np.float64)
    numbers, texts = np.where(is_unwritten, np.nan, numbers), np.where(is_unwritten, "·", texts)
    return _heat(title, rows, columns, numbers.ravel(), texts.ravel().tolist())


def matrix_element(region: Region, row: int, column: int) -> Region:
    """The one at a cell of `matrix_of`."""
    shown = _corner(region)
    return shown[(row, column) if len(shown.shape) > 1 else (row * _FOLDED + column,)]


def lanes_grid(texts: list[str]) -> Grid:
    def number(text: str) -> float:
        with suppress(ValueError):
            return float({"True": "1", "False": "0"}.get(text, text))
        return np.nan

    rows = [f"lane {at}" for at in range(0, len(texts), LANES_IN_A_ROW)]
    columns = [f"+{at}" for at in range(min(LANES_IN_A_ROW, len(texts)))]
    return _heat("Across the warp", rows, columns, np.array([*map(number, texts)]), texts)


def _heat(
    title: str, rows: list[str], columns: list[str], numbers: Values, texts: list[str]
) -> Grid:
    """The last two have an item for each cell, row by row."""
    finite = numbers[is_finite := np.isfinite(numbers)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    with np.errstate(all="ignore"):
        shares = np.nan_to_num((numbers / 2 - low / 2) / (high / 2 - low / 2), nan=0.5).round(2)
    cells = [
        Cell(*divmod(at, len(columns)), text, share if is_finite[at] else None)
        for at, (text, share) in enumerate(zip(texts, shares.tolist(), strict=True))
    ]
    return Grid(title, rows, columns, cells, "heat")
