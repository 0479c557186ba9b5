"""Differences along both axes of a matrix, on the CPU."""

import numpy as np

from tirx.script import tirx as T

rows, cols = T.dynamic("rows"), T.dynamic("cols")


@T.function
def differences(X: T.Tensor((rows, cols), "float32"), Y: T.Tensor((rows, cols), "float32")):
    for r, c in T.grid(rows, cols):
        Y[r, c] = X[r, c]
        if r > 0:
            Y[r, c] -= X[r - 1, c]
        if c + 1 < cols:
            Y[r, c] -= X[r, c + 1]


def example(rng):
    x = rng.random((5, 7), np.float32)
    want = x - np.pad(x, ((1, 0), (0, 0)))[:-1] - np.pad(x, ((0, 0), (0, 1)))[:, 1:]
    return [x, np.zeros_like(x)], {1: want}
