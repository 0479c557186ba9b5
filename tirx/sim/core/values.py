"""Arrays with an element for each thread, and short cuts for a value that all threads share.

A NumPy function or method costs many times as much on a scalar as a Python operator does.
"""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]  # or a NumPy scalar, which stands for all of its elements
NumpyType = np.dtype[Any]

_FAR = 1 << 56  # an offset under this fits int64
_FEW = 4096  # up to here, most of a reduction's time is in starting it, and `argmin` starts sooner
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def uniform(value: np.generic) -> Values:
    """A scalar, as what every thread has."""
    return cast(Values, value)


def all_of(values: Values) -> bool:
    return bool(values) if values.size == 1 else np.count_nonzero(values) == values.size


def any_of(values: Values) -> bool:
    return bool(values if values.size == 1 else np.count_nonzero(values))


def row_major(base: Values, indices: list[Values], shape: list[Values], size: int) -> Values | None:
    """The addresses of elements of `size` bytes, or None unless all are plainly within `shape`."""
    offset = 0
    for index, extent in zip(reversed(indices), reversed(shape), strict=True):
        if extent.ndim or size >= _FAR:
            return None
        if not index.ndim:
            if not 0 <= (at := int(index)) < int(extent):
                return None
            offset += at * size
        elif index.dtype.kind == "b" or not _all_below(index, int(extent)):
            return None
        else:
            base = base + np.multiply(index, size, dtype=np.int64, casting="unsafe")
        size *= int(extent)
    return base + offset if size < _FAR else None


def _all_below(indices: Values, extent: int) -> bool:
    """And not negative: such a number is a large one, taken as unsigned."""
    top = greatest(indices.view(_UNSIGNED[indices.itemsize]))
    return top < extent and not top >> 8 * indices.itemsize - 1


def least(values: Values) -> int:
    return int(values.item(values.argmin()) if values.size <= _FEW else values.min())


def greatest(values: Values) -> int:
    return int(values.item(values.argmax()) if values.size <= _FEW else values.max())


def extremes(values: Values) -> tuple[int, int]:
    return (least(values), greatest(values)) if values.ndim else (int(values), int(values))


def distinct(values: Values) -> list[int]:
    if values.size and all_of(values == values[0]):  # the usual case, with no sorting
        return [int(values[0])]
    return [int(value) for value in np.unique(values)]


def run_starts(*keys: Values) -> Values:
    """Where each run begins, in which none of `keys` changes."""
    begins = np.empty(len(keys[0]), bool)
    begins[:1] = True
    np.not_equal(keys[0][1:], keys[0][:-1], out=begins[1:])
    for key in keys[1:]:
        begins[1:] |= key[1:] != key[:-1]
    return begins.nonzero()[0]


def run_lengths(starts: Values, total: int) -> Values:
    lengths = np.empty_like(starts)
    lengths[:-1], lengths[-1:] = starts[1:], total
    lengths -= starts
    return lengths


def run_numbers(starts: Values, total: int) -> Values:
    """For each element, the number of its run."""
    return np.arange(len(starts)).repeat(run_lengths(starts, total))
