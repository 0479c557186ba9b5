"""A small picture of an array of any size."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

_MOST_ROWS, _MOST_COLUMNS, _MOST_POINTS = 32, 64, 512


@dataclass
class TensorSummary:
    name: str
    dtype: str
    shape: tuple[int, ...]
    written: bool
    low: float | None  # of the finite elements
    high: float | None
    mean: float | None
    not_finite: int
    # The first element of each block of `steps` rows and columns, as text since JSON has no NaN.
    # Leading axes are stacked as rows.
    cells: list[list[str]]
    steps: tuple[int, int]
    verdict: str = ""  # against the expected result; empty if there is none
    matches: bool = True
    wrong_cells: list[int] = field(default_factory=list)  # the blocks that hold a wrong element
    wrong: list[dict[str, Any]] = field(default_factory=list)  # the first few such elements

    def mark(self, wrong: Any) -> None:
        """`wrong` has a flag for each element."""
        rows, columns = np.nonzero(_as_matrix(wrong))
        blocks = rows // self.steps[0] * len(self.cells[0]) + columns // self.steps[1]
        self.wrong_cells = np.unique(blocks).tolist()


def _as_matrix(values: Any) -> Any:
    return values.reshape(-1, values.shape[-1]) if values.ndim > 1 else values.reshape(1, -1)


def summarize(name: str, array: Any, written: bool) -> TensorSummary:
    values = np.asarray(array)
    if values.dtype.name.startswith("void"):  # 128 bits, of which the low ones are shown
        values = np.ascontiguousarray(values).view(np.uint64)[..., ::2]
    wide = (
        values
        if values.dtype.kind in "iu" or (values.itemsize > 1 and values.dtype.kind == "f")
        else values.astype(np.float32)
    )
    finite = wide[np.isfinite(wide)]
    with np.errstate(all="ignore"):
        figures = (
            (finite.min(), finite.max(), (finite / np.float64(finite.size)).sum())
            if finite.size
            else ()
        )
    low, high, mean = map(float, figures) if figures else (None, None, None)
    matrix = _as_matrix(wide) if wide.size else np.zeros((0, 0))
    most = (_MOST_ROWS, _MOST_COLUMNS) if len(matrix) > 1 else (1, _MOST_POINTS)
    down, across = (
        max(-(-extent // limit), 1) for extent, limit in zip(matrix.shape, most, strict=True)
    )
    cells = [[str(x) for x in row] for row in matrix[::down, ::across]]
    rest = low, high, mean, wide.size - finite.size, cells, (down, across)
    return TensorSummary(name, values.dtype.name, values.shape, written, *rest)
