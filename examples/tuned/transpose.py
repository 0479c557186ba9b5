"""A transpose through shared memory, so that both its reads and its writes are coalesced."""

import numpy as np

from tirx.script import tirx as T

TILE, ROWS = 64, 4  # a block has TILE x ROWS threads
m, n = T.dynamic("m"), T.dynamic("n")


@T.function
def transpose(A: T.Tensor((m, n), "float32"), B: T.Tensor((n, m), "float32")):
    tiles = (T.ceildiv(n, TILE), T.ceildiv(m, TILE))
    T.device_entry(launch=T.cuda.LaunchConfig(grid=tiles, block=(TILE, ROWS)))
    x, y = T.cuda.thread_idx("x"), T.cuda.thread_idx("y")
    left, top = T.cuda.block_idx("x") * TILE, T.cuda.block_idx("y") * TILE
    # The spare column puts the elements of each column in different banks.
    tile = T.alloc_shared((TILE, TILE + 1), "float32")
    for step in T.unroll(TILE // ROWS):
        row = step * ROWS + y
        tile[row, x] = A[top + row, left + x] if top + row < m and left + x < n else 0.0
    T.cuda.cta_sync()
    for step in T.unroll(TILE // ROWS):
        col = step * ROWS + y
        if left + col < n and top + x < m:
            B[left + col, top + x] = tile[x, col]


def example(rng):
    a = rng.standard_normal((100, 150)).astype(np.float32)
    return [a, np.zeros((150, 100), np.float32)], {1: a.T}
