"""A small picture of an array of any size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_MOST_ROWS, _MOST_COLUMNS = 32, 64


@dataclass(frozen=True)
class TensorSummary:
    name: str
    dtype: str
    shape: tuple[int, ...]
    written: bool
    low: float | None  # of the finite elements
    high: float | None
    mean: float | None
    not_finite: int
    # The top left corner, as text since JSON has no NaN. Leading axes are stacked as rows.
    corner: list[list[str]]
    columns: int  # of the whole picture, of which `corner` may be a part
    verdict: str  # against the expected result; empty if there is none
    matches: bool


def summarize(name: str, array: Any, written: bool, verdict: str, matches: bool) -> TensorSummary:
    values = np.asarray(array)
    wide = values if values.dtype.kind in "iuf" else values.astype(np.float32)
    finite = wide[np.isfinite(wide)]
    with np.errstate(all="ignore"):
        figures = (
            (finite.min(), finite.max(), (finite / np.float64(finite.size)).sum())
            if finite.size
            else ()
        )
    low, high, mean = map(float, figures) if figures else (None, None, None)
    columns = max(values.shape[-1] if values.ndim > 1 else min(values.size, _MOST_COLUMNS), 1)
    flat = wide.reshape(-1)
    starts = range(0, flat.size, columns)[:_MOST_ROWS]
    corner = [[str(x) for x in flat[at : at + min(columns, _MOST_COLUMNS)]] for at in starts]
    return TensorSummary(
        name,
        values.dtype.name,
        values.shape,
        written,
        low,
        high,
        mean,
        wide.size - finite.size,
        corner,
        columns,
        verdict,
        matches,
    )
