"""Short cuts for a value that all threads share, as in host code and CPU kernels.

A NumPy function or method costs many times as much on a scalar as a Python operator does.
"""

from tirx.arith.arrays import Values


def all_of(values: Values) -> bool:
    return bool(values if values.size == 1 else values.all())


def any_of(values: Values) -> bool:
    return bool(values if values.size == 1 else values.any())


def row_major(indices: list[Values], shape: list[Values]) -> int | None:
    """The offset of one element that is within `shape`; None for several, or for one outside."""
    offset = 0
    for index, extent in zip(indices, shape, strict=True):
        if index.ndim or extent.ndim or not 0 <= (at := int(index)) < (size := int(extent)):
            return None
        offset = offset * size + at
    return offset
