"""A small picture of an array of any size."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np

from tirx.driver.samples import element_text

_MOST_ROWS, _MOST_COLUMNS, _MOST_POINTS = 32, 64, 512


@dataclass
class TensorSummary:
    """Numbers are text, since JSON has neither NaN nor 64-bit integers."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    written: bool
    low: str  # of the finite elements; empty if there is none
    mean: str
    high: str
    span: tuple[float, float]  # the same ends, for drawing
    not_finite: int
    # An element of each block of `steps` rows and columns: its first wrong one, or else its first.
    # Leading axes are stacked as rows.
    cells: list[list[str]]
    steps: tuple[int, int]
    verdict: str = ""  # against the expected result; empty if there is none
    tolerance: str = ""
    matches: bool = True
    # For each block that holds a wrong element: its number, the element's, and the right value.
    wrong_cells: list[tuple[int, int, str]] = field(default_factory=list)
    wrong: list[dict[str, Any]] = field(default_factory=list)  # the first few such elements

    def mark(self, wrong: Any, got: Any, want: Any) -> None:
        """`wrong` has a flag for each element."""
        width, elements = len(self.cells[0]), np.flatnonzero(wrong)
        rows, columns = np.nonzero(_as_matrix(wrong))
        blocks = rows // self.steps[0] * width + columns // self.steps[1]
        for block, first in zip(*np.unique(blocks, return_index=True), strict=True):
            at = int(elements[first])
            self.cells[block // width][block % width] = element_text(got.flat[at])
            self.wrong_cells.append((int(block), at, element_text(want.flat[at])))


def _as_matrix(values: Any) -> Any:
    return values.reshape(-1, values.shape[-1]) if values.ndim > 1 else values.reshape(1, -1)


def _as_numbers(values: Any) -> Any:
    """In a type that NumPy can compute with."""
    if values.dtype.name.startswith("void"):  # 128 bits, of which the low ones are shown
        return np.ascontiguousarray(values).view(np.uint64)[..., ::2]
    if values.dtype.kind in "iu" or (values.itemsize > 1 and values.dtype.kind == "f"):
        return values
    return values.astype(np.uint8 if values.dtype.kind == "b" else np.float32)


def _figures(finite: Any) -> tuple[str, str, str]:
    """The least, the mean and the greatest. Integers keep all their digits."""
    if not finite.size:
        return "", "", ""
    if finite.dtype.kind == "f":
        with np.errstate(all="ignore"):
            mean = (finite / np.float64(finite.size)).sum()
        return f"{float(finite.min()):.4g}", f"{mean:.4g}", f"{float(finite.max()):.4g}"
    wide = finite if finite.itemsize == 8 else finite.astype(np.int64)
    total = (int((wide >> 32).sum()) << 32) + int((wide & 0xFFFFFFFF).sum())  # neither overflows
    exact = Decimal(total) / finite.size
    if total % finite.size == 0:
        text = str(total // finite.size)
    else:
        text = f"{exact:.4g}" if abs(exact) < 100 else f"{exact:.1f}"
    return str(finite.min()), text, str(finite.max())


def summarize(name: str, array: Any, written: bool) -> TensorSummary:
    values = np.asarray(array)
    numbers = _as_numbers(values)
    finite = numbers[np.isfinite(numbers)]
    span = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    matrix = _as_matrix(numbers) if numbers.size else np.zeros((0, 0))
    most = (_MOST_ROWS, _MOST_COLUMNS) if len(matrix) > 1 else (1, _MOST_POINTS)
    down, across = (
        max(-(-extent // limit), 1) for extent, limit in zip(matrix.shape, most, strict=True)
    )
    cells = [[str(x) for x in row] for row in matrix[::down, ::across]]
    low, mean, high = _figures(finite)
    rest = low, mean, high, span, numbers.size - finite.size, cells, (down, across)
    return TensorSummary(name, values.dtype.name, values.shape, written, *rest)
