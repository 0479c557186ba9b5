"""4-bit floats. NumPy gives each a byte of its own, and a program has two in each byte."""

from typing import Any

import numpy as np

from tirx.sim.core.values import Values


def packed(elements: Values) -> Values:
    """The bytes of a flat array, in a copy."""
    codes = np.zeros(elements.size + elements.size % 2, np.uint8)
    codes[: elements.size] = elements.view(np.uint8) & 0x0F
    return codes[::2] | codes[1::2] << 4


def unpack(data: Values, elements: Values) -> None:
    """Put back what `packed` gave."""
    codes = np.stack([data & 0x0F, data >> 4], axis=-1).ravel()
    elements.view(np.uint8)[:] = codes[: elements.size]


def outline_of_elements(data: Any, rank: int) -> Values:
    """An array with the shape and strides of the elements in these bytes. It is never read.

    The pairs lie along the axis whose bytes are adjacent, or else are a last axis of their own.
    """
    shape, steps = list(data.shape), [2 * step for step in data.strides]
    if data.ndim + 1 == rank:
        shape, steps = [*shape, 2], [*steps, 1]
    elif shape:
        adjacent = [axis for axis in range(data.ndim) if steps[axis] == 2 and shape[axis] > 1]
        axis = adjacent[-1] if adjacent else -1
        if adjacent or shape[axis] <= 1:
            steps[axis] = 1
        shape[axis] *= 2
    return np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), shape, steps, writeable=False)
