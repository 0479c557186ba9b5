"""C = A @ B for any sizes, with tiles of A and B staged in shared memory."""

import numpy as np

from tirx.script import tirx as T

TILE = 16
RTOL = ATOL = 1e-4
m, n, k = T.dynamic("m"), T.dynamic("n"), T.dynamic("k")


@T.function
def matmul(
    A: T.Tensor((m, k), "float32"), B: T.Tensor((k, n), "float32"), C: T.Tensor((m, n), "float32")
):
    tiles = (T.ceildiv(n, TILE), T.ceildiv(m, TILE))
    T.device_entry(launch=T.cuda.LaunchConfig(grid=tiles, block=(TILE, TILE)))
    x, y = T.cuda.thread_idx("x"), T.cuda.thread_idx("y")
    row = T.cuda.block_idx("y") * TILE + y
    col = T.cuda.block_idx("x") * TILE + x
    a_tile = T.alloc_shared((TILE, TILE), "float32")
    b_tile = T.alloc_shared((TILE, TILE), "float32")

    total: T.float32 = 0.0
    for start in range(0, k, TILE):
        # Past an edge, a tile is filled with zeros.
        a_tile[y, x] = A[row, start + x] if row < m and start + x < k else 0.0
        b_tile[y, x] = B[start + y, col] if start + y < k and col < n else 0.0
        T.cuda.cta_sync()
        for j in T.unroll(TILE):
            total += a_tile[y, j] * b_tile[j, x]
        T.cuda.cta_sync()  # nobody refills a tile while another thread still reads it
    if row < m and col < n:
        C[row, col] = total


def example(rng):
    a = rng.standard_normal((30, 50)).astype(np.float32)
    b = rng.standard_normal((50, 40)).astype(np.float32)
    return [a, b, np.zeros((30, 40), np.float32)], {2: a.astype(np.float64) @ b}
